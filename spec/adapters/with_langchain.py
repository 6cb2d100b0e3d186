"""The adapter for langchain-google-genai. The tool loop is LangChain's own agent."""

import base64
from importlib.metadata import version

from adapter_loop import models, pick, serve, system_messages, tool_for, turns
from google.oauth2.credentials import Credentials
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import StructuredTool, ToolException
from langchain_google_genai import ChatGoogleGenerativeAI
from pydantic import BaseModel

try:
    from langchain.agents import create_agent
except ImportError:  # Before LangChain 1.0.
    from langgraph.prebuilt import create_react_agent as create_agent

FEATURES = """developer vertex generate stream chat history media file_uri tool_history
    url_context system max_output_tokens stop_sequences temperature top_p top_k seed
    thinking_level thinking_budget include_thoughts safety_settings cached_content labels
    service_tier response_modalities headers response_schema typed_answer functions must_call
    call_only forbid_calls hosted_tools tool_result tool_media tool_error typed_tool streamed
    unary timeout max_retries leave_after system_messages bare_functions part_order
    report.thoughts report.usage report.usage.cached report.usage.reasoning report.usage.total
    report.raw_finish report.call_ids report.sources report.code report.code_output report.media"""
FINISHES = {"STOP": "stop", "MAX_TOKENS": "length", "SAFETY": "refusal", "CONTINUATION": "pause"}
HOSTED_TOOLS = {
    "googleSearch": "google_search",
    "codeExecution": "code_execution",
    "urlContext": "url_context",
}
Stop, Trip = models(BaseModel)


def connect(call, options):
    settings = pick(
        options,
        *("max_output_tokens", "temperature", "top_p", "top_k", "seed", "thinking_level"),
        *("thinking_budget", "include_thoughts", "cached_content", "labels", "service_tier"),
        *("response_modalities", "timeout"),
        stop="stop_sequences",
        additional_headers="headers",
    )
    if "max_retries" in options:
        settings["max_retries"] = options["max_retries"] + 1  # It counts attempts.
    if "safety_settings" in options:
        pairs = options["safety_settings"]
        settings["safety_settings"] = {each["category"]: each["threshold"] for each in pairs}
    if call["backend"] == "developer":
        settings["google_api_key"] = call["credential"]
    else:
        settings.update(pick(call, "project", "location"))
        settings["credentials"] = Credentials(call["credential"])
    if int(version("langchain-google-genai").partition(".")[0]) >= 4:
        settings["base_url"] = call["origin"]
    else:  # These releases speak gRPC unless they are told otherwise.
        settings.update(transport="rest", client_options={"api_endpoint": call["origin"]})
    return ChatGoogleGenerativeAI(model=call["model"], **settings)


def declarations(options):
    hosted = [{HOSTED_TOOLS[name]: {}} for name in options.get("hosted_tools", [])]
    return hosted + [{"type": "function", "function": f} for f in options.get("functions", [])]


def with_tools(model, options):
    choice = options.get("call_only")
    if options.get("must_call"):
        choice = "any"
    if options.get("forbid_calls"):
        choice = "none"
    tools = declarations(options)
    return model.bind_tools(tools, tool_choice=choice) if tools else model


def file_block(data, mime_type):
    kind = "image" if mime_type.startswith("image/") else "file"
    return [{"type": kind, "base64": base64.b64encode(data).decode(), "mime_type": mime_type}]


def to_messages(contents):
    for content in contents:
        blocks, calls = [], []
        for part in content["parts"]:
            if "text" in part:
                blocks.append({"type": "text", "text": part["text"]})
            elif file := part.get("inlineData"):
                blocks.append({"type": "media", **pick(file, "data", mime_type="mimeType")})
            elif file := part.get("fileData"):
                fields = pick(file, file_uri="fileUri", mime_type="mimeType")
                blocks.append({"type": "media", **fields})
            elif "functionCall" in part:
                calls.append(part["functionCall"])
            else:
                result = part["functionResponse"]
                yield ToolMessage(result["response"]["output"], tool_call_id=result["id"])
        if content["role"] == "model":
            yield AIMessage(blocks or "", tool_calls=calls)
        elif blocks:
            yield HumanMessage(blocks)


def text_of(message):
    text = message.text
    return text if isinstance(text, str) else text()  # It was a method before LangChain 1.0.


def read(message, report):
    """Report all but the text of a whole message, or of the sum of a stream's chunks."""
    metadata = message.response_metadata
    if reason := metadata.get("finish_reason"):
        report.update(finish=FINISHES.get(reason, "other"), raw_finish=reason)
    block_reason = metadata.get("prompt_feedback", {}).get("block_reason")
    if block_reason and "UNSPECIFIED" not in str(block_reason):
        report["finish"] = "refusal"
    report["calls"] = [pick(each, "name", "args") for each in message.tool_calls]
    report["call_ids"] = [each["id"] for each in message.tool_calls]
    grounding = metadata.get("grounding_metadata", {}).get("grounding_chunks") or []
    sources = [source for chunk in grounding for source in chunk.values() if source]
    report["sources"] = [source.get("uri") or source.get("title") for source in sources]
    if usage := message.usage_metadata:
        report["usage"] = {
            **pick(usage, input="input_tokens", generated="output_tokens", total="total_tokens"),
            **pick(usage.get("input_token_details", {}), cached="cache_read"),
            **pick(usage.get("output_token_details", {}), "reasoning"),
        }
    report.update(thoughts="", code=[], code_output=[], media=[])
    for block in getattr(message, "content_blocks", []):
        if block["type"] == "reasoning":
            report["thoughts"] += block.get("reasoning") or ""
        elif block["type"] == "server_tool_call" and "code" in block.get("args", {}):
            report["code"].append(block["args"]["code"])
        elif block["type"] == "server_tool_result":
            report["code_output"].append(block.get("output"))
        elif "base64" in block:
            report["media"].append(pick(block, mimeType="mime_type", data="base64"))


def answer(model, messages, streamed, report, leave_after=None):
    """Return the model's message, or None if the caller left or there was no chunk."""
    if not streamed:
        message = model.invoke(messages)
        report["text"] = text_of(message)
        return message
    report["text"] = ""
    message, pieces = None, 0
    for chunk in model.stream(messages):
        report["text"] += text_of(chunk)
        message = chunk if message is None else message + chunk
        pieces += bool(text_of(chunk))
        if pieces == leave_after:
            return None
    return message


def run_agent(agent, messages, streamed):
    """Return all the messages, once the agent has finished."""
    modes = ["values", "messages"] if streamed else ["values"]
    events = agent.stream({"messages": messages}, stream_mode=modes)
    return [state for mode, state in events if mode == "values"][-1]["messages"]


def chat(call, model, messages, report):
    options = call["options"]
    streamed = options.get("streamed")
    agent = None
    if function := tool_for(options, media=file_block, error=ToolException, stop=Stop):
        tool = StructuredTool.from_function(function, handle_tool_error=True)
        agent = create_agent(model, [tool, *declarations(options)])
    for text, guard in turns(call):
        with guard:
            messages.append(HumanMessage(text))
            if agent:
                messages = run_agent(agent, messages, streamed)
                report["text"] = text_of(messages[-1])
            else:
                messages.append(answer(with_tools(model, options), messages, streamed, report))
    return messages[-1]


def handle(call, report):
    options = call["options"]
    model = connect(call, options)
    messages = [SystemMessage(text) for text in system_messages(options)]
    messages += to_messages(call.get("contents", []))
    schema = Trip if options.get("typed_answer") else options.get("response_schema")
    if call["op"] == "chat":
        message = chat(call, model, messages, report)
    elif schema and call["op"] == "generate" and not declarations(options):
        structured = model.with_structured_output(schema, method="json_schema", include_raw=True)
        result = structured.invoke(messages)
        message, parsed = result["raw"], result["parsed"]
        report["text"] = text_of(message)
        report["parsed"] = parsed.model_dump() if isinstance(parsed, BaseModel) else parsed
        if result["parsing_error"]:
            raise result["parsing_error"]
    else:
        model = with_tools(model, options)
        if "response_schema" in options:
            model = model.bind(response_mime_type="application/json", response_json_schema=schema)
        streamed = call["op"] == "stream"
        message = answer(model, messages, streamed, report, options.get("leave_after"))
    if message is not None:
        read(message, report)


if __name__ == "__main__":
    serve("langchain-google-genai", version("langchain-google-genai"), FEATURES, handle)
