"""The answer to a request that has no script: whatever kind of answer it asks for."""

import json
import math
from dataclasses import dataclass

from .answers import Answer, grounded
from .call import Call, Json, function_declarations
from .samples import sample
from .server import Refusal, Response
from .tokens import count_tokens

STOCK_TEXT = "This is a scripted answer from the gemini_ref simulator."
_STOCK_THOUGHT = "This is a scripted thought."
_PAGE = "https://example.com/scripted"
_THINKING_TOKENS = 12


@dataclass
class StockAnswer:
    """A function call, JSON that fits the schema, or text, as the request asks."""

    starts_tool_loops: bool = True  # If not, it calls a function only when the mode is ANY.

    def respond(self, call: Call) -> Response:
        """Return the stock answer to `call`."""
        answer = _function_call(call, self.starts_tool_loops) or _text(call)
        thinking = call.config.get("thinkingConfig", {})
        # Thinking counts towards the output budget, and the answer comes first.
        answer.max_tokens = call.config.get("maxOutputTokens", answer.max_tokens)
        room = answer.max_tokens - count_tokens(answer.parts)
        if room >= _THINKING_TOKENS and thinking.get("thinkingBudget") != 0:
            if thinking.get("includeThoughts"):
                answer.parts.insert(0, {"text": _STOCK_THOUGHT, "thought": True})
            else:
                answer.hidden_thoughts = _THINKING_TOKENS
        return answer.respond(call)


def _function_call(call: Call, starts_tool_loops: bool) -> Answer | None:
    """Call a function, unless one has just been answered. So a tool loop has one round."""
    setup = call.cached_body or call.body
    config = setup.get("toolConfig", {}).get("functionCallingConfig", {})
    functions = function_declarations(setup)
    if allowed := config.get("allowedFunctionNames"):
        functions = [function for function in functions if function["name"] in allowed]
    if not functions or config.get("mode") == "NONE":
        return None
    if config.get("mode") != "ANY" and (_follows_results(call) or not starts_tool_loops):
        return None

    named = [function for function in functions if function["name"] in call.prompt]
    function = max(named, key=lambda each: len(each["name"]), default=functions[0])
    schema = function.get("parametersJsonSchema") or function.get("parameters") or {}
    try:
        args = sample({"type": "object", **schema})
    except Refusal:
        if config.get("mode") == "ANY":
            raise
        return None  # The request is good, and a model is free not to call.
    wanted = {"name": function["name"], "args": args, "id": f"stock-call-{call.number}"}
    return Answer([{"functionCall": wanted}])


def _follows_results(call: Call) -> bool:
    """Whether function responses have come since the model last spoke."""
    for turn in reversed(call.body["contents"]):
        if any("functionResponse" in part for part in turn["parts"]):
            return True
        if turn.get("role") == "model":
            break
    return False


def _text(call: Call) -> Answer:
    config = call.config
    schema = config.get("responseJsonSchema", config.get("responseSchema"))
    if schema is None:
        schema = call.text_format.get("schema", {})
    if call.wants_json:
        text = json.dumps(sample(schema))
    elif config.get("responseMimeType") == "text/x.enum":
        text = str(sample(schema))
    else:
        text = STOCK_TEXT

    budget = config.get("maxOutputTokens", math.inf)
    if count_tokens(text) > budget:
        return Answer([{"text": text[: budget * 4]}], "MAX_TOKENS")
    answer = Answer([{"text": text}])
    for tool in (call.cached_body or call.body).get("tools", []):
        if "googleSearch" in tool and not answer.candidate:
            answer.candidate = grounded(text, {text: _PAGE})
        if "fileSearch" in tool:
            answer.candidate = _from_a_store(text, tool["fileSearch"]["fileSearchStoreNames"][0])
    return answer


def _from_a_store(text: str, store: str) -> Json:
    passage = {"title": "scripted.txt", "text": "A scripted passage.", "fileSearchStore": store}
    supports = grounded(text, {text: _PAGE})["groundingMetadata"]["groundingSupports"]
    chunks = [{"retrievedContext": passage}]
    return {"groundingMetadata": {"groundingChunks": chunks, "groundingSupports": supports}}
