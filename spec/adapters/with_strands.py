"""The adapter for the Gemini model of Strands Agents, through its `Agent`, which always streams."""

import base64
import json
from importlib.metadata import version

import pydantic
import strands
from adapter_loop import (
    Unsupported,
    genai_arguments,
    generation_config,
    models,
    pick,
    serve,
    tool_for,
    turns,
)
from google.genai import types
from strands.models.gemini import GeminiModel
from strands.tools.tools import PythonAgentTool

FEATURES = """developer vertex generate stream chat history media tool_history system
    max_output_tokens stop_sequences temperature top_p top_k seed presence_penalty
    frequency_penalty thinking_budget include_thoughts safety_settings cached_content labels
    response_modalities json_output media_resolution headers typed_answer functions tool_result
    tool_media tool_error typed_tool streamed keep_going reload timeout part_order
    report.thoughts report.usage report.usage.total report.call_ids report.ended_on_call"""
FINISHES = {"end_turn": "stop", "tool_use": "stop", "stop_sequence": "stop", "max_tokens": "length"}
FINISHES.update(content_filtered="refusal", guardrail_intervened="refusal")
Stop, Trip = models(pydantic.BaseModel)


def connect(call, options):
    params = pick(
        options,
        *("max_output_tokens", "stop_sequences", "temperature", "top_p", "top_k", "seed"),
        *("safety_settings", "cached_content", "labels"),
    )
    if thinking := pick(options, "thinking_level", "thinking_budget", "include_thoughts"):
        params["thinking_config"] = thinking
    config = {"model_id": call["model"], "params": {**params, **generation_config(options)}}
    if hosted := options.get("hosted_tools"):
        config["gemini_tools"] = [types.Tool.model_validate({name: {}}) for name in hosted]
    return GeminiModel(client_args=genai_arguments(call), **config)


def to_file(data, mime_type):
    kind, _, name = mime_type.partition("/")
    if kind == "image":
        return {"image": {"format": name, "source": {"bytes": data}}}
    if name != "pdf":
        raise Unsupported(f"it has no content for {mime_type}")
    return {"document": {"format": name, "name": "file", "source": {"bytes": data}}}


def file_result(data, mime_type):
    return {"status": "success", "content": [to_file(data, mime_type)]}


def end_loop(use, request_state, **_):
    """Stands for a function that was only to be declared."""
    request_state["stop_event_loop"] = True
    return {"toolUseId": use["toolUseId"], "status": "success", "content": []}


def tools_for(options):
    tools = []
    for each in options.get("functions", []):
        spec = {**pick(each, "name", "description"), "inputSchema": {"json": each["parameters"]}}
        tools.append(PythonAgentTool(each["name"], spec, end_loop))
    if function := tool_for(options, media=file_result, stop=Stop):
        tools.append(strands.tool(function))
    return tools


def to_block(part):
    if file := part.get("inlineData"):
        return to_file(base64.b64decode(file["data"]), file["mimeType"])
    if call := part.get("functionCall"):
        return {"toolUse": pick(call, "name", toolUseId="id", input="args")}
    if result := part.get("functionResponse"):
        content = [{"text": result["response"]["output"]}]
        return {"toolResult": {"toolUseId": result["id"], "status": "success", "content": content}}
    return part


def to_message(content):
    role = "assistant" if content["role"] == "model" else "user"
    return {"role": role, "content": [to_block(part) for part in content["parts"]]}


def read(result, report):
    def every(kind):
        return [block[kind] for block in result.message["content"] if kind in block]

    usage = result.metrics.accumulated_usage
    report.update(
        text="".join(every("text")),
        thoughts="".join(each["reasoningText"]["text"] for each in every("reasoningContent")),
        finish=FINISHES.get(result.stop_reason, "other"),
        ended_on_call=result.stop_reason == "tool_use",
        calls=[{"name": each["name"], "args": each["input"] or {}} for each in every("toolUse")],
        call_ids=[each["toolUseId"] for each in every("toolUse")],
        usage=pick(usage, input="inputTokens", generated="outputTokens", total="totalTokens"),
    )


def handle(call, report):
    options = call["options"]

    def on_event(data="", **_):
        report["text"] += data

    agent = strands.Agent(
        model=connect(call, options),
        system_prompt=options.get("system"),
        tools=tools_for(options),
        callback_handler=on_event,
    )
    if call["op"] != "chat":
        messages = [to_message(content) for content in call["contents"]]
        if options.get("typed_answer"):
            report["parsed"] = agent.structured_output(Trip, messages).model_dump()
        else:
            read(agent(messages), report)
        return
    for message, guard in turns(call):
        with guard:
            read(agent(message), report)
        if options.get("reload"):
            agent.messages = json.loads(json.dumps(agent.messages))


if __name__ == "__main__":
    later = []  # An older release, or the google-genai of its day, lacks these.
    if "gemini_tools" in GeminiModel.GeminiConfig.__annotations__:
        later.append("hosted_tools url_context maps")
    if "thinking_level" in types.ThinkingConfig.model_fields:
        later.append("thinking_level aspect_ratio")
    serve("strands-agents", version("strands-agents"), " ".join([FEATURES, *later]), handle)
