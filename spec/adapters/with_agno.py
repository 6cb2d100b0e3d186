"""The adapter for agno 2, through its `Agent`.

It shows its users no finish reason. It downloads some addresses itself, so `file_uri` is left out.
"""

import base64
import inspect
import json
import os
from importlib.metadata import version

from adapter_loop import genai_arguments, media_report, models, pick, serve, tool_for, tries, turns

os.environ["AGNO_TELEMETRY"] = "false"

import pydantic
from agno import media
from agno.agent import Agent, RunOutput
from agno.db.in_memory import InMemoryDb
from agno.models.google import Gemini
from agno.models.message import Message
from agno.tools.function import Function, ToolResult

FEATURES = """developer vertex generate stream chat history media tool_history url_context system
    headers typed_answer json_output functions bare_functions strict_functions must_call
    forbid_calls hosted_tools tool_result tool_media tool_error typed_tool streamed keep_going
    twice unary timeout leave_after report.thoughts report.usage report.usage.cached
    report.usage.reasoning report.usage.total report.call_ids report.sources report.media
    report.urls untyped_media"""
# The model's setting for each option. An older release lacks some of them, and so those features.
SAME = """max_output_tokens stop_sequences temperature top_p top_k seed presence_penalty
    frequency_penalty thinking_level thinking_budget include_thoughts safety_settings cached_content
    response_modalities"""
SETTINGS = {**{name: name for name in SAME.split()}, "retries": "max_retries"}
HOSTED = {
    "googleSearch": {"search": True},
    "urlContext": {"url_context": True},
    "fileSearch": {"file_search_store_names": ["fileSearchStores/test"]},
    "codeExecution": {"generation_config": {"tools": [{"code_execution": {}}]}},
}
KINDS = {"image": ("images", media.Image), "audio": ("audio", media.Audio)}
KINDS["video"] = ("videos", media.Video)
LAST = "yield_run_output" if "yield_run_output" in str(inspect.signature(Agent.run)) else None
Stop, Trip = models(pydantic.BaseModel)


def to_file(data, mime_type):
    """Return the name of a message's field for such a file, and the file."""
    field, kind = KINDS.get((mime_type or "").partition("/")[0], ("files", media.File))
    return field, kind(mime_type=mime_type, content=data)


def tool_result(data, mime_type):
    field, file = to_file(data, mime_type)
    return ToolResult(content="Here it is.", **{field: [file]})


def make_agent(call, options):
    settings = pick(options, **SETTINGS)
    for name in options.get("hosted_tools", []):
        settings.update(HOSTED[name])
    client = genai_arguments(call)
    settings.update(pick(client, "api_key", "vertexai", "location", project_id="project"))
    unrun = {"external_execution": True, "skip_entrypoint_processing": True}
    strict = pick(options, strict="strict_functions")
    tools = [Function(**each, **unrun, **strict) for each in options.get("functions", [])]
    if function := tool_for(options, media=tool_result, stop=Stop):
        tools.append(function)
    if options.get("json_output"):
        settings["generation_config"] = {"response_mime_type": "application/json"}
    choice = "any" if options.get("must_call") else "none" if options.get("forbid_calls") else None
    return Agent(
        model=Gemini(id=call["model"], client_params=client, **settings),
        system_message=options.get("system"),
        tools=tools,
        tool_choice=choice,
        output_schema=Trip if options.get("typed_answer") else None,
        db=InMemoryDb() if call["op"] == "chat" else None,
        add_history_to_context=call["op"] == "chat",
        telemetry=False,
    )


def to_messages(content):
    texts, fields, results = [], {}, []
    for part in content["parts"]:
        if "text" in part:
            texts.append(part["text"])
        elif call := part.get("functionCall"):
            function = {"name": call["name"], "arguments": json.dumps(call["args"])}
            entry = {"id": call["id"], "type": "function", "function": function}
            fields.setdefault("tool_calls", []).append(entry)
        elif result := part.get("functionResponse"):
            names = pick(result, tool_call_id="id", tool_name="name")
            results.append(Message(role="tool", content=result["response"]["output"], **names))
        else:
            inline = part["inlineData"]
            field, file = to_file(base64.b64decode(inline["data"]), inline.get("mimeType"))
            fields.setdefault(field, []).append(file)
    role = "assistant" if content["role"] == "model" else "user"
    return results or [Message(role=role, content="\n".join(texts) or None, **fields)]


def follow(events, report, leave_after):
    """Report a stream's text. Return the run's output, or None if the caller left."""
    for event in events:
        if isinstance(event, RunOutput):
            return event
        if event.event == "RunError":
            raise RuntimeError(event.content)
        if event.event == "RunContent" and isinstance(event.content, str):
            report["text"] += event.content
        if leave_after and report["text"]:
            return None
    return None


def run(agent, message, streamed, report, leave_after=None):
    report["text"] = ""
    if streamed:
        events = agent.run(message, stream=True, **{LAST or "yield_run_response": True})
        output = follow(events, report, leave_after)
    else:
        output = agent.run(message)
    if output is None:
        return
    if output.status == "ERROR":
        raise RuntimeError(output.content)
    if isinstance(output.content, Trip):
        report["parsed"] = output.content.model_dump()
    elif not streamed:  # A run that waits for a function's result has a notice as its content.
        report["text"] = (output.messages[-1] if output.is_paused else output).content or ""
    read(output, report)


def read(output, report):
    calls = [each for each in output.tools or [] if each.external_execution_required]
    report["calls"] = [{"name": each.tool_name, "args": each.tool_args or {}} for each in calls]
    report["call_ids"] = [each.tool_call_id for each in calls]
    report["thoughts"] = output.reasoning_content or ""
    report["sources"] = [
        each.url or each.title for each in getattr(output.citations, "urls", None) or []
    ]
    fetched = (getattr(output.citations, "raw", None) or {}).get("url_context_metadata") or {}
    report["urls"] = [each["retrieved_url"] for each in fetched.get("url_metadata") or []]
    report["queries"] = getattr(output.citations, "search_queries", None)
    report["media"] = [media_report(each.content, each.mime_type) for each in output.images or []]
    if metrics := output.metrics:
        report["usage"] = {
            "input": metrics.input_tokens,
            "cached": metrics.cache_read_tokens,
            "generated": metrics.output_tokens,
            "reasoning": metrics.reasoning_tokens,
            "total": metrics.total_tokens,
        }


def handle(call, report):
    options = call["options"]
    agent = make_agent(call, options)
    if call["op"] == "chat":
        for message, guard in turns(call):
            with guard:
                run(agent, message, options.get("streamed"), report)
        return
    messages = [message for content in call["contents"] for message in to_messages(content)]
    for _ in tries(options, report):
        run(agent, messages, call["op"] == "stream", report, options.get("leave_after"))


if __name__ == "__main__":
    features = [ours for name, ours in SETTINGS.items() if name in Gemini.__dataclass_fields__]
    if "file_search_store_names" in Gemini.__dataclass_fields__:
        features.append("file_search")
    serve("agno", version("agno"), " ".join([FEATURES, *features]), handle)
