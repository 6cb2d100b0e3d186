"""The adapter for llm-gemini, through the Python API of llm, whose plugin it is."""

import base64
import os
import tempfile
from importlib.metadata import version

import httpx
import llm
import pydantic
from adapter_loop import Unsupported, models, pick, serve, tool_for, tries, turns

FEATURES = """developer generate stream chat history media tool_history url_context system
    max_output_tokens temperature top_p top_k thinking_level thinking_budget include_thoughts
    response_schema typed_answer functions hosted_tools tool_result tool_media tool_error
    typed_tool streamed keep_going timeout leave_after json_output media_resolution twice
    bare_functions part_order report.thoughts report.usage report.usage.cached
    report.usage.reasoning report.raw_finish report.call_ids report.model_version"""
OPTIONS = ("max_output_tokens", "temperature", "top_p", "top_k", "timeout")
MODEL_OPTIONS = ("thinking_level", "thinking_budget")
FINISHES = {"STOP": "stop", "MAX_TOKENS": "length", "SAFETY": "refusal", "CONTINUATION": "pause"}
HOSTED = {
    "googleSearch": "GoogleSearch",
    "codeExecution": "CodeExecution",
    "urlContext": "URLContext",
}
GOOGLE = "https://generativelanguage.googleapis.com"
Stop, Trip = models(pydantic.BaseModel)
STREAM = httpx.stream


def aim_at(origin):
    """The plugin has no setting for its base URL, so replace that where it calls httpx."""

    def stream(method, url, **arguments):
        return STREAM(method, url.replace(GOOGLE, origin), **arguments)

    httpx.stream = stream


def find_model(name):
    try:
        return llm.get_model(name)
    except llm.UnknownModelError:
        raise Unsupported(f"its list of models lacks {name}") from None


def tool_output(data, mime_type):
    return llm.ToolOutput(attachments=[llm.Attachment(type=mime_type, content=data)])


def tools_for(model, options):
    tools = [
        llm.Tool(**pick(each, "name", "description", input_schema="parameters"))
        for each in options.get("functions", [])
    ]
    if function := tool_for(options, media=tool_output, stop=Stop):
        tools.append(function)
    for name in options.get("hosted_tools", []):
        offered = {tool.__name__: tool for tool in model.supported_server_side_tools}
        if HOSTED[name] not in offered:
            raise Unsupported(f"it has no {name} for this model")
        tools.append(offered[HOSTED[name]]())
    return tools


def configure(model, call, options):
    settings = pick(options, *OPTIONS, *MODEL_OPTIONS, json_object="json_output")
    if "media_resolution" in options:
        settings["media_resolution"] = options["media_resolution"].lower()
    if lacking := settings.keys() - model.Options.model_fields.keys():
        raise Unsupported(f"it has no {min(lacking)} for this model")
    request = {"key": call["credential"], "options": settings}
    request.update(pick(options, "system", schema="response_schema"))
    if options.get("typed_answer"):
        request["schema"] = Trip
    if tools := tools_for(model, options):
        request["tools"] = tools
    return request


def to_part(part):
    if file := part.get("inlineData"):
        return llm.Attachment(type=file["mimeType"], content=base64.b64decode(file["data"]))
    if call := part.get("functionCall"):
        return llm.parts.ToolCallPart(call["name"], call["args"], call["id"])
    if result := part.get("functionResponse"):
        return llm.parts.ToolResultPart(result["name"], result["response"]["output"], result["id"])
    return part["text"]


def to_message(content):
    make = llm.assistant if content["role"] == "model" else llm.user
    return make(*map(to_part, content["parts"]))


def read(response, report, leave_after=None):
    report.update(text="", thoughts="")
    for piece in response:
        report["text"] += piece
        if leave_after and report["text"]:
            return
    for message in response.messages():
        thoughts = [part for part in message.parts if isinstance(part, llm.parts.ReasoningPart)]
        report["thoughts"] += "".join(part.text for part in thoughts)
    calls = response.tool_calls()
    report["calls"] = [{"name": each.name, "args": each.arguments} for each in calls]
    report["call_ids"] = [each.tool_call_id for each in calls]
    report["model_version"] = response.resolved_model
    usage = response.usage()
    details = pick(
        usage.details or {}, cached="cachedContentTokenCount", reasoning="thoughtsTokenCount"
    )
    report["usage"] = {"input": usage.input, "generated": usage.output, **details}
    # llm has no finish reason of its own. Its users find Google's in `response.json()`.
    reason = (response.json().get("candidates") or [{}])[0].get("finishReason")
    report.update(raw_finish=reason, finish=reason and FINISHES.get(reason, "other"))
    if response.json().get("promptFeedback", {}).get("blockReason"):
        report["finish"] = "refusal"


def handle(call, report):
    options = call["options"]
    aim_at(call["origin"])
    model = find_model(call["model"])
    request = configure(model, call, options)
    request["stream"] = call["op"] == "stream" or options.get("streamed", False)
    if call["op"] != "chat":
        messages = [to_message(content) for content in call["contents"]]
        for _ in tries(options, report):
            read(model.prompt(messages=messages, **request), report, options.get("leave_after"))
        return
    conversation = model.conversation()
    for message, guard in turns(call):
        with guard:
            for response in conversation.chain(message, **request).responses():
                read(response, report)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        os.environ["LLM_USER_PATH"] = empty  # Or llm reads the user's own keys and aliases.
        serve("llm-gemini", version("llm-gemini"), FEATURES, handle)
