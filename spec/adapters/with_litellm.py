"""The adapter for litellm, from release 1.70 on.

litellm has no chat object and no tool loop, so the loop in its manual stands in: each message that
it returns is appended unchanged, and then one `tool` message for each call. Vertex is left out,
since litellm takes a service account there, not a token.
"""

import json
import os
from importlib.metadata import distribution, version

from adapter_loop import models, pick, serve

for name in (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
):
    os.environ[f"LITELLM_LOCAL_{name}"] = "True"  # Or it downloads these on import.
# Some releases would download a tokenizer that they ship with.
TOKENIZERS = distribution("litellm").locate_file("litellm/litellm_core_utils/tokenizers")
os.environ["TIKTOKEN_CACHE_DIR"] = str(TOKENIZERS)

import litellm  # noqa: E402
import pydantic  # noqa: E402

FEATURES = """developer generate stream chat history media tool_history foreign_history
    url_context maps system max_output_tokens stop_sequences temperature top_p top_k
    thinking_level thinking_budget safety_settings cached_content service_tier
    response_modalities headers response_schema typed_answer functions must_call call_only
    forbid_calls strict_functions hosted_tools tool_result tool_media streamed unary timeout
    max_retries leave_after report.thoughts report.usage report.usage.cached
    report.usage.reasoning report.usage.total report.error.code report.call_ids report.sources
    report.citations report.urls report.media report.response_id"""
FINISHES = {"stop": "stop", "tool_calls": "stop", "length": "length", "content_filter": "refusal"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {
    "name": "get_weather",
    "description": "Return the weather in a city.",
    "parameters": CITY,
}
_, Trip = models(pydantic.BaseModel)


def configure(call, options):
    request = pick(
        options,
        *("temperature", "top_p", "top_k", "safety_settings", "cached_content", "service_tier"),
        "timeout",
        max_tokens="max_output_tokens",
        stop="stop_sequences",
        reasoning_effort="thinking_level",
        num_retries="max_retries",
        extra_headers="headers",
    )
    request.update(
        model=f"gemini/{call['model']}",
        api_base=f"{call['origin']}/v1beta",
        api_key=call["credential"],
    )
    if "thinking_budget" in options:
        request["thinking"] = {"type": "enabled", "budget_tokens": options["thinking_budget"]}
    if "thinking_level" in options or "thinking_budget" in options:
        # Otherwise a release refuses them for any model that is newer than itself.
        request["allowed_openai_params"] = sorted(request.keys() & {"reasoning_effort", "thinking"})
    if "response_modalities" in options:
        request["modalities"] = [name.lower() for name in options["response_modalities"]]
    if "response_schema" in options:
        schema = {"name": "answer", "schema": options["response_schema"]}
        request["response_format"] = {"type": "json_schema", "json_schema": schema}
    if options.get("typed_answer"):
        request["response_format"] = Trip
    if options.get("must_call"):
        request["tool_choice"] = "required"
    if options.get("forbid_calls"):
        request["tool_choice"] = "none"
    if "call_only" in options:
        request["tool_choice"] = {"type": "function", "function": {"name": options["call_only"]}}
    functions = options.get("functions", [])
    if "tool_result" in options or "tool_media" in options:
        functions = [json.loads(json.dumps(WEATHER))]  # A copy, since litellm edits schemas.
    strict = pick(options, strict="strict_functions")
    tools = [{"type": "function", "function": {**function, **strict}} for function in functions]
    tools += [{name: {}} for name in options.get("hosted_tools", [])]
    return {**request, "tools": tools} if tools else request


def file_block(file):
    url = f"data:{file['mimeType']};base64,{file['data']}"
    if file["mimeType"].startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url}}


def to_messages(content):
    """Return one of Google's turns as messages in OpenAI's shape."""
    blocks, calls, results = [], [], []
    for part in content["parts"]:
        if "text" in part:
            blocks.append({"type": "text", "text": part["text"]})
        elif file := part.get("inlineData"):
            blocks.append(file_block(file))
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


def read_extras(response, report):
    """Add what only Gemini gives, from a response or from one chunk of a stream."""

    def entries(field, key):
        for metadata in getattr(response, f"vertex_ai_{field}_metadata", None) or []:
            yield from metadata.get(key) or []

    for chunk in entries("grounding", "groundingChunks"):
        report["sources"] += [each.get("uri") or each.get("title") for each in chunk.values()]
    cited = entries("citation", "citationSources")
    report["citations"] += [each["uri"] for each in cited if "uri" in each]
    report["urls"] += [each.get("retrievedUrl") for each in entries("url_context", "urlMetadata")]
    for choice in response.choices:
        message = getattr(choice, "delta", None) or choice.message
        for image in getattr(message, "images", None) or []:
            mime_type, data = image["image_url"]["url"].removeprefix("data:").split(";base64,")
            report["media"].append({"mimeType": mime_type, "data": data})


def complete(request, messages, report, streamed, leave_after=None):
    """Make one request, and return the answer's message, or None if there is none."""
    report.update(text="", thoughts="", sources=[], citations=[], urls=[], media=[])
    if streamed:
        chunks = []
        usage = {"include_usage": True}
        for chunk in litellm.completion(
            messages=messages, stream=True, stream_options=usage, **request
        ):
            chunks.append(chunk)
            read_extras(chunk, report)
            for choice in chunk.choices:
                report["text"] += choice.delta.content or ""
            if leave_after and report["text"]:
                return None
        response = litellm.stream_chunk_builder(chunks, messages=messages)
    else:
        response = litellm.completion(messages=messages, **request)
        read_extras(response, report)
    if response is None or not response.choices:
        return None
    choice, usage = response.choices[0], response.usage
    message = choice.message
    if not streamed:
        report["text"] = message.content or ""
    report["thoughts"] = getattr(message, "reasoning_content", None) or ""
    report["finish"] = choice.finish_reason and FINISHES.get(choice.finish_reason, "other")
    report["response_id"] = response.id
    calls = message.tool_calls or []
    report["call_ids"] = [each.id for each in calls]
    report["calls"] = [
        {"name": each.function.name, "args": json.loads(each.function.arguments)} for each in calls
    ]
    report["usage"] = {
        "input": usage.prompt_tokens,
        "cached": getattr(usage.prompt_tokens_details, "cached_tokens", None),
        "generated": usage.completion_tokens,
        "reasoning": getattr(usage.completion_tokens_details, "reasoning_tokens", None),
        "total": usage.total_tokens,
    }
    return message


def tool_content(options):
    if "tool_media" in options:
        return [file_block(options["tool_media"])]
    result = options["tool_result"]
    return result if isinstance(result, str) else json.dumps(result)


def handle(call, report):
    options = call["options"]
    request = configure(call, options)
    messages = [{"role": "system", "content": options["system"]}] if "system" in options else []
    for content in call.get("contents", []):
        messages += to_messages(content)
    if call["op"] != "chat":
        complete(request, messages, report, call["op"] == "stream", options.get("leave_after"))
        return
    for text in call["messages"]:
        if text is not None:
            messages.append({"role": "user", "content": text})
        while message := complete(request, messages, report, options.get("streamed")):
            messages.append(message)
            if not message.tool_calls:
                break
            for each in message.tool_calls:
                result = {"tool_call_id": each.id, "content": tool_content(options)}
                messages.append({"role": "tool", "name": each.function.name, **result})


if __name__ == "__main__":
    serve("litellm", version("litellm"), FEATURES, handle)
