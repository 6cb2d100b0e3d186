"""The adapter for any-llm. It has nothing that joins a stream's pieces, so no chat is streamed."""

import functools
from importlib.metadata import version

import openai_shape as shape
import pydantic
from adapter_loop import generation_config, models, pick, serve
from any_llm import AnyLLM
from google.oauth2.credentials import Credentials

FEATURES = """developer vertex generate stream chat history media tool_history foreign_history
    url_context maps system max_output_tokens stop_sequences temperature top_p top_k seed
    thinking_level thinking_off safety_settings cached_content service_tier response_modalities
    headers response_schema typed_answer functions must_call call_only forbid_calls
    strict_functions hosted_tools tool_result tool_media unary timeout leave_after json_output
    max_retries presence_penalty frequency_penalty system_messages twice reload bare_functions
    media_resolution aspect_ratio part_order report.thoughts report.usage report.usage.cached
    report.usage.reasoning report.usage.total report.error.code report.call_ids report.media
    report.ended_on_call"""
_, Trip = models(pydantic.BaseModel)


def connect(call):
    http = {"base_url": call["origin"], **pick(call["options"], "headers")}
    settings = {"http_options": http, **pick(call["options"], "max_retries")}
    if call["backend"] == "developer":
        return AnyLLM.create("gemini", api_key=call["credential"], **settings)
    place, token = pick(call, "project", "location"), Credentials(call["credential"])
    return AnyLLM.create("vertexai", credentials=token, **settings, **place)


def configure(call, options):
    request = pick(
        options,
        *("temperature", "top_p", "top_k", "seed", "safety_settings", "cached_content"),
        *("service_tier", "timeout"),
        max_tokens="max_output_tokens",
        stop="stop_sequences",
        reasoning_effort="thinking_level",
    )
    request.update(generation_config(options))
    request.pop("response_mime_type", None)  # It has `response_format` for that.
    if request.get("reasoning_effort") == "off":
        request["reasoning_effort"] = "none"
    return {"model": call["model"], **request, **shape.tools_and_format(options, Trip)}


def read(response, report):
    """Add a response, or one chunk of a stream, but for its calls. Return its message or None."""
    if response.usage:
        shape.read_usage(response.usage, report)
    if not response.choices:
        return None
    choice = response.choices[0]
    message = getattr(choice, "delta", None) or choice.message
    report["text"] += message.content or ""
    report["thoughts"] += message.reasoning.content if message.reasoning else ""
    shape.read_finish(choice.finish_reason, report)
    shape.read_images(message, report)
    return message


def complete(create, report, leave_after, messages, streamed):
    report.update(text="", thoughts="", finish=None, media=[])
    if not streamed:
        if message := read(create(messages=messages), report):
            shape.read_calls(message.tool_calls or [], report)
            if parsed := getattr(message, "parsed", None):
                report["parsed"] = parsed.model_dump()
        return message
    calls = {}  # In OpenAI's streams, the pieces of one call share an index.
    for chunk in create(messages=messages, stream=True):
        for piece in getattr(read(chunk, report), "tool_calls", None) or []:
            if calls.setdefault(piece.index, piece) is not piece:
                calls[piece.index].function.arguments += piece.function.arguments
        if leave_after and report["text"]:
            break
    shape.read_calls(calls.values(), report)
    return None


def handle(call, report):
    options = call["options"]
    create = functools.partial(connect(call).completion, **configure(call, options))
    shape.converse(
        call, report, functools.partial(complete, create, report, options.get("leave_after"))
    )


if __name__ == "__main__":
    serve("any-llm", version("any-llm-sdk"), FEATURES, handle)
