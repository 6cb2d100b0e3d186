"""The adapter for google-genai-haystack. The tool loop is Haystack's own `Agent`.

Vertex is left out, since it takes no token.
"""

import inspect
import json
import os
from importlib.metadata import version

from adapter_loop import generation_config, models, pick, serve, system_messages, tool_for, tries

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"

import pydantic
from haystack.components.agents import Agent
from haystack.dataclasses import ChatMessage, FileContent, ImageContent, ToolCall
from haystack.tools import Tool, create_tool_from_function
from haystack.utils import Secret
from haystack_integrations.components.generators.google_genai import GoogleGenAIChatGenerator

FEATURES = """developer generate stream chat history media tool_history system system_messages
    max_output_tokens stop_sequences temperature top_p top_k seed presence_penalty
    frequency_penalty thinking_level thinking_budget safety_settings cached_content
    response_modalities json_output media_resolution aspect_ratio functions tool_result
    tool_error typed_tool streamed reload twice unary part_order report.thoughts report.usage
    report.usage.cached report.usage.reasoning report.usage.total report.call_ids
    report.ended_on_call client_defaults"""
FINISHES = {"stop": "stop", "tool_calls": "stop", "length": "length", "content_filter": "refusal"}
Stop, Trip = models(pydantic.BaseModel)


def configure(options):
    config = pick(
        options,
        *("max_output_tokens", "stop_sequences", "temperature", "top_p", "top_k", "seed"),
        *("thinking_level", "thinking_budget", "cached_content"),
        response_format="response_schema",
    )
    if options.get("typed_answer"):
        config["response_format"] = Trip
    return {**config, **generation_config(options)}


def connect(call, options):
    os.environ["GOOGLE_GEMINI_BASE_URL"] = call["origin"]  # google-genai reads it.
    return GoogleGenAIChatGenerator(
        api_key=Secret.from_token(call["credential"]),
        model=call["model"],
        generation_kwargs=configure(options.get("client_defaults", options)),
        tools=[Tool(function=print, **each) for each in options.get("functions", [])] or None,
        **pick(options, "safety_settings", "timeout", "max_retries"),
    )


def to_messages(content):
    said, calls, results = [], [], []
    for part in content["parts"]:
        if call := part.get("functionCall"):
            calls.append(ToolCall(call["name"], call["args"], call["id"]))
        elif result := part.get("functionResponse"):
            origin = ToolCall(result["name"], {}, result["id"])
            results.append(ChatMessage.from_tool(result["response"]["output"], origin))
        elif file := part.get("inlineData"):
            kind = ImageContent if file["mimeType"].startswith("image/") else FileContent
            said.append(kind(file["data"], mime_type=file["mimeType"]))
        else:
            said.append(part["text"])
    if content["role"] == "model":
        return [ChatMessage.from_assistant("".join(said) or None, tool_calls=calls)]
    return results or [ChatMessage.from_user(content_parts=said)]


def read(message, report):
    reason, usage = message.meta.get("finish_reason"), message.meta.get("usage") or {}
    report["finish"] = reason and FINISHES.get(reason, "other")
    report["ended_on_call"] = reason == "tool_calls"
    report["thoughts"] = "".join(each.reasoning_text for each in message.reasonings)
    report["calls"] = [
        {"name": each.tool_name, "args": each.arguments} for each in message.tool_calls
    ]
    report["call_ids"] = [each.id for each in message.tool_calls]
    thoughts = usage.get("thoughts_token_count")
    report["usage"] = {
        **pick(usage, input="prompt_tokens", total="total_tokens"),
        **pick(usage, cached="cached_content_token_count"),
        "generated": (usage.get("completion_tokens") or 0) + (thoughts or 0),
        "reasoning": thoughts,
    }


def answer(generator, tool, messages, streamed, report, config=None):
    """Return the messages, with those of one turn added."""

    def on_chunk(chunk):
        report["text"] += chunk.content

    report["text"] = ""
    callback = on_chunk if streamed else None
    if tool:
        agent = Agent(chat_generator=generator, tools=[tool], streaming_callback=callback)
        messages = agent.run(messages=messages)["messages"]
    else:
        result = generator.run(messages, generation_kwargs=config, streaming_callback=callback)
        messages = messages + result["replies"]
    if tool or not streamed:
        report["text"] = messages[-1].text or ""
    read(messages[-1], report)
    return messages


def handle(call, report):
    options = call["options"]
    generator = connect(call, options)
    messages = [ChatMessage.from_system(text) for text in system_messages(options)]
    if call["op"] != "chat":
        messages += [message for content in call["contents"] for message in to_messages(content)]
        config = configure(options) if "client_defaults" in options else None
        for _ in tries(options, report):
            answer(generator, None, messages, call["op"] == "stream", report, config)
        return
    function = tool_for(options, stop=Stop)
    tool = function and create_tool_from_function(function)
    for text in call["messages"]:
        messages.append(ChatMessage.from_user(text))
        messages = answer(generator, tool, messages, options.get("streamed"), report)
        if options.get("reload"):
            saved = json.dumps([message.to_dict() for message in messages])
            messages = [ChatMessage.from_dict(each) for each in json.loads(saved)]


if __name__ == "__main__":
    # An older release lacks these.
    later = {"timeout", "max_retries"} & set(inspect.signature(GoogleGenAIChatGenerator).parameters)
    if "response_format" in GoogleGenAIChatGenerator.__doc__:
        later |= {"response_schema", "typed_answer"}
    name = "google-genai-haystack"
    serve(name, version(name), " ".join([FEATURES, *later]), handle)
