"""The two back ends, the Developer API and Vertex: their URLs, credentials and differences."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from .._errors import InvalidRequest
from ..wire import Json, field
from . import names
from .names import Parent

_DEVELOPER_URL = "https://generativelanguage.googleapis.com"
_GOOGLE_MODELS = "publishers/google/models"
_COUNTED = ("contents", "systemInstruction", "tools", "generationConfig")
# These send google-genai to Vertex. The second is the newer name of the first.
VERTEX_VARIABLES = ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE")


class Endpoint:
    """A back end as one client reaches it: as the Developer API does, unless `Vertex` differs."""

    backend = "developer"
    location = "global"
    models_key = "models"  # The field that holds a page of the list of models.
    catalogue_headers: Mapping[str, str] = {}  # Those that a request to `catalogue_url` needs.
    credential: str | Callable[[], str]
    origin: str  # The scheme, host and port of every URL.
    gateway: str  # How every URL starts: the origin, and any path before the API's own.
    was_given_loopback: bool  # The caller wrote a `base_url` on this machine.
    fixed_options: Mapping[str, Any] = {}  # They hold whatever a call says.

    _is_token = False  # The credential is an OAuth2 token, and no API key.
    _path = ""  # What `base_url` has after `gateway`.
    _version: str | None  # What comes between `gateway` and a name. None if the gateway hides it.
    _hidden_path = ""  # The part of the API's path that `gateway` stands for.

    def __init__(self, url: str, *, given: bool) -> None:
        address = urlsplit(url)
        self.origin = url.removesuffix(address.path)
        self.was_given_loopback = given and names.is_loopback(str(address.hostname))

    @property
    def base_url(self) -> str:
        """The address that the client shows."""
        return self.gateway + self._path

    def stand_in(self, origin: str, credential: str) -> Endpoint:
        """Return this back end as a test's server plays it: there, and with no back-off."""
        twin = copy.copy(self)
        twin.origin, twin.gateway = origin, origin + self._hidden_path
        twin.credential, twin.fixed_options = credential, {"backoff": 0}
        return twin

    def header_for(self, credential: str) -> dict[str, str]:
        """Return the header in which a key or a token travels (SECRET-1)."""
        if self._is_token:
            return {"authorization": f"Bearer {credential}"}  # AUTH-2
        return {"x-goog-api-key": credential}  # AUTH-1

    def model_name(self, model: str) -> str:
        """Return a model's name as a request body spells it."""
        name = names.read_model(model)
        is_tuned_here = name.collection == "tunedModels" and name.parent is None  # URL-7
        if name.collection is not None and not is_tuned_here:
            raise _on_vertex(model)
        without_version = name.id.partition("@")[0]  # URL-4
        return f"{name.collection or 'models'}/{without_version}"

    def model_url(self, model: str) -> str:
        """Return a model's URL, to which a colon and a method are added."""
        return self._url(self.model_name(model))  # URL-1

    def catalogue_url(self, model: str | None = None) -> str:
        """Return the URL that describes one model, or lists them all."""
        if model is None:
            return self._url("models")
        return self.model_url(model)

    def resource_name(self, collection: str, name: object) -> str:
        """Return the full name of a resource."""
        parent, resource_id = names.read_resource(collection, name)
        # URL-8: a full name is Google's own, and is followed as it stands.
        return f"{self._collection_name(collection, parent)}/{resource_id}"

    def resource_url(self, collection: str, name: object = None) -> str:
        """Return the URL of a collection, such as "cachedContents", or of one resource in it."""
        if name is None:
            return self._url(self._collection_name(collection))
        return self._url(self.resource_name(collection, name))

    def upload_url(self) -> str:
        """Return the URL at which an upload starts."""
        return f"{self.gateway}/upload{self._version}/{self._collection_name('files')}"

    def count_body(self, model: str, body: Json) -> Json:
        """Return the `countTokens` body that measures a `generateContent` body."""
        counted = _pick(body, (*_COUNTED, "toolConfig", "safetySettings", "cachedContent"))
        if list(counted) == ["contents"]:
            return counted  # COUNT-1
        return {"generateContentRequest": {"model": self.model_name(model), **counted}}  # COUNT-2

    def adapt(self, body: Json) -> tuple[Json, dict[str, str]]:
        """Return a body with its options as this back end takes them, and the headers it needs."""
        return body, {}

    def _collection_name(self, collection: str, parent: Parent | None = None) -> str:
        if parent is not None:  # URL-8
            raise _on_vertex(_under(parent, collection))
        return collection

    def _url(self, name: str) -> str:
        if self._version is None:
            raise _no_project()
        return f"{self.gateway}{self._version}/{name}"


class Developer(Endpoint):
    """The Gemini Developer API, which takes an API key."""

    def __init__(self, api_key: str | None, base_url: str | None) -> None:
        if api_key is None:
            api_key = _key_from_environment()
        self.credential = checked_credential("the API key", api_key)
        url = names.read_base_url(base_url or _variable("GOOGLE_GEMINI_BASE_URL") or _DEVELOPER_URL)
        super().__init__(url, given=bool(base_url))
        self.gateway, version = names.split_version(url, "v1beta")
        self._version = self._path = f"/{version}"


class Vertex(Endpoint):
    """Vertex AI, which takes an OAuth2 token or, in express mode, an API key.

    A `base_url` is read in one of three ways:

    - If it ends in `/projects/P/locations/L` or `/publishers/google/models`, it is the whole
      address.
    - If it names no project, and comes with a `project` or an API key, it is a gateway. Vertex's
      path follows it.
    - Otherwise it hides Vertex's path, and the model's id follows it directly.

    A `project` or `location` must agree with any that the URL names.
    """

    backend = "vertex"
    models_key = "publisherModels"

    def __init__(
        self,
        token: str | Callable[[], str] | None,
        project: str | None,
        location: str | None,
        base_url: str | None,
        api_key: str | None = None,
    ) -> None:
        if (token is None) == (api_key is None):
            raise InvalidRequest("Vertex needs either a token or, in express mode, an API key")
        self._is_token = token is not None
        if callable(token):
            self.credential = token
        elif self._is_token:
            self.credential = checked_credential("the Vertex token", token)
        else:
            self.credential = checked_credential("the API key", api_key)
        if project is not None and not _fits(names.PROJECT, project):
            problem = f"{project!r} is not a project's id or number"
            raise InvalidRequest(problem, option="project", advice="give it as a string")
        if location is not None and not _fits(names.LOCATION, location):
            problem = f"{location!r} is not a location such as 'global' or 'us-central1'"
            raise InvalidRequest(problem, option="location")
        if not base_url and project is None and api_key is None:
            raise _no_project()

        url = names.read_base_url(base_url or f"https://{_host(location or 'global')}")
        super().__init__(url, given=bool(base_url))
        self.location = _agreed("location", location, names.location_in(url)) or "global"
        project = _agreed("project", project, names.project_in(url))
        self._parent = None
        if project is not None:
            self._parent = Parent(project, self.location)
            if self._is_token:
                self.catalogue_headers = {"x-goog-user-project": project}  # AUTH-5
        has_place_for_location = project is not None or (base_url and names.location_in(url))
        if api_key is not None and self.location != "global" and not has_place_for_location:
            raise InvalidRequest(
                "express mode is global, unless it has a project", option="project"
            )
        self._read_address(url, is_express=api_key is not None)

    def _read_address(self, url: str, is_express: bool) -> None:
        """Find the gateway and the version in a base URL, in one of the three ways above."""
        models = _under(self._parent, _GOOGLE_MODELS)  # URL-2, AUTH-4
        if self._parent is not None and url.endswith(f"/{self._parent.path}"):
            url += f"/{_GOOGLE_MODELS}"
        names_project = names.project_in(url) is not None

        if url.endswith(f"/{models}"):
            root = url.removesuffix(f"/{models}")
            self.gateway, _ = names.split_version(root, "v1")
            self._version = root.removeprefix(self.gateway)
            self._path = f"{self._version}/{models}"
            if not self._version:
                self._hidden_path = "/v1"
        elif url.endswith(f"/{_GOOGLE_MODELS}") and not names_project:  # URL-8
            problem = "the base URL has no place for the project; give one or the other"
            raise InvalidRequest(problem, option="base_url")
        elif (self._parent is not None or is_express) and not names_project:
            self.gateway, version = names.split_version(url, "v1")
            self._version, self._path = f"/{version}", f"/{version}/{models}"
        else:
            self.gateway, self._version = url, None
            self._hidden_path = f"/v1/projects/-/locations/{self.location}/{_GOOGLE_MODELS}"

    def model_name(self, model: str) -> str:
        name = names.read_model(model)
        if name.collection == "tunedModels":
            raise InvalidRequest(f"{model!r} is on the Developer API", advice="use Client()")
        parent = self._parent_for(model, name.parent)
        collection, model_id = name.collection, name.id
        if collection is None and (short := re.fullmatch(r"([a-z0-9-]+)%2F(.+)", model_id)):
            collection, model_id = f"publishers/{short[1]}/models", short[2]  # URL-7
        return _under(parent, f"{collection or _GOOGLE_MODELS}/{model_id}")

    def model_url(self, model: str) -> str:
        if self._version is None:
            name = names.read_model(model)
            if name.parent is None and name.collection is None:
                return f"{self.base_url}/{name.id}"
        return self._url(self.model_name(model))

    def catalogue_url(self, model: str | None = None) -> str:
        name = _GOOGLE_MODELS
        if model is not None:
            name = self.model_name(model)
        if "publishers/" not in name:  # A tuned model is described in its own project.
            return self._url(name)
        # The publishers' models belong to no project, and only v1beta1 lists them.
        url = self._url(name[name.index("publishers/") :])
        return re.sub(rf"/{names.VERSION}/(?=publishers/)", "/v1beta1/", url)

    def count_body(self, model: str, body: Json) -> Json:
        if field(body, "cachedContent") is not None:
            raise InvalidRequest(
                "Vertex cannot count with a cache; count without it, and add the "
                "totalTokenCount in the cache's usageMetadata",
                option="cached_content",
            )
        return _pick(body, _COUNTED)  # COUNT-3

    def adapt(self, body: Json) -> tuple[Json, dict[str, str]]:
        for tool in body.get("tools", ()):
            for name in ("fileSearch", "mcpServers"):
                if field(tool, name) is not None:
                    raise InvalidRequest(f"{name} is a tool of the Developer API only")
        tier = field(body, "serviceTier")
        if tier is None:
            return body, {}
        # REQ-9: Vertex takes the tier as a header, and refuses it in the body.
        body = {k: v for k, v in body.items() if k not in ("serviceTier", "service_tier")}
        name = str(tier).lower().removeprefix("service_tier_")
        if name == "standard":
            return body, {}
        if name not in ("flex", "priority"):
            raise InvalidRequest(f"Vertex has no service tier {tier!r}", option="service_tier")
        return body, {"x-vertex-ai-llm-shared-request-type": name}

    def _parent_for(self, name: str, named: Parent | None) -> Parent | None:
        """Return the parent that a name holds, or else the client's. They must agree (URL-8)."""
        if named is None:
            return self._parent
        if named.location != self.location:
            raise _elsewhere(name, "location", named.location, self.location)
        ours = self._parent
        if ours is None or ours.project == named.project:
            return named
        # Google writes a project's number in names, where its owner writes its id. We cannot
        # compare the two, so such a name is followed as it stands.
        if ours.project.isdigit() != named.project.isdigit():
            return named
        raise _elsewhere(name, "project", named.project, ours.project)

    def _collection_name(self, collection: str, parent: Parent | None = None) -> str:
        if collection == "files":
            problem = "Vertex has no Files API, and takes gs:// URIs instead"
            raise InvalidRequest(problem, advice="pass one to gemini_ref.part()")
        parent = parent or self._parent
        if parent is None:
            raise _no_project()
        return _under(parent, collection)


def _key_from_environment() -> str:
    for name in VERTEX_VARIABLES:
        if (_variable(name) or "").lower() in ("true", "1"):
            raise InvalidRequest(
                f"{name} says that prompts are meant for Vertex, and this client would send them "
                "to the Developer API; name a project on Vertex, or unset the variable",
                option="project",
                advice="use Client.vertex, or pass api_key= if you do mean the Developer API",
            )
    if key := _variable("GEMINI_API_KEY") or _variable("GOOGLE_API_KEY"):
        return key
    raise InvalidRequest(
        "no API key: set GEMINI_API_KEY (or GOOGLE_API_KEY) to one from "
        "https://aistudio.google.com/apikey",
        advice="or pass api_key=",
    )


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _fits(pattern: str, value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(pattern, value) is not None


def checked_credential(what: str, value: object) -> str:
    """Return a key or token without the white space around it, or refuse it."""
    if not isinstance(value, str) or not value.strip():
        raise InvalidRequest(f"{what} must be a string that is not empty")
    if not _fits(r"[!-~]+", value.strip()):
        raise InvalidRequest(
            f"{what} holds a space, a line break or a character outside ASCII; copy it again"
        )
    return value.strip()


def _host(location: str) -> str:
    """Return Vertex's host for a location (URL-3)."""
    if location == "global":
        return "aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com"


def _agreed(what: str, given: str | None, in_url: str | None) -> str | None:
    """Return the project or location that was given or is in the URL. They must agree (URL-8)."""
    if given is not None and in_url is not None and given != in_url:
        raise InvalidRequest(
            f"the {what} {given!r} contradicts the base URL's {in_url!r}", option=what
        )
    return given or in_url


def _under(parent: Parent | None, name: str) -> str:
    if parent is None:
        return name
    return f"{parent.path}/{name}"


def _pick(body: Json, wanted: tuple[str, ...]) -> Json:
    return {name: field(body, name) for name in wanted if field(body, name) is not None}


def _on_vertex(name: str) -> InvalidRequest:
    return InvalidRequest(f"{name!r} is on Vertex", option="project", advice="use Client.vertex")


def _elsewhere(name: str, what: str, theirs: str, ours: str) -> InvalidRequest:
    problem = f"{name!r} is in the {what} {theirs}, and this client is for {ours}"
    return InvalidRequest(problem, option=what, advice=f"make a client with {what}={theirs!r}")


def _no_project() -> InvalidRequest:
    return InvalidRequest(
        "Vertex needs a project, or a base URL that ends in /projects/P/locations/L",
        option="project",
        advice="pass project= or base_url=",
    )
