"""The adapter for google-genai, from release 1.0 on. With `--async`, it grades `client.aio`."""

import asyncio
import contextlib
import inspect
import sys

import pydantic
from adapter_loop import (
    genai_arguments,
    generation_config,
    media_report,
    models,
    pick,
    serve,
    tool_for,
    tries,
    turns,
)
from google import genai
from google.genai import types

FEATURES = """developer vertex generate stream count chat history media file_uri wire_parts
    tool_history system max_output_tokens stop_sequences temperature top_p top_k seed
    include_thoughts safety_settings cached_content labels response_modalities headers
    response_schema typed_answer functions must_call call_only forbid_calls hosted_tools
    tool_result tool_error typed_tool streamed keep_going unary timeout leave_after json_output
    presence_penalty frequency_penalty system_messages twice reload bare_functions
    media_resolution part_order speech report.thoughts report.usage report.usage.cached
    report.usage.total report.raw_finish report.explanation report.error.code
    report.error.details report.call_ids report.parsed report.sources report.queries
    report.citations report.code report.code_output report.media report.model_version"""
# Features that older releases lack, and the field that each came with.
LATER_FEATURES = {
    "thinking_level": (types.ThinkingConfig, "thinking_level"),
    "thinking_budget": (types.ThinkingConfig, "thinking_budget"),
    "service_tier": (types.GenerateContentConfig, "service_tier"),
    "automatic_continuation": (types.GenerateContentConfig, "automatic_continuation"),
    "aspect_ratio": (types.GenerateContentConfig, "image_config"),
    "max_retries": (types.HttpOptions, "retry_options"),
    "url_context report.urls": (types.Tool, "url_context"),
    "file_search": (types.Tool, "file_search"),
    "maps": (types.Tool, "google_maps"),
    "report.response_id": (types.GenerateContentResponse, "response_id"),
    "report.usage.reasoning report.usage.tool_use": (
        types.GenerateContentResponseUsageMetadata,
        "thoughts_token_count",
    ),
}
FINISHES = {"STOP": "stop", "MAX_TOKENS": "length", "SAFETY": "refusal", "CONTINUATION": "pause"}
HOSTED_SETTINGS = {"fileSearch": {"fileSearchStoreNames": ["fileSearchStores/test"]}}
Stop, Trip = models(pydantic.BaseModel)
ASYNC = "--async" in sys.argv
LOOP = asyncio.new_event_loop()


def connect(call, options):
    arguments = genai_arguments(call)
    if "max_retries" in options:
        arguments["http_options"]["retry_options"] = {"attempts": options["max_retries"] + 1}
    return genai.Client(**arguments)


def schema_field(owner, name):
    """Return the name of the field for a JSON Schema. Old releases have only the OpenAPI one."""
    newer = f"{name.removesuffix('_schema')}_json_schema"
    return newer if newer in owner.model_fields else name


def tools_for(options):
    tools = [
        types.Tool.model_validate({name: HOSTED_SETTINGS.get(name, {})})
        for name in options.get("hosted_tools", [])
    ]
    field = schema_field(types.FunctionDeclaration, "parameters")
    if functions := options.get("functions"):
        declared = [pick(f, "name", "description", **{field: "parameters"}) for f in functions]
        tools.append(types.Tool(function_declarations=declared))
    if function := tool_for(options, stop=Stop):
        tools.append(function)
    return tools


def configure(options, backend):
    config = pick(
        options,
        *("max_output_tokens", "stop_sequences", "temperature", "top_p", "top_k", "seed"),
        *("safety_settings", "cached_content", "labels", "service_tier"),
        "automatic_continuation",
        system_instruction="system",
    )
    config.update(generation_config(options), **pick(options, system_instruction="system_messages"))
    if thinking := pick(options, "thinking_level", "thinking_budget", "include_thoughts"):
        config["thinking_config"] = thinking
    if "response_schema" in options:
        field = schema_field(types.GenerateContentConfig, "response_schema")
        config.update({field: options["response_schema"]}, response_mime_type="application/json")
    if options.get("typed_answer"):
        config.update(response_schema=Trip, response_mime_type="application/json")
    calling = {}
    if options.get("must_call"):
        calling = {"mode": "ANY"}
    if options.get("forbid_calls"):
        calling = {"mode": "NONE"}
    if "call_only" in options:
        calling = {"mode": "ANY", "allowed_function_names": [options["call_only"]]}
    if calling:
        config["tool_config"] = {"function_calling_config": calling}
    if tools := tools_for(options):
        config["tools"] = tools
    switch = "include_server_side_tool_invocations"  # Its manual leaves this to the caller.
    has_both = 0 < len(options.get("hosted_tools", [])) < len(tools)
    if has_both and backend == "developer" and switch in types.ToolConfig.model_fields:
        config.setdefault("tool_config", {})[switch] = True
    return config


def read(response, report):
    """Add a response, or one chunk of a stream, to the report."""

    def add(name, values):
        report.setdefault(name, []).extend(values)

    report["text"] += response.text or ""
    calls = response.function_calls or []
    add("calls", [{"name": call.name, "args": call.args or {}} for call in calls])
    add("call_ids", [call.id for call in calls])
    report["response_id"] = getattr(response, "response_id", None)
    report["model_version"] = response.model_version
    if (parsed := response.parsed) is not None:
        report["parsed"] = parsed.model_dump() if isinstance(parsed, Trip) else parsed

    # The rest has no accessor: the manual reads it from the response's fields.
    fields = response.model_dump(exclude_none=True, exclude={"parsed"}, warnings=False)
    candidate = (fields.get("candidates") or [{}])[0]
    for part in candidate.get("content", {}).get("parts", []):
        if part.get("thought"):
            report["thoughts"] += part.get("text", "")
        elif file := part.get("inline_data"):
            add("media", [media_report(file["data"], file["mime_type"])])
        elif code := part.get("executable_code"):
            add("code", [code["code"]])
        elif result := part.get("code_execution_result"):
            add("code_output", [result.get("output", "")])
    grounding = candidate.get("grounding_metadata", {})
    add("queries", grounding.get("web_search_queries", []))
    for chunk in grounding.get("grounding_chunks", []):
        add("sources", [source.get("uri") or source.get("title") for source in chunk.values()])
    cited = candidate.get("citation_metadata", {}).get("citations", [])
    add("citations", [each["uri"] for each in cited if "uri" in each])
    fetched = candidate.get("url_context_metadata", {}).get("url_metadata", [])
    add("urls", [each.get("retrieved_url") for each in fetched])
    if reason := candidate.get("finish_reason"):
        name = getattr(reason, "value", reason)
        report.update(finish=FINISHES.get(name, "other"), raw_finish=name)
        report["explanation"] = candidate.get("finish_message")
    feedback = fields.get("prompt_feedback", {})
    if not feedback.get("block_reason", "UNSPECIFIED").endswith("UNSPECIFIED"):
        report.update(finish="refusal", explanation=feedback.get("block_reason_message"))
    if usage := fields.get("usage_metadata"):
        reasoning = usage.get("thoughts_token_count")
        report["usage"] = {
            "input": usage.get("prompt_token_count"),
            "cached": usage.get("cached_content_token_count"),
            "generated": usage.get("candidates_token_count", 0) + (reasoning or 0),
            "reasoning": reasoning,
            "tool_use": usage.get("tool_use_prompt_token_count"),
            "total": usage.get("total_token_count"),
        }


def wait(result):
    """Return a call's result, waiting for it if the call was asynchronous."""
    return LOOP.run_until_complete(result) if inspect.isawaitable(result) else result


def chunks(stream):
    """Yield the chunks of a stream, blocking or asynchronous."""
    stream = wait(stream)
    if not ASYNC:
        yield from stream
        return
    try:
        while (chunk := wait(anext(stream, None))) is not None:
            yield chunk
    finally:
        wait(stream.aclose())


def converse(chats, request, call, report):
    chat = chats.create(**request)
    for message, guard in turns(call):
        report.clear()
        report.update(id=call["id"], text="", thoughts="")
        with guard:
            if call["options"].get("streamed"):
                for chunk in chunks(chat.send_message_stream(message)):
                    read(chunk, report)
            else:
                read(wait(chat.send_message(message)), report)
        if call["options"].get("reload"):
            history = pydantic.TypeAdapter(list[types.Content])
            saved = history.dump_json(chat.get_history())
            chat = chats.create(history=history.validate_json(saved), **request)


def handle(call, report):
    options = call["options"]
    request = {"model": call["model"], "config": configure(options, call["backend"])}
    blocking = connect(call, options)
    client = blocking.aio if ASYNC else blocking
    with blocking if hasattr(blocking, "close") else contextlib.nullcontext():
        if call["op"] == "chat":
            converse(client.chats, request, call, report)
            return
        request["contents"] = call["contents"]
        if call["op"] == "count":
            report["total_tokens"] = wait(client.models.count_tokens(**request)).total_tokens
        elif call["op"] == "generate":
            for _ in tries(options, report):
                read(wait(client.models.generate_content(**request)), report)
        else:
            stream = client.models.generate_content_stream(**request)
            for number, chunk in enumerate(chunks(stream), 1):
                read(chunk, report)
                if number == options.get("leave_after"):
                    break


if __name__ == "__main__":
    later = [name for name, (owner, field) in LATER_FEATURES.items() if field in owner.model_fields]
    serve("google-genai", genai.__version__, " ".join([FEATURES, *later]), handle)
