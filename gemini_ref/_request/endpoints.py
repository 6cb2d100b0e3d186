"""The Developer API and Vertex: URLs, credentials, and the few places where their bodies differ."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from urllib.parse import quote, urlsplit

from .._errors import InvalidRequest, Redactor
from ..wire import Json, field

_COUNTED = ("systemInstruction", "tools", "generationConfig")
_COUNTED_ON_DEVELOPER = (*_COUNTED, "toolConfig", "safetySettings", "cachedContent")
_MODELS = "/publishers/google/models"


class Developer:
    backend = "developer"
    location = "global"
    renewable = False  # Whether asking again after a 401 may give another credential.
    models_key = "models"

    def __init__(self, api_key: str | None, base_url: str | None) -> None:
        key = api_key if api_key is not None else _env("GEMINI_API_KEY") or _env("GOOGLE_API_KEY")
        if key is None:
            raise InvalidRequest(
                "no API key: set GEMINI_API_KEY (or GOOGLE_API_KEY), or pass api_key=. "
                "Get one at https://aistudio.google.com/apikey"
            )
        self._key = _credential("the API key", key)
        base = _base(
            base_url
            or _env("GOOGLE_GEMINI_BASE_URL")
            or "https://generativelanguage.googleapis.com"
        )
        self.base_url = base if re.search(r"[^/]/v1(beta|alpha)?$", base) else base + "/v1beta"

    def authorize(self, redactor: Redactor) -> dict[str, str]:
        redactor.add(self._key)
        return {"x-goog-api-key": self._key}

    def model_name(self, model: str) -> str:
        return "models/" + _model_id(model).partition("@")[0]  # Only Vertex has @version.

    def model_url(self, model: str) -> str:
        return f"{self.base_url}/{self.model_name(model)}"

    def catalogue_url(self, model: str | None = None) -> str:
        return f"{self.base_url}/models" if model is None else self.model_url(model)

    def resource_name(self, collection: str, name: str) -> str:
        return f"{collection}/{_resource_id(collection, name)}"

    def resource_url(self, collection: str, name: str | None = None) -> str:
        path = collection if name is None else self.resource_name(collection, name)
        return f"{self.base_url}/{path}"

    def upload_url(self) -> str:
        root, _, version = self.base_url.rpartition("/")
        return f"{root}/upload/{version}/files"

    def adapt(self, body: Json) -> dict[str, str]:
        """Fit a request body to this back end in place, and return the headers that it needs."""
        return {}

    def count_body(self, model: str, body: Json) -> Json:
        extra = _pick(body, _COUNTED_ON_DEVELOPER)
        request = {"contents": body["contents"], **extra}
        if extra:
            return {"generateContentRequest": {"model": self.model_name(model), **request}}
        return request


class Vertex:
    backend = "vertex"
    models_key = "publisherModels"

    def __init__(
        self,
        token: str | Callable[[], str],
        project: str | None,
        location: str | None,
        base_url: str | None,
    ) -> None:
        self.renewable = callable(token)
        self._token = token if callable(token) else _credential("the Vertex token", token)
        if location is not None and not re.fullmatch(r"[a-z][a-z0-9-]*", str(location)):
            raise InvalidRequest(
                f"{location!r} is not a location such as 'global' or 'us-central1'"
            )
        if base_url is None or (project is not None and not urlsplit(_base(base_url)).path):
            if not isinstance(project, str) or not re.fullmatch(r"\w[\w.:-]*", project, re.ASCII):
                raise InvalidRequest("Vertex needs project= (an id or a number) or base_url=")
            where = location or "global"
            origin = _base(base_url or f"https://{_host(where)}")
            base_url = f"{origin}/v1/projects/{project}/locations/{where}{_MODELS}"
        self.base_url = _base(base_url)
        self.location = location or _location_in(self.base_url)

    def authorize(self, redactor: Redactor) -> dict[str, str]:
        token = self._token
        if callable(token):
            try:
                token = token()
            except Exception as error:
                raise InvalidRequest(f"the token function raised {type(error).__name__}") from error
            token = _credential("the token function's result", token)
        redactor.add(token)
        return {"authorization": f"Bearer {token}"}

    def model_name(self, model: str) -> str:
        return f"{self._split()[1]}{_MODELS}/{_model_id(model)}"

    def model_url(self, model: str) -> str:
        return f"{self.base_url}/{_model_id(model)}"

    def catalogue_url(self, model: str | None = None) -> str:
        # The catalogue belongs to no project, and v1 cannot list it.
        url = f"{self._split()[0].rpartition('/')[0]}/v1beta1{_MODELS}"
        return url if model is None else f"{url}/{_model_id(model)}"

    def resource_name(self, collection: str, name: str) -> str:
        if collection == "files":
            raise _no_files()
        resource = _resource_id(collection, name)
        # A full name holds the project's number, which the caller may know only by its id.
        parent = re.match(r"projects/\w[\w.:-]*/locations/\w[\w-]*(?=/)", name, re.ASCII)
        return f"{parent[0] if parent else self._split()[1]}/{collection}/{resource}"

    def resource_url(self, collection: str, name: str | None = None) -> str:
        if collection == "files":
            raise _no_files()
        root, parent = self._split()
        path = f"{parent}/{collection}" if name is None else self.resource_name(collection, name)
        return f"{root}/{path}"

    def upload_url(self) -> str:
        raise _no_files()

    def adapt(self, body: Json) -> dict[str, str]:
        """Fit a request body to this back end in place, and return the headers that it needs."""
        for tool in body.get("tools", ()):
            for name in ("fileSearch", "mcpServers"):
                if field(tool, name) is not None:
                    raise InvalidRequest(f"{name} is a tool of the Developer API only")
        tier = body.pop("serviceTier", None) or body.pop("service_tier", None)
        if tier in (None, "standard"):
            return {}
        if tier not in ("flex", "priority"):
            raise InvalidRequest(f"Vertex has no service tier {tier!r}")
        return {"x-vertex-ai-llm-shared-request-type": tier}

    def count_body(self, model: str, body: Json) -> Json:
        if field(body, "cachedContent") is not None:
            raise InvalidRequest(
                "Vertex cannot count with cached_content; count without it, and add the "
                "totalTokenCount in the cache's usageMetadata"
            )
        return {"contents": body["contents"], **_pick(body, _COUNTED)}

    def _split(self) -> tuple[str, str]:
        """Return the URL up to the API version, and "projects/P/locations/L"."""
        match = re.fullmatch(rf"(.+)/(projects/[^/]+/locations/[^/]+){_MODELS}", self.base_url)
        if not match:
            raise InvalidRequest(
                f"this call needs a base_url that ends in /projects/P/locations/L{_MODELS}"
            )
        return match[1], match[2]


Endpoint = Developer | Vertex


def _env(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _credential(what: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InvalidRequest(f"{what} must be a string that is not empty")
    if not re.fullmatch(r"[!-~]+", value.strip()):
        raise InvalidRequest(
            f"{what} holds a space, a line break or a character outside ASCII; copy it again"
        )
    return value.strip()


def _base(url: object) -> str:
    # The URL is not quoted in the error, since what is wrong with it may be a credential.
    host = r"([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:(?P<port>[0-9]{1,5}))?"
    text = url.strip().rstrip("/") if isinstance(url, str) else ""
    match = re.fullmatch(rf"https?://{host}(/[!\"$->@-~]*)?", text)
    if not match or int(match["port"] or 0) > 65535:
        raise InvalidRequest(
            "base_url must look like https://host[:port][/path], with no credentials or query"
        )
    return text


def _host(location: str) -> str:
    if location == "global":
        return "aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com"


def _location_in(url: str) -> str:
    address = urlsplit(url)
    found = (
        re.search(r"/locations/([^/]+)", address.path)
        or re.match(r"(.+)-aiplatform\.", address.netloc)
        or re.match(r"aiplatform\.(.+)\.rep\.", address.netloc)
    )
    return found[1] if found else "global"


def _model_id(model: object) -> str:
    """Return the id without its prefixes, escaped so that it stays one segment of a path."""
    if not isinstance(model, str):
        raise InvalidRequest("the model must be a string such as 'gemini-3.8-flash'")
    name = re.sub(
        r"^(google:)?((projects/[^/]+/locations/[^/]+/)?(publishers/google/)?models/)?(google:)?",
        "",
        model.strip(),
    )
    segments = re.split(r"[/\\]", name.partition("@")[0])
    if not name.isprintable() or any(not segment.strip(".") for segment in segments):
        raise InvalidRequest(f"{model!r} is not a model id such as 'gemini-3.8-flash'")
    return quote(name, safe="@")


def _resource_id(collection: str, name: object) -> str:
    pattern = rf"(?:(?:.+/)?{collection}/)?(\w[\w.-]*)"
    match = re.fullmatch(pattern, name, re.ASCII) if isinstance(name, str) else None
    if not match:
        raise InvalidRequest(f"{name!r} is not a name such as '{collection}/abc123'")
    return match[1]


def _pick(body: Json, names: tuple[str, ...]) -> Json:
    return {name: field(body, name) for name in names if field(body, name) is not None}


def _no_files() -> InvalidRequest:
    return InvalidRequest("Vertex has no Files API; pass a gs:// URI to gemini_ref.part()")
