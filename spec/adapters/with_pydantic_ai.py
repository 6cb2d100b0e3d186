"""The adapter for pydantic-ai, from release 1.0 on, through its `Agent`."""

import asyncio
import base64
import inspect
import os

from adapter_loop import media_report, models, pick, serve, tool_for

os.environ.update(PYDANTIC_AI_NO_VERSION_CHECK="1", PYDANTIC_AI_NO_BANNER="1")

import pydantic
import pydantic_ai as ai
from google import genai
from google.oauth2.credentials import Credentials
from pydantic_ai import messages, toolsets
from pydantic_ai.models.google import GoogleModel, GoogleModelSettings
from pydantic_ai.providers.google import GoogleProvider

FEATURES = """developer vertex generate stream chat history media tool_history foreign_history
    url_context system max_output_tokens stop_sequences temperature top_p seed thinking_budget
    include_thoughts safety_settings labels headers response_schema typed_answer functions
    hosted_tools tool_result tool_media tool_error typed_tool streamed unary timeout leave_after
    presence_penalty frequency_penalty system_messages reload part_order report.thoughts
    report.usage report.usage.cached report.usage.reasoning report.raw_finish report.error.code
    report.error.details report.call_ids report.parsed report.sources report.urls report.code
    report.code_output report.media report.response_id report.model_version"""
# The setting for each option. An older release lacks some of them, and so those features.
SETTINGS = {
    **{name: name for name in ("stop_sequences", "temperature", "top_p", "top_k", "seed")},
    **{name: name for name in ("service_tier", "timeout", "max_retries")},
    **{name: name for name in ("presence_penalty", "frequency_penalty")},
    "max_tokens": "max_output_tokens",
    "extra_headers": "headers",
    "thinking": "thinking_level",
    "google_safety_settings": "safety_settings",
    "google_cached_content": "cached_content",
    "google_labels": "labels",
}
FINISHES = {"stop": "stop", "tool_call": "stop", "length": "length", "content_filter": "refusal"}
MAJOR = int(ai.__version__.partition(".")[0])
Stop, Trip = models(pydantic.BaseModel)


class Node(pydantic.BaseModel):
    label: str
    children: list["Node"] = []


class Tree(pydantic.BaseModel):
    root: Node


def answer_type(schema):
    """`StructuredDict` takes no schema that refers to itself, so that one is written as a class."""
    if schema.get("properties") == Tree.model_json_schema()["properties"]:
        return Tree
    return ai.StructuredDict(schema)


def connect(call):
    place, token = pick(call, "project", "location"), Credentials(call["credential"])
    if "base_url" not in inspect.signature(GoogleProvider).parameters:
        access = {"api_key": call["credential"]}
        if call["backend"] == "vertex":
            access = {"vertexai": True, "credentials": token, **place}
        client = genai.Client(http_options={"base_url": call["origin"]}, **access)
        return GoogleProvider(client=client)
    if call["backend"] == "developer":
        return GoogleProvider(api_key=call["credential"], base_url=call["origin"])
    if MAJOR < 2:
        return GoogleProvider(credentials=token, base_url=call["origin"], **place)
    from pydantic_ai.providers.google_cloud import GoogleCloudProvider

    return GoogleCloudProvider(credentials=token, base_url=call["origin"], **place)


def hosted_tools(names):
    """Return the arguments of `Agent` that enable those tools."""
    makers = {
        "googleSearch": ai.WebSearchTool,
        "codeExecution": ai.CodeExecutionTool,
        "urlContext": getattr(ai, "WebFetchTool", None) or ai.UrlContextTool,
        "fileSearch": lambda: ai.FileSearchTool(file_store_ids=["fileSearchStores/test"]),
    }
    tools = [makers[name]() for name in names]
    if MAJOR < 2:
        return {"builtin_tools": tools}
    from pydantic_ai.capabilities import NativeTool

    return {"capabilities": [NativeTool(tool) for tool in tools]}


def make_file(data, mime_type):
    return messages.BinaryContent(data, media_type=mime_type)


def make_agent(call, options):
    settings = pick(options, **SETTINGS)
    if thinking := pick(options, "thinking_budget", "include_thoughts"):
        # This setting replaces `thinking`, so a level has to go in it too.
        settings["google_thinking_config"] = {**thinking, **pick(options, "thinking_level")}
    declared = [
        ai.ToolDefinition(**pick(each, "name", "description", parameters_json_schema="parameters"))
        for each in options.get("functions", [])
    ]
    output = [str, ai.DeferredToolRequests] if declared else str
    if "response_schema" in options:
        output = ai.NativeOutput(answer_type(options["response_schema"]))
    if options.get("typed_answer"):
        output = ai.NativeOutput(Trip)
    tool = tool_for(options, media=make_file, error=ai.ModelRetry, stop=Stop)
    return ai.Agent(
        GoogleModel(call["model"], provider=connect(call)),
        instructions=options.get("system") or options.get("system_messages"),
        model_settings=settings,
        output_type=output,
        tools=[tool] if tool else [],
        toolsets=[toolsets.ExternalToolset(declared)] if declared else [],
        **hosted_tools(options.get("hosted_tools", [])),
    )


def to_message(content):
    """Return one of Google's turns as a message of pydantic-ai."""
    said, prompt = [], []
    for part in content["parts"]:
        if call := part.get("functionCall"):
            said.append(messages.ToolCallPart(call["name"], call["args"], call["id"]))
        elif result := part.get("functionResponse"):
            output = result["response"]["output"]
            said.append(messages.ToolReturnPart(result["name"], output, result["id"]))
        elif file := part.get("inlineData"):
            prompt.append(make_file(base64.b64decode(file["data"]), file["mimeType"]))
        elif content["role"] == "model":
            said.append(messages.TextPart(part["text"]))
        else:
            prompt.append(part["text"])
    if content["role"] == "model":
        return messages.ModelResponse(said)
    return messages.ModelRequest(said or [messages.UserPromptPart(prompt)])


async def stream(agent, prompt, history, report, leave_after):
    """Stream one run, and return its result, or None if the caller left."""
    report["text"] = ""
    async with agent.iter(prompt, message_history=history) as run:
        async for node in run:
            if not agent.is_model_request_node(node):
                continue
            async with node.stream(run.ctx) as events:
                async for event in events:
                    starts = isinstance(event, messages.PartStartEvent)
                    if starts and isinstance(event.part, messages.TextPart):
                        report["text"] += event.part.content
                    elif isinstance(getattr(event, "delta", None), messages.TextPartDelta):
                        report["text"] += event.delta.content_delta
                    if leave_after and report["text"]:
                        return None
    return run.result


def read_hosted(part, report):
    """Add a call of one of Google's own tools, or its result."""
    if part.part_kind.endswith("call"):
        if part.tool_name == "code_execution":
            report["code"].append(part.args_as_dict().get("code"))
    elif part.tool_name == "code_execution":
        report["code_output"].append(part.content.get("output") or "")
    elif isinstance(part.content, list) and part.tool_name in ("web_fetch", "url_context"):
        report["urls"] += [each.get("retrieved_url") for each in part.content]
    elif isinstance(part.content, list):
        report["sources"] += [each.get("uri") or each.get("title") for each in part.content]


def read(result, report):
    response = [message for message in result.all_messages() if message.kind == "response"][-1]
    report.update(call_ids=[], sources=[], urls=[], code=[], code_output=[], media=[])
    for part in response.parts:
        if part.part_kind == "thinking":
            report["thoughts"] += part.content
        elif part.part_kind == "tool-call":
            report["calls"].append({"name": part.tool_name, "args": part.args_as_dict()})
            report["call_ids"].append(part.tool_call_id)
        elif part.part_kind == "file":
            report["media"].append(media_report(part.content.data, part.content.media_type))
        elif part.part_kind.endswith(("-tool-call", "-tool-return")):
            read_hosted(part, report)
    if isinstance(result.output, (dict, pydantic.BaseModel)):
        report["parsed"] = pydantic.TypeAdapter(object).dump_python(result.output)
    reason = getattr(response, "finish_reason", None)
    report["finish"] = reason and FINISHES.get(reason, "other")
    report["raw_finish"] = (response.provider_details or {}).get("finish_reason")
    report["response_id"] = response.provider_response_id
    report["model_version"] = response.model_name
    usage = result.usage() if MAJOR < 2 else result.usage
    report["usage"] = {
        "input": usage.input_tokens,
        "cached": usage.cache_read_tokens,
        "generated": usage.output_tokens,
        "reasoning": usage.details.get("thoughts_tokens"),
    }


async def converse(call, report):
    options = call["options"]
    agent = make_agent(call, options)
    history = [to_message(content) for content in call.get("contents", [])]
    prompts = call.get("messages", [None])
    if history and history[-1].parts[0].part_kind == "user-prompt":
        prompts = [history.pop().parts[0].content]
    for prompt in prompts:
        if call["op"] == "stream" or options.get("streamed"):
            result = await stream(agent, prompt, history, report, options.get("leave_after"))
            if result is None:
                return
        else:
            result = await agent.run(prompt, message_history=history)
            if isinstance(result.output, str):
                report["text"] = result.output
            else:
                report["text"] = getattr(getattr(result, "response", None), "text", None) or ""
        history = result.all_messages()
        if options.get("reload"):
            history = messages.ModelMessagesTypeAdapter.validate_json(result.all_messages_json())
    read(result, report)


if __name__ == "__main__":
    features = [
        ours for name, ours in SETTINGS.items() if name in GoogleModelSettings.__annotations__
    ]
    if hasattr(ai, "FileSearchTool"):
        features.append("file_search")
    # One loop for all calls, as in an application: closing it would close the client's sockets.
    loop = asyncio.new_event_loop()
    serve(
        "pydantic-ai",
        ai.__version__,
        " ".join([FEATURES, *features]),
        lambda *args: loop.run_until_complete(converse(*args)),
    )
