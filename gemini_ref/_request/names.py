"""Reads what callers write for a model, a stored resource and a base URL."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from .._errors import InvalidRequest

PROJECT = r"[A-Za-z0-9_][A-Za-z0-9_.:-]*"  # An id, perhaps after a domain and a colon, or a number.
LOCATION = r"[a-z][a-z0-9-]*"
VERSION = r"v1(?:alpha1?|beta1?)?"
_PARENT = rf"projects/(?P<project>{PROJECT})/locations/(?P<location>{LOCATION})/"
_ID = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"


class Parent(NamedTuple):
    """The project and location that a Vertex model or resource belongs to."""

    project: str
    location: str

    @property
    def path(self) -> str:
        """The two as they stand in a URL or a name."""
        return f"projects/{self.project}/locations/{self.location}"


class ModelName(NamedTuple):
    """A model's name, taken apart. Each piece is safe to put in a URL."""

    parent: Parent | None
    collection: str | None  # Such as "publishers/meta/models". None for Google's own models.
    id: str  # With its @version, if it has one.


def read_model(model: object) -> ModelName:
    """Return the pieces of a model's name, in any of its spellings (URL-4, URL-7)."""
    if not isinstance(model, str):
        raise InvalidRequest("the model must be a string such as 'gemini-3.8-flash'")
    return _read_model(model)


@functools.lru_cache  # Every request asks.
def _read_model(model: str) -> ModelName:
    parent, rest = _split_parent(model.strip().removeprefix("google:"))
    collection = None
    if parent and re.fullmatch(r"models/[0-9]+(@.*)?", rest):  # The project's own model registry.
        collection, _, rest = rest.partition("/")
    elif prefix := re.match(r"(publishers/google/models|models|google)/", rest):
        rest = rest[prefix.end() :]
    elif prefix := re.match(rf"(tunedModels|endpoints|publishers/{_ID}/models)/", rest):
        collection, rest = prefix[1], rest[prefix.end() :]
    elif parent:
        rest = ""  # It is in a project, but in none of the places where models are.
    name = rest.removeprefix("google:")

    # URL-5: the id is escaped into one segment of the path. A gateway may unescape it, so it
    # must not hold "." or ".." between slashes either.
    segments = re.split(r"[/\\]", name.partition("@")[0])
    is_path = name.startswith("projects/") or not all(each.strip(".") for each in segments)
    if is_path or not name.isprintable():
        raise InvalidRequest(f"{model!r} is not a model id such as 'gemini-3.8-flash'")
    return ModelName(parent, collection, quote(name, safe="@"))


def read_resource(collection: str, name: object) -> tuple[Parent | None, str]:
    """Return the parent, if any, and the id of a resource. A file may be named by its URI."""
    if isinstance(name, Mapping):  # The cache or the file itself, as the API describes it.
        name = name.get("name")
    if isinstance(name, str):
        parent, rest = _split_parent(re.sub(r"^https?://.+?/v1[a-z0-9]*/", "", name))
        if match := re.fullmatch(rf"(?:{collection}/)?({_ID})", rest):
            return parent, match[1]
    raise InvalidRequest(f"{name!r} is not a name such as '{collection}/abc123'")


def read_base_url(url: object) -> str:
    """Return a base URL without its last slash, or refuse it."""
    if isinstance(url, str):
        text = url.strip().rstrip("/")
        host = r"([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:(?P<port>[0-9]{1,5}))?"
        path = r"(/[!\"$->@-~]*)?"  # Printable ASCII but for "#" and "?".
        match = re.fullmatch(rf"https?://{host}{path}", text)
        if match and int(match["port"] or 0) <= 65535:
            return text
    # SECRET-2: the URL is not quoted, since what is wrong with it may be a credential.
    raise InvalidRequest(
        "the base URL must look like https://host[:port][/path], with no credentials or query",
        option="base_url",
    )


def split_version(url: str, default: str) -> tuple[str, str]:
    """Return a URL without the API version at its end, and that version or the default (URL-6)."""
    if match := re.fullmatch(rf"(.+[^/])/({VERSION})", url):
        return match[1], match[2]
    return url, default


def project_in(url: str) -> str | None:
    """Return the project that a URL's path names, if any."""
    found = re.search(rf"/projects/({PROJECT})/locations/", urlsplit(url).path)
    return found and found[1]


def location_in(url: str) -> str | None:
    """Return the location that a URL's path or regional host names, if any."""
    address = urlsplit(url)
    found = (
        re.search(rf"/locations/({LOCATION})(/|$)", address.path)
        or re.match(rf"({LOCATION})-aiplatform\.googleapis\.", address.netloc)
        or re.match(rf"aiplatform\.({LOCATION})\.rep\.", address.netloc)
    )
    return found and found[1]


def is_loopback(host: str) -> bool:
    """Whether a host name or address stands for this machine."""
    import ipaddress

    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.rstrip(".") == "localhost"


def _split_parent(name: str) -> tuple[Parent | None, str]:
    match = re.match(_PARENT, name)
    if match is None:
        return None, name
    return Parent(match["project"], match["location"]), name[match.end() :]
