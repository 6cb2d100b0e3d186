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
check and merge here recognises both. Arguments are never changed, but the body shares their parts
and schemas rather than copy them. Ids such as WIRE-1 are rules in gemini_ref's spec/requests.md.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Json = dict[str, Any]
Converter = Callable[[Any], Json]

# Objects whose keys are native fields, so that two sources can each set some of them.
_MERGED = {"generationConfig", "thinkingConfig", "toolConfig", "functionCallingConfig"}
_TIERS = ("standard", "flex", "priority")
_INT32_MAX = 2**31 - 1


class WireError(ValueError):
    """The contents or options cannot make a valid request."""


def encode_request(contents: object, *, convert: Converter | None = None, **options: Any) -> Json:
    """Return the request body, ready for `json.dumps`. Raises `WireError` if there can be none.

    `contents` is as for `encode_contents`, and the options are those of `encode_options`.
    """
    body = {"contents": encode_contents(contents, convert)}
    if options:
        body.update(encode_options(convert=convert, **options))
    return body


def encode_contents(contents: object, convert: Converter | None = None) -> list[Json]:
    """Return `contents` as a list of messages (WIRE-1).

    `contents` is a string, a part, a list of those (one user turn), or one or more messages.
    `convert` turns anything else, such as a path, into a part.
    """
    items = _as_list(contents)
    if not any(map(_is_message, items)):
        items = [{"role": "user", "parts": items}]
    messages = []
    for message in items:
        if not _is_ready(message):
            message = _message(message, convert)
        if message["parts"]:  # REQ-10: a blocked answer, for one, has no parts.
            messages.append(message)
    # WIRE-4: here `message` is the last one given, even if it was left out.
    if all(part == {"text": ""} for part in message["parts"]):
        raise WireError("the last message is empty; give some text or a part")
    return messages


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
        maxOutputTokens=_whole_number("max_output_tokens", max_output_tokens, 1),
        stopSequences=_stop_sequences(stop_sequences),
        temperature=_number("temperature", temperature, 2),
        topP=_number("top_p", top_p, 1),
        topK=_whole_number("top_k", top_k, 0),
        seed=_whole_number("seed", seed, -_INT32_MAX - 1),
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
        body = merge(body, {"generationConfig": native})
    if native := _object("extra_body", extra_body):
        body = merge(body, native)
    _check_whole(body)
    return body


def field(fields: object, name: str) -> Any:
    """Return the native field `name`, given in camelCase, under either spelling (REQ-11).

    Returns None if it is not there, or if `fields` is not a dict.
    """
    if not isinstance(fields, dict):
        return None
    value = fields.get(name)
    if value is None:
        return fields.get(_snake(name))
    return value


def merge(base: Mapping[str, Any], extra: Mapping[str, Any]) -> Json:
    """Return `base` with the native fields of `extra` added (WIRE-7).

    A field that is None in `extra` is passed over. One that has two values is a `WireError`.
    """
    merged = dict(base)
    spellings = {_camel(key): key for key in merged if isinstance(key, str)}
    for key, value in extra.items():
        if not isinstance(key, str):
            raise WireError(f"field names must be strings, not {key!r}")
        if value is None:
            continue
        name = _camel(key)
        key = spellings.setdefault(name, key)  # A field keeps the spelling that it had first.
        old = merged.get(key)
        if name in _MERGED:
            value = merge(_object(key, old) or {}, _object(key, value) or {})
        elif name == "labels" and isinstance(old, Mapping) and isinstance(value, Mapping):
            if any(old.get(label, text) != text for label, text in value.items()):
                raise WireError("a label is given twice with different values; keep one")
            value = {**old, **value}
        elif old is not None and old != value:  # REQ-14
            raise WireError(f"{name} is given twice with different values; keep one")
        merged[key] = value
    return merged


def _is_message(item: object) -> bool:
    return isinstance(item, (dict, Mapping)) and ("parts" in item or "role" in item)


def _is_ready(message: Any) -> bool:
    """Whether `_message` would change nothing. Most of a long history passes this quick test."""
    if type(message) is not dict or message.get("role") not in ("user", "model"):
        return False
    parts = message.get("parts")
    if type(parts) is not list:
        return False
    for part in parts:
        if type(part) is not dict or "uri" in part:
            return False
        if type(part.get("text")) is not str and (not part or "text" in part):
            return False
    return True


def _message(message: Any, convert: Converter | None) -> Json:
    """Return a message with its role checked and its parts in Google's shape (WIRE-2)."""
    if not _is_message(message):
        raise WireError(
            "contents mixes messages with parts; write each turn as "
            "{'role': 'user', 'parts': [...]}"
        )
    parts = message.get("parts")
    if not isinstance(parts, (list, tuple)):
        raise WireError("a message needs a list of parts: {'role': 'user', 'parts': ['Hello']}")
    encoded = {**message, "parts": _parts(parts, convert)}
    role = message.get("role")
    if role == "assistant":
        encoded["role"] = "model"
    elif role == "system":  # REQ-2
        raise WireError("there is no system role; pass the instruction as system=")
    elif role not in ("user", "model", None):  # REQ-1
        raise WireError(f"unknown role {role!r}; use 'user' (also for tool results) or 'model'")
    return encoded


def _parts(items: Sequence[Any], convert: Converter | None) -> list[Json]:
    """Return each item as a part (WIRE-3). An empty dict says nothing, and is left out."""
    parts: list[Json] = []
    for item in items:
        if isinstance(item, str):
            parts.append({"text": item})
        elif not isinstance(item, Mapping):
            if convert is None:
                raise WireError(f"a part is a string or a dict, not {type(item).__name__}")
            parts.append(convert(item))
        elif "uri" in item and "mimeType" in item:  # A file, as the Files API describes it.
            parts.append({"fileData": {"fileUri": item["uri"], "mimeType": item["mimeType"]}})
        elif not isinstance(item.get("text"), (str, type(None))):
            raise WireError(f"a part's text must be a string, not {type(item['text']).__name__}")
        elif item:
            parts.append(dict(item))
    return parts


def _system(system: Any, convert: Converter | None) -> Json | None:
    """Return the `systemInstruction` (REQ-2), or None if it would have no parts."""
    if system is None or system == "":
        return None
    if not _is_message(system):
        system = {"parts": _as_list(system)}
    instruction = _message(system, convert)
    if instruction["parts"]:
        return instruction
    return None


def _tools(tools: object) -> list[Json] | None:
    """Gather bare function declarations into one first entry. Others pass as they are (WIRE-6)."""
    entries = _objects("tools", tools)
    declarations = [entry for entry in entries if "name" in entry]
    native = [entry for entry in entries if "name" not in entry]
    if declarations:
        return [{"functionDeclarations": declarations}, *native]  # REQ-5
    return native or None


def _check_whole(body: Json) -> None:
    """Check what native fields can get wrong, once they are merged in (WIRE-8)."""
    if "contents" in body:  # WIRE-7
        raise WireError("extra_body cannot hold contents; give them as the first argument")
    for tool in _objects("tools", body.get("tools")):
        _objects("functionDeclarations", field(tool, "functionDeclarations"))
    config = field(body, "generationConfig")
    if config:
        _check_not_both(field(config, "thinkingConfig"), "thinkingLevel", "thinkingBudget")
        _check_not_both(config, "responseJsonSchema", "responseSchema")


def _check_not_both(fields: object, one: str, other: str) -> None:
    if field(fields, one) is not None and field(fields, other) is not None:
        raise WireError(f"{one} and {other} exclude each other; give only one")


def _safety_settings(settings: object) -> list[Json] | None:
    if settings is not None and isinstance(settings, Mapping):
        settings = [{"category": key, "threshold": value} for key, value in settings.items()]
    return _objects("safety_settings", settings) or None


def _stop_sequences(stops: object) -> list[str] | None:
    if stops is None:
        return None
    items = list(_as_list(stops))
    if not all(isinstance(item, str) and item for item in items):
        raise WireError("stop_sequences must be a string or a list of strings, none of them empty")
    return items or None


def _labels(labels: object) -> Json | None:
    checked = _object("labels", labels)
    if not checked:
        return None
    if not all(isinstance(text, str) for text in (*checked.keys(), *checked.values())):
        raise WireError("labels must map strings to strings")
    return checked


def _tier(tier: object) -> str | None:
    """Return a service tier as requests spell it (REQ-9). Responses have other spellings too."""
    if tier is None:
        return None
    name = str(tier).lower().removeprefix("service_tier_")
    if name not in _TIERS:
        raise WireError(f"service_tier must be one of {', '.join(_TIERS)}, not {tier!r}")
    return name


def _whole_number(name: str, value: object, least: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, int) and not isinstance(value, bool) and least <= value <= _INT32_MAX:
        return value
    raise WireError(
        f"{name} must be a whole number from {least:,} to {_INT32_MAX:,}, not {value!r}"
    )


def _number(name: str, value: object, greatest: int) -> float | None:
    if value is None:
        return None
    if isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value <= greatest:
        return value
    raise WireError(f"{name} must be a number from 0 to {greatest}, not {value!r}")


def _text(name: str, value: object) -> str | None:
    if value is None or (isinstance(value, str) and value):
        return value
    raise WireError(f"{name} must be a string that is not empty")


def _object(name: str, value: object) -> Json | None:
    """Return a mapping as a dict, which is the only kind that `json.dumps` takes."""
    if value is None or isinstance(value, dict):
        return value
    if not isinstance(value, Mapping):
        raise WireError(f"{name} must be a dict, not {type(value).__name__}")
    return dict(value)


def _objects(name: str, value: object) -> list[Json]:
    if value is None:
        return []
    if isinstance(value, (list, tuple)):
        if set(map(type, value)) <= {dict}:  # The usual case, and the quick test.
            return list(value)
        if all(isinstance(item, Mapping) for item in value):
            return [dict(item) for item in value]
    raise WireError(f"{name} must be a list of dicts")


def _as_list(value: object) -> Sequence[Any]:
    if isinstance(value, (list, tuple)):
        return value
    return [value]


def _without_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


@functools.lru_cache(maxsize=512)
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda match: "_" + match[0].lower(), name)


@functools.lru_cache(maxsize=512)
def _camel(name: str) -> str:
    return re.sub("_([a-z])", lambda match: match[1].upper(), name)
