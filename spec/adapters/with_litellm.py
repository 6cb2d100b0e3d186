"""The adapter for litellm, from release 1.70 on.

Vertex is left out, since litellm takes a service account there, not a token.
"""

import functools
import os
from importlib.metadata import distribution, version

import openai_shape as shape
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
    max_retries leave_after json_output presence_penalty frequency_penalty system_messages twice
    reload bare_functions part_order report.thoughts report.usage report.usage.cached
    report.usage.reasoning report.usage.total report.error.code report.call_ids report.sources
    report.citations report.urls report.media report.response_id report.ended_on_call"""
_, Trip = models(pydantic.BaseModel)


def configure(call, options):
    request = pick(
        options,
        *("temperature", "top_p", "top_k", "safety_settings", "cached_content", "service_tier"),
        *("presence_penalty", "frequency_penalty", "timeout"),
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
    return {**request, **shape.tools_and_format(options, Trip)}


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
        shape.read_images(getattr(choice, "delta", None) or choice.message, report)


def complete(request, report, leave_after, messages, streamed):
    """Make one request, and return the answer's message, or None if there is none."""
    report.update(text="", thoughts="", finish=None, sources=[], citations=[], urls=[], media=[])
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
    choice = response.choices[0]
    message = choice.message
    if not streamed:
        report["text"] = message.content or ""
    report["thoughts"] = getattr(message, "reasoning_content", None) or ""
    shape.read_finish(choice.finish_reason, report)
    report["response_id"] = response.id
    shape.read_calls(message.tool_calls or [], report)
    shape.read_usage(response.usage, report)
    return message


def handle(call, report):
    request = configure(call, call["options"])
    leave_after = call["options"].get("leave_after")
    shape.converse(call, report, functools.partial(complete, request, report, leave_after))


if __name__ == "__main__":
    serve("litellm", version("litellm"), FEATURES, handle)
