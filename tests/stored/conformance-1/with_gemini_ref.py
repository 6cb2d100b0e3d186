"""The adapter for gemini_ref."""

import itertools

from adapter_loop import serve, weather_tool

import gemini_ref as g

FEATURES = """developer vertex generate stream count chat history media file_uri wire_parts
    foreign_history count_options thinking_off system max_output_tokens stop_sequences temperature
    top_p thinking_level thinking_budget include_thoughts safety_settings cached_content labels
    service_tier response_schema functions must_call hosted_tools tool_result streamed unary timeout
    max_retries retry_rate_limits automatic_continuation token_function leave_after"""
FINISHES = {"stop": "stop", "tool_use": "stop", "length": "length", "refusal": "refusal"}
FINISHES["provider_pause"] = "pause"


def connect(call, token_function):
    credential = call["credential"]
    if call["backend"] == "developer":
        return g.Client(credential, call["origin"])
    numbers = itertools.count(1)
    token = (lambda: f"{credential}-{next(numbers)}") if token_function else credential
    path = f"/v1/projects/{call['project']}/locations/{call['location']}/publishers/google/models"
    return g.Client.vertex(token, base_url=call["origin"] + path)


def tools(options):
    found = [{name: {}} for name in options.pop("hosted_tools", [])]
    for function in options.pop("functions", []):
        function["parametersJsonSchema"] = function.pop("parameters")
        found.append(function)
    if "tool_result" in options:
        found.append(weather_tool(options.pop("tool_result")))
    return found


def follow(stream, report, leave_after=None):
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


def handle(call, report):
    model, contents, options = call["model"], call.get("contents"), call["options"]
    streamed, leave_after = options.pop("streamed", False), options.pop("leave_after", None)
    options["tools"] = tools(options)
    if options.pop("must_call", False):
        options["tool_config"] = {"functionCallingConfig": {"mode": "ANY"}}
    with connect(call, options.pop("token_function", False)) as client:
        if call["op"] == "count":
            report["total_tokens"] = client.count_tokens(model, contents, **options)
            return
        if call["op"] == "stream":
            reply = follow(client.stream(model, contents, **options), report, leave_after)
        elif call["op"] == "generate":
            reply = client.generate(model, contents, **options)
        else:
            chat = client.chat(model, history=contents, **options)
            for message in call["messages"]:
                reply = chat.stream(message).read() if streamed else chat.send(message)
    if reply is None:
        return
    if call["op"] != "stream":
        report.update(text=reply.text, thoughts=reply.thoughts)
    report["finish"] = FINISHES.get(reply.stop.value, "other")
    report["calls"] = [{"name": each.name, "args": each.args} for each in reply.tool_calls]
    report["usage"] = {
        "input": reply.usage.input_tokens,
        "cached": reply.usage.cached_tokens,
        "generated": reply.usage.output_tokens + reply.usage.reasoning_tokens,
        "reasoning": reply.usage.reasoning_tokens,
    }


if __name__ == "__main__":
    serve("gemini_ref", g.__version__, FEATURES, handle)
