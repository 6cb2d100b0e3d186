# From gemini_ref (gemini_ref/wire.py). Copyright (c) 2026 the gemini_ref authors.
# SPDX-License-Identifier: MIT
"""Builds the body of a Gemini `generateContent` request from contents and options.

To vendor it, copy this file. It needs only the standard library.

>>> body = encode_request("Why is the sky blue?", system="Be brief.", max_output_tokens=100)
>>> body["contents"]
[{'role': 'user', 'parts': [{'text': 'Why is the sky blue?'}]}]
>>> body["generationConfig"]
{'maxOutputTokens': 100}

A message is one turn of a conversation, with a role and a list of parts. A part is some text, some
media, a function call or its result. Both are plain dicts in Google's shape, and go out as written.

A native field is one that Google defines. It may be spelled in camelCase or snake_case, so every
check and merge here recognises both. Arguments are never changed, but the body shares what they
hold rather than copy it. Ids such as WIRE-1 are rules in gemini_ref's spec/requests.md.
"""

import functools
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Json = dict[str, Any]
Converter = Callable[[Any], Json]

# Objects whose keys are native fields, so that two sources can each set some of them.
_MERGED = {"generationConfig", "thinkingConfig", "toolConfig", "functionCallingConfig"}
_TIERS = ("standard", "flex", "priority")
_INT32_MAX = 2**31 - 1
_EXAMPLE = "{'role': 'user', 'parts': ['Hello']}"
_DICT = (dict, Mapping)  # A dict is a Mapping, but naming it first makes the test far quicker.
_LIST = (list, tuple)


class WireError(ValueError):
    """The contents or options cannot make a valid request. `option` is the one to mend, or None."""

    def __init__(self, problem: str, option: str | None = None) -> None:
        super().__init__(problem)
        self.option = option


def encode_request(contents: object, *, convert: Converter | None = None, **options: Any) -> Json:
    """Return the request body, ready for `json.dumps`. Raises `WireError` if there can be none.

    `contents` is as for `encode_contents`, and the options are those of `encode_options`.
    """
    messages = encode_contents(contents, convert)
    return {"contents": messages, **encode_options(convert=convert, **options)}


def encode_contents(contents: object, convert: Converter | None = None) -> list[Json]:
    """Return `contents` as a list of messages (WIRE-1).

    `contents` is a string, a part, a list of those (one user turn), or one or more messages.
    `convert` turns anything else, such as a path, into a part.
    """
    items = _as_list(contents)
    if not any(map(_is_message, items)):
        items = [{"role": "user", "parts": items}]
    messages = [_message(item, convert) for item in items]
    if all(part == {"text": ""} for part in messages[-1]["parts"]):  # WIRE-4
        raise WireError("the last message is empty; give some text or a part")
    # REQ-10: Google refuses a message with no parts, which is what a blocked answer leaves.
    return [message for message in messages if message["parts"]]


def encode_options(
    *,
    system: object = None,
    max_output_tokens: int | None = None,
    stop_sequences: str | Sequence[str] | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    top_k: int | None = None,
    seed: int | None = None,
    thinking_config: Mapping[str, Any] | None = None,
    response_schema: Mapping[str, Any] | None = None,
    tools: Sequence[Mapping[str, Any]] | None = None,
    tool_config: Mapping[str, Any] | None = None,
    safety_settings: Sequence[Mapping[str, Any]] | Mapping[str, str] | None = None,
    cached_content: str | None = None,
    labels: Mapping[str, str] | None = None,
    service_tier: str | None = None,
    continuation_token: str | None = None,
    generation_config: Mapping[str, Any] | None = None,
    extra_body: Mapping[str, Any] | None = None,
    convert: Converter | None = None,
) -> Json:
    """Return all of a request body but its contents (WIRE-5). An option of None is left out.

    `response_schema` is a JSON Schema. `generation_config` and `extra_body` hold native fields,
    which are merged into `generationConfig` and the body.
    """
    config = _without_none(  # REQ-3
        maxOutputTokens=_number("max_output_tokens", max_output_tokens, 1, _INT32_MAX, whole=True),
        stopSequences=_stop_sequences(stop_sequences),
        temperature=_number("temperature", temperature, 0, 2),
        topP=_number("top_p", top_p, 0, 1),
        topK=_number("top_k", top_k, 0, _INT32_MAX, whole=True),
        seed=_number("seed", seed, -_INT32_MAX - 1, _INT32_MAX, whole=True),
        thinkingConfig=_object("thinking_config", thinking_config),
    )
    if response_schema is not None:
        config["responseMimeType"] = "application/json"  # REQ-6
        config["responseJsonSchema"] = _object("response_schema", response_schema)  # REQ-7
    body = _without_none(
        systemInstruction=_system(system, convert),
        tools=_tools(tools),
        toolConfig=_object("tool_config", tool_config),
        safetySettings=_safety_settings(safety_settings),
        cachedContent=_text("cached_content", cached_content),
        labels=_labels(labels),
        serviceTier=_tier(service_tier),
        continuationToken=_text("continuation_token", continuation_token),
        generationConfig=config or None,
    )
    if native := _object("generation_config", generation_config):
        body = merge(body, {"generationConfig": native}, "generation_config")
    if native := _object("extra_body", extra_body):
        body = merge(body, native, "extra_body")
    _check_whole(body)
    return body


def field(fields: object, name: str) -> Any:
    """Return the native field `name`, given in camelCase, under either spelling (REQ-11).

    Returns None if it is not there, or if `fields` is not a dict.
    """
    if not isinstance(fields, dict):
        return None
    value = fields.get(name)
    return fields.get(_snake(name)) if value is None else value


def merge(base: Mapping[str, Any], extra: Mapping[str, Any], option: str | None = None) -> Json:
    """Return `base` with the native fields of `extra`, which came as `option`, added (WIRE-7).

    A field that is None in `extra` is passed over. One that has two values is a `WireError`.
    """
    merged = dict(base)
    spellings = {_camel(key): key for key in merged if isinstance(key, str)}
    for key, value in extra.items():
        if not isinstance(key, str):
            raise WireError(f"field names must be strings, not {key!r}", option)
        if value is None:
            continue
        name = _camel(key)
        key = spellings.setdefault(name, key)  # A field keeps the spelling that it had first.
        old = merged.get(key)
        if name in _MERGED:
            if not isinstance(value, _DICT) or not isinstance(old, (Mapping, type(None))):
                raise WireError(f"{key} must be a dict", option)
            value = merge(old or {}, value, option)
        elif name == "labels" and isinstance(old, _DICT) and isinstance(value, _DICT):
            if any(old.get(label, text) != text for label, text in value.items()):
                raise WireError("a label is given twice with different values; keep one", option)
            value = {**old, **value}
        elif old is not None and old != value:  # REQ-14
            raise WireError(f"{name} is given twice with different values; keep one", option)
        merged[key] = value
    return merged


def _is_message(item: object) -> bool:
    return isinstance(item, _DICT) and ("parts" in item or "role" in item)


def _message(message: Any, convert: Converter | None) -> Json:
    """Return a message with its role checked and its parts in Google's shape (WIRE-2, WIRE-3)."""
    items = message.get("parts") if isinstance(message, _DICT) else None
    if not isinstance(items, _LIST):
        if _is_message(message):
            raise WireError(f"a message needs a list of parts: {_EXAMPLE}")
        raise WireError(f"contents mixes messages with parts; write each turn as {_EXAMPLE}")
    role = message.get("role")
    parts: list[Json] = []
    has_changed = type(message) is not dict or type(items) is not list
    for item in items:
        if part := _part(item, convert):  # An empty dict says nothing, and is left out.
            parts.append(part)
        if part is not item or not part:
            has_changed = True
    if role in ("user", "model", None):  # REQ-1
        return {**message, "parts": parts} if has_changed else message
    if role == "assistant":
        return {**message, "role": "model", "parts": parts}
    if role == "system":  # REQ-2
        raise WireError("there is no system role; give the instruction as an option", "system")
    raise WireError(f"unknown role {role!r}; use 'user' (also for tool results) or 'model'")


def _part(item: object, convert: Converter | None) -> Json:
    if isinstance(item, _DICT):
        if "uri" in item and (kind := field(dict(item), "mimeType")):  # WIRE-3: an uploaded file.
            return {"fileData": {"fileUri": item["uri"], "mimeType": kind}}
        text = item.get("text")
        if text is not None and not isinstance(text, str):
            raise WireError(f"a part's text must be a string, not {type(text).__name__}")
        return item if isinstance(item, dict) else dict(item)
    if isinstance(item, str):
        return {"text": item}
    if convert is None:
        raise WireError(f"a part is a string or a dict, not {type(item).__name__}")
    return convert(item)


def _system(system: Any, convert: Converter | None) -> Json | None:
    """Return the `systemInstruction` (REQ-2), or None if it would have no parts."""
    if system is None or system == "":
        return None
    instruction = _message(system if _is_message(system) else {"parts": _as_list(system)}, convert)
    return instruction if instruction["parts"] else None


def _tools(tools: object) -> list[Json] | None:
    """Gather bare function declarations into one first entry. Others pass as they are (WIRE-6)."""
    entries = _objects("tools", tools)
    native = [entry for entry in entries if "name" not in entry]
    if declarations := [entry for entry in entries if "name" in entry]:
        return [{"functionDeclarations": declarations}, *native]  # REQ-5
    return native or None


def _check_whole(body: Json) -> None:
    """Check what native fields can get wrong, once they are merged in (WIRE-8)."""
    if "contents" in body:  # WIRE-7
        raise WireError("extra_body cannot hold contents; give them as the prompt", "extra_body")
    for tool in _objects("tools", body.get("tools")):
        _objects("tools", field(tool, "functionDeclarations"), "functionDeclarations")
    config = field(body, "generationConfig")
    for fields, one, other in (
        (config, "responseJsonSchema", "responseSchema"),
        (field(config, "thinkingConfig"), "thinkingLevel", "thinkingBudget"),
    ):
        if field(fields, one) is not None and field(fields, other) is not None:
            raise WireError(f"{one} and {other} exclude each other; give only one")


def _safety_settings(settings: object) -> list[Json] | None:
    if isinstance(settings, _DICT):
        settings = [{"category": key, "threshold": value} for key, value in settings.items()]
    return _objects("safety_settings", settings) or None


def _stop_sequences(stops: object) -> list[str] | None:
    items = [] if stops is None else list(_as_list(stops))
    if not all(isinstance(item, str) and item for item in items):
        raise WireError("stop_sequences must be a list of strings, none empty", "stop_sequences")
    return items or None


def _labels(given: object) -> Json | None:
    labels = _object("labels", given) or {}
    if not all(isinstance(text, str) for text in (*labels.keys(), *labels.values())):
        raise WireError("labels must be a dict that maps strings to strings", "labels")
    return labels or None


def _tier(tier: object) -> str | None:
    """Return a service tier as requests spell it (REQ-9). Responses have other spellings too."""
    if tier is None:
        return None
    name = str(tier).lower().removeprefix("service_tier_")
    if name not in _TIERS:
        raise WireError(f"service_tier must be one of {_TIERS}, not {tier!r}", "service_tier")
    return name


def _number(option: str, value: Any, least: int, greatest: int, *, whole: bool = False) -> Any:
    """Return a number as Python's own. The kinds in `numbers` take in numpy's too."""
    if value is None:
        return None
    is_number = isinstance(value, numbers.Integral if whole else numbers.Real)
    if not is_number or isinstance(value, bool) or not least <= value <= greatest:
        expected = f"a {'whole ' if whole else ''}number from {least:,} to {greatest:,}"
        raise WireError(f"{option} must be {expected}, not {value!r}", option)
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _text(option: str, value: object) -> str | None:
    if value is None or (isinstance(value, str) and value):
        return value
    raise WireError(f"{option} must be a string that is not empty", option)


def _object(option: str, value: object) -> Json | None:
    """Return a mapping as a dict, which is the only kind that `json.dumps` takes."""
    if value is not None and not isinstance(value, _DICT):
        raise WireError(f"{option} must be a dict, not {type(value).__name__}", option)
    return None if value is None else dict(value)


def _objects(option: str, value: object, name: str | None = None) -> list[Json]:
    if value is None:
        return []
    if not isinstance(value, _LIST) or not all(isinstance(item, _DICT) for item in value):
        raise WireError(f"{name or option} must be a list of dicts", option)
    return [item if isinstance(item, dict) else dict(item) for item in value]


def _as_list(value: object) -> Sequence[Any]:
    return value if isinstance(value, _LIST) else [value]


def _without_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


@functools.lru_cache(maxsize=512)
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda match: "_" + match[0].lower(), name)


@functools.lru_cache(maxsize=512)
def _camel(name: str) -> str:
    return re.sub("_([a-z])", lambda match: match[1].upper(), name)
