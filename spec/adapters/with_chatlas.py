"""The adapter for chatlas, from release 0.14 on."""

import base64
import json
from importlib.metadata import version

import chatlas
import pydantic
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
from chatlas import types

FEATURES = """developer vertex generate stream chat history media tool_history system
    max_output_tokens stop_sequences temperature top_p top_k seed presence_penalty
    frequency_penalty thinking_level thinking_budget include_thoughts safety_settings
    cached_content labels response_modalities json_output media_resolution aspect_ratio headers
    typed_answer functions tool_result tool_media tool_error typed_tool streamed keep_going
    reload unary timeout leave_after part_order report.thoughts report.usage report.usage.cached
    report.error.code report.call_ids report.media"""
# Later releases have words of their own for Google's.
FINISHES = {"STOP": "stop", "MAX_TOKENS": "length", "SAFETY": "refusal", "CONTINUATION": "pause"}
FINISHES.update(success="stop", tool_use="stop", max_tokens="length", content_filter="refusal")
HOSTED = {"googleSearch": "tool_web_search", "urlContext": "tool_web_fetch"}
HAS_HOSTED = hasattr(chatlas, "tool_web_search")
Stop, Trip = models(pydantic.BaseModel)


class Called(BaseException):
    """Stops a chat before it runs a function that was only to be declared."""


def stop_at_call(request):
    raise Called


def to_file(data, mime_type):
    if mime_type == "application/pdf":
        return types.ContentPDF(data=data, filename="file.pdf")
    if not mime_type.startswith("image/"):
        raise Unsupported(f"it has no content for {mime_type}")
    return chatlas.content_image_url(f"data:{mime_type};base64,{base64.b64encode(data).decode()}")


def connect(call, options):
    client = genai_arguments(call)
    named = {
        name: client.pop(name) for name in ("api_key", "project", "location") if name in client
    }
    make = chatlas.ChatVertex if client.pop("vertexai", False) else chatlas.ChatGoogle
    chat = make(model=call["model"], system_prompt=options.get("system"), kwargs=client, **named)
    same = ("temperature", "top_p", "top_k", "seed", "stop_sequences")
    chat.set_model_params(**pick(options, *same, max_tokens="max_output_tokens"))
    for each in options.get("functions", []):
        chat.set_tools([*chat.get_tools(), chatlas.Tool(func=stop_at_call, **each)])
        chat.on_tool_request(stop_at_call)
    if function := tool_for(options, media=to_file, stop=Stop):
        chat.register_tool(function)
    for name in options.get("hosted_tools", []):
        if name not in HOSTED:
            raise Unsupported(f"it has no {name}")
        chat.register_tool(getattr(chatlas, HOSTED[name])())
    return chat


def native(options):
    """Return the `kwargs` of a message, which its manual offers for Google's own fields."""
    config = pick(options, "safety_settings", "cached_content", "labels")
    if thinking := pick(options, "thinking_level", "thinking_budget", "include_thoughts"):
        config["thinking_config"] = thinking
    config.update(generation_config(options))
    return {"config": config} if config else None


def to_content(part):
    if file := part.get("inlineData"):
        return to_file(base64.b64decode(file["data"]), file["mimeType"])
    if call := part.get("functionCall"):
        return types.ContentToolRequest(**pick(call, "id", "name", arguments="args"))
    if result := part.get("functionResponse"):
        request = types.ContentToolRequest(**pick(result, "id", "name"), arguments={})
        return types.ContentToolResult(value=result["response"]["output"], request=request)
    return part["text"]


def to_turn(content):
    kind = chatlas.AssistantTurn if content["role"] == "model" else chatlas.UserTurn
    return kind([to_content(part) for part in content["parts"]])


def read(turn, report):
    def every(kind):
        return [each for each in turn.contents if each.content_type == kind]

    reason = getattr(turn.finish_reason, "value", turn.finish_reason)
    report["finish"] = reason and FINISHES.get(reason, "other")
    report["thoughts"] = "".join(each.thinking for each in every("thinking"))
    report["calls"] = [
        {"name": each.name, "args": each.arguments or {}} for each in every("tool_request")
    ]
    report["call_ids"] = [each.id for each in every("tool_request")]
    report["queries"] = [each.query for each in every("web_search_request")]
    report["urls"] = [each.url for each in every("web_fetch_results")]
    report["sources"] = []
    for results in every("web_search_results"):  # Later releases have objects for the addresses.
        report["sources"] += getattr(results, "urls", None) or [s.url for s in results.sources]
    if cited := [each.grounded_span for each in every("citation")]:
        report["cited_text"] = cited
    images = every("image_inline")
    report["media"] = [{"mimeType": each.image_content_type, "data": each.data} for each in images]
    if turn.tokens:
        uncached, generated, cached = turn.tokens
        report["usage"] = {"input": uncached + cached, "generated": generated, "cached": cached}


def send(chat, contents, streamed, options, report):
    report["text"] = ""
    settings = {"echo": "none", "kwargs": native(options)}
    try:
        if options.get("typed_answer"):
            trip = chat.chat_structured(*contents, data_model=Trip, stream=streamed, **settings)
            report["parsed"] = trip.model_dump()
        elif streamed:
            for piece in chat.stream(*contents, **settings):
                report["text"] += piece
                if options.get("leave_after") and report["text"]:
                    return
        else:
            report["text"] = chat.chat(*contents, stream=False, **settings).content
    except Called:
        report["text"] = chat.get_last_turn().text
    if turn := chat.get_last_turn():
        read(turn, report)


def handle(call, report):
    options = call["options"]
    chat = connect(call, options)
    if call["op"] != "chat":
        *history, last = map(to_turn, call["contents"])
        chat.set_turns(history)
        send(chat, last.contents, call["op"] == "stream", options, report)
        return
    for message, guard in turns(call):
        with guard:
            send(chat, [message], options.get("streamed", False), options, report)
        if options.get("reload"):
            saved = json.dumps([turn.model_dump(mode="json") for turn in chat.get_turns()])
            chat.set_turns([chatlas.Turn.model_validate(each) for each in json.loads(saved)])


if __name__ == "__main__":
    hosted = " hosted_tools url_context report.sources report.queries report.urls" * HAS_HOSTED
    serve("chatlas", version("chatlas"), FEATURES + hosted, handle)
