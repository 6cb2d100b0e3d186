"""The adapter for gemini_ref. It uses only names that the manual shows."""

import base64
import dataclasses
import itertools
import json

from adapter_loop import Trip, generation_config, media_report, serve, tool_for, tries, turns

import gemini_ref as g

FEATURES = """developer vertex generate stream count chat history media file_uri tool_history
    wire_parts part_order speech foreign_history count_options thinking_off url_context file_search
    maps system max_output_tokens stop_sequences temperature top_p top_k seed thinking_level
    thinking_budget include_thoughts safety_settings cached_content labels service_tier
    response_modalities client_defaults untyped_media
    headers response_schema typed_answer functions must_call call_only forbid_calls
    strict_functions stream_arguments hosted_tools tool_result tool_media tool_error typed_tool
    streamed keep_going unary timeout max_retries retry_rate_limits automatic_continuation
    token_function leave_after json_output media_resolution presence_penalty frequency_penalty
    aspect_ratio system_messages twice reload bare_functions report.thoughts report.usage
    report.usage.cached report.usage.reasoning report.usage.tool_use report.usage.total
    report.raw_finish report.explanation report.error.code report.error.details report.call_ids
    report.parsed report.sources report.queries report.citations report.urls report.code
    report.code_output report.media report.response_id report.served_tier report.ended_on_call
    report.model_version report.cited_text"""
# Our client has these options under the same names.
SAME_OPTIONS = """system max_output_tokens stop_sequences temperature top_p top_k seed
    thinking_level thinking_budget include_thoughts safety_settings cached_content labels
    service_tier headers response_schema unary timeout max_retries retry_rate_limits
    automatic_continuation"""
FINISHES = {
    "stop": "stop",
    "tool_use": "stop",
    "length": "length",
    "refusal": "refusal",
    "provider_pause": "pause",
}
HOSTED_TOOLS = {
    "googleSearch": g.tools.google_search(),
    "codeExecution": g.tools.code_execution(),
    "urlContext": g.tools.url_context(),
    "fileSearch": g.tools.file_search("fileSearchStores/test"),
    "googleMaps": g.tools.google_maps(),
}


def connect(call):
    credential = call["credential"]
    if call["backend"] == "developer":
        return g.Client(credential, call["origin"], **call["options"].get("client_defaults", {}))
    numbers = itertools.count(1)

    def next_token():
        return f"{credential}-{next(numbers)}"

    token = next_token if call["options"].get("token_function") else credential
    path = f"/v1/projects/{call['project']}/locations/{call['location']}/publishers/google/models"
    return g.Client.vertex(token, base_url=call["origin"] + path)


def configure(options):
    """Return the keyword arguments for our client."""
    settings = {name: options[name] for name in SAME_OPTIONS.split() if name in options}
    settings["tools"] = tools(options)
    if calling := function_calling(options):
        settings["tool_config"] = {"functionCallingConfig": calling}
    if native := generation_config(options):
        settings["generation_config"] = native
    if "system_messages" in options:
        settings["system"] = options["system_messages"]
    if options.get("typed_answer"):
        settings["response_schema"] = Trip
    return settings


def name_types(contents):
    """Hand each file that has no type to `part`, as our client's users do with bytes."""
    for turn in contents:
        for index, part in enumerate(turn["parts"]):
            if "inlineData" in part and "mimeType" not in part["inlineData"]:
                turn["parts"][index] = g.part(base64.b64decode(part["inlineData"]["data"]))


def tools(options):
    found = [HOSTED_TOOLS[name] for name in options.get("hosted_tools", [])]
    for function in options.get("functions", []):
        if "parameters" in function:
            function["parametersJsonSchema"] = function.pop("parameters")
        found.append(function)
    if function := tool_for(options, media=g.part, error=g.ToolError):
        found.append(function)
    return found


def function_calling(options):
    config = {}
    if options.get("strict_functions"):
        config["mode"] = "VALIDATED"
    if options.get("must_call"):
        config["mode"] = "ANY"
    if "call_only" in options:
        config.update(mode="ANY", allowedFunctionNames=[options["call_only"]])
    if options.get("forbid_calls"):
        config["mode"] = "NONE"
    if options.get("stream_arguments"):
        config["streamFunctionCallArguments"] = True
    return config


def follow(stream, report, leave_after):
    """Report the events of a stream. Return its reply, or None if the caller left."""
    pieces = 0
    with stream:
        for event in stream:
            if isinstance(event, g.Thought):
                report["thoughts"] += event.text
            elif isinstance(event, g.Text):
                report["text"] += event.text
                pieces += 1
                if pieces == leave_after:
                    return None
    return stream.reply


def converse(client, call, settings):
    """Send each message, and return the last reply."""
    streamed = call["options"].get("streamed")
    chat = client.chat(call["model"], history=call.get("contents"), **settings)
    for message, guard in turns(call):
        with guard:
            reply = chat.stream(message).read() if streamed else chat.send(message)
        if call["options"].get("reload"):
            saved = json.dumps(chat.history)
            chat = client.chat(call["model"], history=json.loads(saved), **settings)
    return reply


def read(reply, report):
    """Report all of a reply but its text and thoughts."""
    usage = reply.usage
    report.update(
        finish=FINISHES.get(reply.stop.value, "other"),
        ended_on_call=reply.stop.value == "tool_use",
        raw_finish=reply.finish_reason,
        explanation=reply.error_message,
        calls=[{"name": each.name, "args": each.args} for each in reply.tool_calls],
        call_ids=[each.id for each in reply.tool_calls],
        sources=[source.uri or source.title for source in reply.sources],
        cited_text=[reply.text[each.start : each.end] for each in reply.citations],
        media=[media_report(each.data, each.mime_type) for each in reply.media],
        usage={
            "input": usage.input_tokens,
            "cached": usage.cached_tokens,
            "generated": usage.output_tokens + usage.reasoning_tokens,
            "reasoning": usage.reasoning_tokens,
            "tool_use": usage.tool_use_tokens,
            "total": usage.total_tokens,
        },
    )
    read_native_fields(reply, report)


def read_native_fields(reply, report):
    """Report what our client hands over in Google's own shape."""
    report["response_id"] = reply.raw.get("responseId")
    report["model_version"] = reply.raw.get("modelVersion")
    for counts in reply.usage_metadata:
        report["served_tier"] = counts.get("serviceTier") or counts.get("trafficType")
    report["queries"] = (reply.grounding_metadata or {}).get("webSearchQueries", [])
    fetched = (reply.url_context_metadata or {}).get("urlMetadata", [])
    report["urls"] = [each.get("retrievedUrl") for each in fetched]
    recited = reply.raw["candidates"][0].get("citationMetadata", {})
    citations = recited.get("citationSources") or recited.get("citations") or []
    report["citations"] = [each.get("uri") for each in citations]
    report.update(code=[], code_output=[])
    for part in reply.parts:
        if "executableCode" in part:
            report["code"].append(part["executableCode"].get("code"))
        if "codeExecutionResult" in part:
            report["code_output"].append(part["codeExecutionResult"].get("output", ""))


def handle(call, report):
    model, contents, options = call["model"], call.get("contents"), call["options"]
    settings = configure(options)
    name_types(contents or [])
    with connect(call) as client:
        if call["op"] == "count":
            report["total_tokens"] = client.count_tokens(model, contents, **settings)
            return
        if call["op"] == "stream":
            stream = client.stream(model, contents, **settings)
            reply = follow(stream, report, options.get("leave_after"))
        elif call["op"] == "generate":
            for _ in tries(options, report):
                reply = client.generate(model, contents, **settings)
        else:
            reply = converse(client, call, settings)
    if reply is None:
        return
    if call["op"] != "stream":
        report.update(text=reply.text, thoughts=reply.thoughts)
    read(reply, report)
    if options.get("typed_answer"):
        report["parsed"] = dataclasses.asdict(reply.json(Trip))
    elif "response_schema" in options:
        report["parsed"] = reply.json()


if __name__ == "__main__":
    serve("gemini_ref", g.__version__, FEATURES, handle)
