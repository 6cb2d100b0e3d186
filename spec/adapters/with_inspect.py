"""The adapter for Inspect's Google provider. It hands its caller no stream.

By default it retries without end, so here it tries once unless a case says otherwise.
"""

import asyncio
import base64
import functools
import inspect
from importlib.metadata import version

import pydantic
from adapter_loop import Unsupported, models, pick, serve, system_messages, tool_for, tries
from inspect_ai import model as ai
from inspect_ai import tool as tools
from inspect_ai.util import json_schema

FEATURES = """developer generate chat history media tool_history system system_messages
    max_output_tokens stop_sequences temperature top_p top_k seed presence_penalty
    frequency_penalty thinking_level thinking_budget response_schema typed_answer functions
    must_call call_only forbid_calls hosted_tools tool_result tool_media tool_error typed_tool
    reload twice unary timeout max_retries part_order report.thoughts report.usage
    report.usage.cached report.usage.reasoning report.usage.total report.call_ids
    report.ended_on_call report.sources report.model_version"""
FINISHES = {"stop": "stop", "tool_calls": "stop", "max_tokens": "length", "model_length": "length"}
FINISHES["content_filter"] = "refusal"
Stop, Trip = models(pydantic.BaseModel)


def connect(call, options):
    config = pick(
        options,
        *("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty"),
        "timeout",
        max_tokens="max_output_tokens",
        stop_seqs="stop_sequences",
        reasoning_effort="thinking_level",
        reasoning_tokens="thinking_budget",
    )
    schema = json_schema(Trip) if options.get("typed_answer") else options.get("response_schema")
    if schema:
        config["response_schema"] = ai.ResponseSchema(name="answer", json_schema=schema)
    config["max_retries"] = options.get("max_retries", 0) + 1  # It counts attempts.
    return ai.get_model(
        f"google/{call['model']}",
        base_url=call["origin"],
        api_key=call["credential"],
        config=ai.GenerateConfig(**config),
        memoize=False,
    )


def to_file(data, mime_type):
    url = f"data:{mime_type};base64,{base64.b64encode(data).decode()}"
    if mime_type.startswith("image/"):
        return ai.ContentImage(image=url)
    if mime_type != "application/pdf":
        raise Unsupported("it uploads audio and video")
    return ai.ContentDocument(document=url)


def as_tool(function):
    """Inspect wants a tool to be asynchronous, and a description for each parameter."""

    @functools.wraps(function)
    async def execute(**arguments):
        result = function(**arguments)
        return result if isinstance(result, (str, pydantic.BaseModel)) else str(result)

    names = inspect.signature(function).parameters
    described = {name: f"The {name}." for name in names}
    return tools.ToolDef(execute, function.__name__, function.__doc__, described)


def tools_for(options):
    found = [tools.ToolInfo(**each) for each in options.get("functions", [])]
    if function := tool_for(options, media=to_file, error=tools.ToolError, stop=Stop):
        found.append(as_tool(function))
    for name in options.get("hosted_tools", []):
        if name == "googleSearch":
            found.append(tools.web_search("gemini"))
        elif hasattr(tools, "code_execution"):
            found.append(tools.code_execution(providers={"python": False}))
        else:
            raise Unsupported(f"it has no {name}")
    return found


def tool_choice(options):
    if "call_only" in options:
        return tools.ToolFunction(options["call_only"])
    return "any" if options.get("must_call") else "none" if options.get("forbid_calls") else None


def to_messages(content):
    said, calls, results = [], [], []
    for part in content["parts"]:
        if call := part.get("functionCall"):
            calls.append(tools.ToolCall(call["id"], call["name"], call["args"]))
        elif result := part.get("functionResponse"):
            names = pick(result, tool_call_id="id", function="name")
            results.append(ai.ChatMessageTool(content=result["response"]["output"], **names))
        elif file := part.get("inlineData"):
            said.append(to_file(base64.b64decode(file["data"]), file["mimeType"]))
        else:
            said.append(ai.ContentText(text=part["text"]))
    if content["role"] == "model":
        return [ai.ChatMessageAssistant(content=said, tool_calls=calls or None)]
    return results or [ai.ChatMessageUser(content=said)]


def read(output, report):
    if output.error:
        raise RuntimeError(output.error)
    calls, blocks = output.message.tool_calls or [], output.message.content
    blocks = [] if isinstance(blocks, str) else blocks
    thoughts = [each for each in blocks if each.type == "reasoning"]
    citations = [each for block in blocks for each in getattr(block, "citations", None) or []]
    report.update(
        text=output.completion,
        thoughts="".join(
            getattr(each, "summary", None) or "" if each.redacted else each.reasoning
            for each in thoughts
        ),
        finish=FINISHES.get(output.stop_reason, "other"),
        ended_on_call=output.stop_reason == "tool_calls",
        calls=[{"name": each.function, "args": each.arguments} for each in calls],
        call_ids=[each.id for each in calls],
        sources=[each.url for each in citations],
        model_version=output.model,
    )
    if usage := output.usage:
        # By its manual, `input_tokens` leaves out those that were read from a cache.
        cached, reasoning = usage.input_tokens_cache_read, usage.reasoning_tokens
        report["usage"] = {
            "input": usage.input_tokens + (cached or 0),
            "cached": cached,
            "generated": usage.output_tokens + (reasoning or 0),
            "reasoning": reasoning,
            "total": usage.total_tokens,
        }


async def converse(call, report):
    options = call["options"]
    model, offered = connect(call, options), tools_for(options)
    messages = [ai.ChatMessageSystem(content=text) for text in system_messages(options)]
    if call["op"] != "chat":
        messages += [message for content in call["contents"] for message in to_messages(content)]
        for _ in tries(options, report):
            read(await model.generate(messages, offered, tool_choice(options)), report)
        return
    for text in call["messages"]:
        messages.append(ai.ChatMessageUser(content=text))
        added, output = await model.generate_loop(messages, offered)
        messages += added
        read(output, report)
        if options.get("reload"):
            history = pydantic.TypeAdapter(list[ai.ChatMessage])
            messages = history.validate_json(history.dump_json(messages))


if __name__ == "__main__":
    loop = asyncio.new_event_loop()
    serve(
        "inspect-ai",
        version("inspect-ai"),
        FEATURES,
        lambda *args: loop.run_until_complete(converse(*args)),
    )
