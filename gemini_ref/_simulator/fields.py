"""The fields that a request may have, and a reading of a body as Google's JSON parser does it.

That parser takes camelCase or snake_case names, enums in any case, null for "unset" and one value
for a list of one. It refuses a name that it does not know.
"""

from __future__ import annotations

import base64
import re
from typing import Any

from .server import Refusal

# "name:type", with "D." or "V." before a field of the Developer API or Vertex alone. A type in
# brackets is a list. The contents of an "object", and a field with no type, are not looked into.
_MESSAGES = {
    "GenerateContentRequest": """contents:[Content] systemInstruction:Content tools:[Tool]
        toolConfig:ToolConfig generationConfig:GenerationConfig safetySettings:[SafetySetting]
        cachedContent:text labels:object continuationToken:bytes model:text D.serviceTier:text
        D.store D.cacheControl V.modelArmorConfig V.outputConfig""",
    "CountTokensRequest": """contents:[Content] model:text
        D.generateContentRequest:GenerateContentRequest V.systemInstruction:Content V.tools:[Tool]
        V.generationConfig:GenerationConfig V.instances""",
    "CachedContent": """model:text contents:[Content] systemInstruction:Content tools:[Tool]
        toolConfig:ToolConfig ttl:text expireTime:text displayName:text name:text createTime
        updateTime usageMetadata V.encryptionSpec""",
    "Content": "role:text parts:[Part]",
    "Part": """text:text thought:flag thoughtSignature:bytes inlineData:Blob fileData:FileData
        functionCall:FunctionCall functionResponse:FunctionResponse executableCode:object
        codeExecutionResult:object toolCall:object toolResponse:object videoMetadata
        mediaResolution mediaProcessing audioTranscription speechMetadata audioMetadata
        documentMetadata spreadsheetMetadata imageMetadata D.partMetadata""",
    "Blob": "mimeType:text data:bytes displayName:text",
    "FileData": "mimeType:text fileUri:text displayName:text",
    "FunctionCall": "id:text name:text args:object V.partialArgs V.willContinue",
    "FunctionResponse": """id:text name:text response:object parts:[FunctionResponsePart]
        scheduling D.willContinue""",
    "FunctionResponsePart": """inlineData:Blob fileData:FileData mediaProcessing mediaResolution
        videoMetadata audioMetadata documentMetadata spreadsheetMetadata""",
    "Tool": """functionDeclarations:[FunctionDeclaration] googleSearch:object googleMaps:object
        googleSearchRetrieval:object urlContext:object codeExecution:object computerUse:object
        D.fileSearch:object D.mcpServers V.retrieval V.enterpriseWebSearch V.parallelAiSearch
        V.exaAiSearch""",
    "FunctionDeclaration": """name:text description:text parameters:Schema parametersJsonSchema
        response:Schema responseJsonSchema behavior""",
    "ToolConfig": """functionCallingConfig:FunctionCallingConfig retrievalConfig:object
        includeServerSideToolInvocations:flag""",
    "FunctionCallingConfig": "mode:enum allowedFunctionNames:[text] V.streamFunctionCallArguments",
    "GenerationConfig": """maxOutputTokens:number temperature:number topP:number topK:number
        seed:number stopSequences:[text] candidateCount:number presencePenalty:number
        frequencyPenalty:number thinkingConfig:ThinkingConfig responseMimeType:text
        responseSchema:Schema responseJsonSchema responseFormat responseModalities:[enum]
        responseLogprobs:flag logprobs:number mediaResolution imageConfig speechConfig
        translationConfig audioTranscriptionConfig enableAffectiveDialog
        D.enableEnhancedCivicAnswers V.audioTimestamp V.routingConfig V.modelConfig""",
    "ThinkingConfig": "thinkingLevel:enum thinkingBudget:number includeThoughts:flag",
    "SafetySetting": "category:enum threshold:enum V.method",
    "Schema": """type:enum format title description nullable enum items:Schema anyOf:[Schema]
        properties:{Schema} required propertyOrdering minItems maxItems minLength maxLength
        minProperties maxProperties minimum maximum pattern default example
        additionalProperties defs ref""",
}
_TYPES: dict[str, Any] = {"text": str, "enum": str, "bytes": str, "flag": bool, "object": dict}
_MAX_DEPTH = 100


def fields(message: str, backend: str) -> dict[str, str]:
    """Return the type of each field that `message` has on a back end."""
    other = "V." if backend == "developer" else "D."
    entries = (word.partition(":") for word in _MESSAGES[message].split())
    return {name.rpartition(".")[2]: kind for name, _, kind in entries if name[:2] != other}


def normalize(value: Any, kind: str, backend: str, path: tuple[str, ...] = ()) -> Any:
    """Return `value` in canonical spelling, or raise `Refusal`."""
    where = ".".join(path) or "the request"
    if len(path) > _MAX_DEPTH:
        raise Refusal("Invalid JSON payload received. The request nests too deeply.")
    if kind.startswith("["):
        items = value if isinstance(value, list) else [value]
        return [normalize(v, kind[1:-1], backend, (*path, str(i))) for i, v in enumerate(items)]
    if kind == "number":
        if isinstance(value, bool) or not re.fullmatch(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", str(value)):
            raise Refusal(f"Invalid value at '{where}': expected a number.")
        return float(value) if isinstance(value, str) else value
    if kind and not isinstance(value, _TYPES.get(kind, dict)):
        raise Refusal(f"Invalid value at '{where}': expected {kind}.")
    if kind.startswith("{"):
        return {key: normalize(v, kind[1:-1], backend, (*path, key)) for key, v in value.items()}
    if kind == "enum":
        return value.upper()
    if kind == "bytes":
        decode_bytes(value, where)
    if kind not in _MESSAGES:
        return value
    known, result = fields(kind, backend), {}
    for key, item in value.items():
        name = re.sub("_([a-z])", lambda match: match[1].upper(), key)
        if name not in known:
            raise Refusal(
                f"Invalid JSON payload received. Unknown name \"{key}\" at '{where}': "
                "Cannot find field."
            )
        if name in result:
            raise Refusal(f"Invalid JSON payload received. \"{name}\" is set twice at '{where}'.")
        if item is not None:
            result[name] = normalize(item, known[name], backend, (*path, name))
    return result


def decode_bytes(text: str, where: str) -> bytes:
    """Read base64 in either alphabet, padded or not."""
    text = text.rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise Refusal(f"Invalid value at '{where}': Base64 decoding failed.") from None
