"""What the adapters share whose clients take and return messages in OpenAI's shape.

Such a client has no chat object and no tool loop, so the loop in its manual stands in: each message
that it returns is appended unchanged, and then one `tool` message for each call.
"""

import copy
import json

from adapter_loop import pick, system_messages, tries

FINISHES = {"stop": "stop", "tool_calls": "stop", "length": "length", "content_filter": "refusal"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {
    "name": "get_weather",
    "description": "Return the weather in a city.",
    "parameters": CITY,
}


def tools_and_format(options, trip):
    """Return the arguments `tools`, `tool_choice` and `response_format`. `trip` is `Trip`."""
    request = {}
    if "response_schema" in options:
        schema = {"name": "answer", "schema": options["response_schema"]}
        request["response_format"] = {"type": "json_schema", "json_schema": schema}
    if options.get("json_output"):
        request["response_format"] = {"type": "json_object"}
    if options.get("typed_answer"):
        request["response_format"] = trip
    if options.get("must_call"):
        request["tool_choice"] = "required"
    if options.get("forbid_calls"):
        request["tool_choice"] = "none"
    if "call_only" in options:
        request["tool_choice"] = {"type": "function", "function": {"name": options["call_only"]}}
    functions = options.get("functions", [])
    if "tool_result" in options or "tool_media" in options:
        functions = [copy.deepcopy(WEATHER)]  # litellm edits the schemas that it is given.
    strict = pick(options, strict="strict_functions")
    tools = [{"type": "function", "function": {**function, **strict}} for function in functions]
    tools += [{name: {}} for name in options.get("hosted_tools", [])]
    return {**request, "tools": tools} if tools else request


def read_finish(reason, report):
    if reason:
        report.update(finish=FINISHES.get(reason, "other"), ended_on_call=reason == "tool_calls")


def read_images(message, report):
    """Add the images of a message, or of one piece of a stream."""
    for image in message.model_dump().get("images") or []:
        mime_type, data = image["image_url"]["url"].removeprefix("data:").split(";base64,")
        report["media"].append({"mimeType": mime_type, "data": data})


def read_usage(usage, report):
    report["usage"] = {
        "input": usage.prompt_tokens,
        "cached": getattr(usage.prompt_tokens_details, "cached_tokens", None),
        "generated": usage.completion_tokens,
        "reasoning": getattr(usage.completion_tokens_details, "reasoning_tokens", None),
        "total": usage.total_tokens,
    }


def read_calls(calls, report):
    report["call_ids"] = [each.id for each in calls]
    report["calls"] = [
        {"name": each.function.name, "args": json.loads(each.function.arguments)} for each in calls
    ]


def converse(call, report, complete):
    """Carry out a call. `complete(messages, streamed)` returns the answer's message, or None."""
    options = call["options"]
    messages = [{"role": "system", "content": text} for text in system_messages(options)]
    for content in call.get("contents", []):
        messages += _to_messages(content)
    if call["op"] != "chat":
        for _ in tries(options, report):
            complete(messages, call["op"] == "stream")
        return
    for text in call["messages"]:
        if text is not None:
            messages.append({"role": "user", "content": text})
        while message := complete(messages, options.get("streamed")):
            messages.append(message)
            if not message.tool_calls:
                break
            for each in message.tool_calls:
                result = {"tool_call_id": each.id, "content": _tool_content(options)}
                messages.append({"role": "tool", "name": each.function.name, **result})
        if options.get("reload"):
            messages = json.loads(json.dumps(messages, default=lambda each: each.model_dump()))


def _tool_content(options):
    if "tool_media" in options:
        return [_file_block(options["tool_media"])]
    result = options["tool_result"]
    return result if isinstance(result, str) else json.dumps(result)


def _file_block(file):
    url = f"data:{file['mimeType']};base64,{file['data']}"
    if file["mimeType"].startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url}}


def _to_messages(content):
    """Return one of Google's turns as messages in OpenAI's shape."""
    blocks, calls, results = [], [], []
    for part in content["parts"]:
        if "text" in part:
            blocks.append({"type": "text", "text": part["text"]})
        elif file := part.get("inlineData"):
            blocks.append(_file_block(file))
        elif call := part.get("functionCall"):
            function = {"name": call["name"], "arguments": json.dumps(call["args"])}
            calls.append({"id": call["id"], "type": "function", "function": function})
        else:
            result = part["functionResponse"]
            output = result["response"]["output"]
            results.append({"role": "tool", "tool_call_id": result["id"], "content": output})
    role = "assistant" if content["role"] == "model" else "user"
    message = {"role": role, "content": blocks or None}
    if len(blocks) == 1 and "text" in blocks[0]:
        message["content"] = blocks[0]["text"]
    if calls:
        message["tool_calls"] = calls
    return results or [message]
