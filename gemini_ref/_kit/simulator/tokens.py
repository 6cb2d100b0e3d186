"""Made-up token counts: one for every four characters of text, and 258 for a piece of media."""

import collections
from typing import Any

_MEDIA_TOKENS = 258
_MODALITIES = {"image": "IMAGE", "audio": "AUDIO", "video": "VIDEO", "text": "TEXT"}
_NOT_COUNTED = {"role", "model", "thoughtSignature", "continuationToken", "generationConfig"}


def count_tokens(value: Any) -> int:
    """Return the tokens in a body, or in any part of one."""
    return sum(count_by_modality(value).values())


def count_by_modality(value: Any) -> dict[str, int]:
    """Return the tokens in a body, or in any part of one, for each of Google's modalities."""
    counts: dict[str, int] = collections.defaultdict(int)
    waiting = [value]
    for item in waiting:  # The list grows as we go, since a tool's result may nest to any depth.
        if isinstance(item, str):
            counts["TEXT"] += (len(item) + 3) // 4
        elif isinstance(item, list):
            waiting += item
        elif isinstance(item, dict):
            media = item.get("inlineData") or item.get("fileData")
            if isinstance(media, dict):
                family = str(media.get("mimeType")).partition("/")[0]
                counts[_MODALITIES.get(family, "DOCUMENT")] += _MEDIA_TOKENS
            else:
                waiting += [item[key] for key in item if key not in _NOT_COUNTED]
    return counts
