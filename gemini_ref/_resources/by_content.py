"""Knows an upload or a cache by what it holds. Google names each anew every time it is made."""

import hashlib
import re
from collections.abc import Callable

# What one client has made: the hash of each upload by its URI, and of each cache by its name.
Made = dict[str, str]

# Inside a JSON string every quote is escaped, so only a real field can match.
_REFERENCE = re.compile(rb'"(fileUri|file_uri|cachedContent|cached_content)":"([^"\\]*)"')


def digest_by_content(data: bytes, content_of: Callable[[str], str | None]) -> str:
    """Return the hash of some JSON, in which each known upload or cache stands for its content."""

    def replace(reference: re.Match[bytes]) -> bytes:
        content = content_of(reference[2].decode())
        return reference[0] if content is None else content.encode()

    return hashlib.sha256(_REFERENCE.sub(replace, data)).hexdigest()
