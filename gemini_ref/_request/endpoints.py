"""The two back ends, the Developer API and Vertex: their URLs, credentials and differences."""

from __future__ import annotations

import abc
import contextlib
import os
import re
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from .._errors import InvalidRequest, Redactor
from ..wire import Json, field
from . import names
from .names import Parent

_DEVELOPER_URL = "https://generativelanguage.googleapis.com"
_GOOGLE_MODELS = "publishers/google/models"
_NO_KEY = (
    "no API key: set GEMINI_API_KEY (or GOOGLE_API_KEY), or pass api_key=. "
    "Get one at https://aistudio.google.com/apikey"
)

_diversions: list[tuple[str, str]] = []  # A URL and a credential each. The last is in force.


@contextlib.contextmanager
def diverted(url: str, credential: str) -> Iterator[None]:
    """Make every client of this process talk to `url`, with `credential` and no back-off.

    This is for tests. It holds for clients made before the block too, on both back ends. Only a
    client that was given a loopback `base_url` goes on as it was.
    """
    diversion = (names.read_base_url(url), credential)
    _diversions.append(diversion)
    try:
        yield
    finally:
        _diversions.remove(diversion)


class Endpoint(abc.ABC):
    """A back end as one client reaches it. This is what the two have in common."""

    backend: str  # "developer" or "vertex"
    location = "global"
    renewable = False  # Whether asking again after a 401 may give another credential.
    models_key: str  # The field that holds a page of the list of models.
    base_url: str
    gateway: str  # How every URL starts: the origin, and any path before the API's own.

    _key_header = "x-goog-api-key"
    _hidden_path = ""  # The part of the API's path that `gateway` stands for.

    def __init__(self, base_url: str | None) -> None:
        self._stays = False
        if base_url:
            host = urlsplit(names.read_base_url(base_url)).hostname
            self._stays = names.is_loopback(str(host))

    @property
    def is_diverted(self) -> bool:
        """Whether `diverted` applies to this client now."""
        return bool(_diversions) and not self._stays

    def aim(self, url: str, redactor: Redactor) -> tuple[str, dict[str, str]]:
        """Return where a request for `url` goes, and the header that holds its credential."""
        if self.is_diverted:
            target, credential = _diversions[-1]
            url = target + self._hidden_path + url.removeprefix(self.gateway)
        else:
            credential = self._credential()
        redactor.add(credential)  # SECRET-2
        if self._key_header == "authorization":
            credential = f"Bearer {credential}"  # AUTH-2
        return url, {self._key_header: credential}  # AUTH-1, SECRET-1

    def resource_url(self, collection: str, name: str | None = None) -> str:
        """Return the URL of a collection, such as "cachedContents", or of one resource in it."""
        if name is None:
            return self._url(self._collection_name(collection))
        return self._url(self.resource_name(collection, name))

    @abc.abstractmethod
    def model_name(self, model: str) -> str:
        """Return a model's name as a request body spells it."""

    @abc.abstractmethod
    def model_url(self, model: str) -> str:
        """Return a model's URL, to which a colon and a method are added."""

    @abc.abstractmethod
    def catalogue_url(self, model: str | None = None) -> str:
        """Return the URL that describes one model, or lists them all."""

    @abc.abstractmethod
    def resource_name(self, collection: str, name: str) -> str:
        """Return the full name of a resource."""

    @abc.abstractmethod
    def upload_url(self) -> str:
        """Return the URL at which an upload starts."""

    @abc.abstractmethod
    def count_body(self, model: str, body: Json) -> Json:
        """Return the `countTokens` body that measures a `generateContent` body."""

    def catalogue_headers(self) -> dict[str, str]:
        """Return the headers that a request to `catalogue_url` needs."""
        return {}

    def adapt(self, body: Json) -> tuple[Json, dict[str, str]]:
        """Return a body with its options as this back end takes them, and the headers it needs."""
        return body, {}

    @abc.abstractmethod
    def _credential(self) -> str: ...

    @abc.abstractmethod
    def _collection_name(self, collection: str) -> str: ...

    @abc.abstractmethod
    def _url(self, name: str) -> str: ...


class Developer(Endpoint):
    """The Gemini Developer API, which takes an API key."""

    backend = "developer"
    models_key = "models"

    def __init__(self, api_key: str | None, base_url: str | None) -> None:
        super().__init__(base_url)
        if api_key is None:
            api_key = _variable("GEMINI_API_KEY") or _variable("GOOGLE_API_KEY")
        self._key = None
        if api_key is not None:
            self._key = _checked_credential("the API key", api_key)
        elif not self.is_diverted:
            raise InvalidRequest(_NO_KEY)
        url = base_url or _variable("GOOGLE_GEMINI_BASE_URL") or _DEVELOPER_URL
        self.gateway, self._version = names.split_version(names.read_base_url(url), "v1beta")
        self.base_url = f"{self.gateway}/{self._version}"

    def model_name(self, model: str) -> str:
        name = names.read_model(model)
        is_tuned_here = name.collection == "tunedModels" and name.parent is None  # URL-7
        if name.collection is not None and not is_tuned_here:
            raise InvalidRequest(f"{model!r} is a model on Vertex; use Client.vertex")
        without_version = name.id.partition("@")[0]  # URL-4
        return f"{name.collection or 'models'}/{without_version}"

    def model_url(self, model: str) -> str:
        return self._url(self.model_name(model))  # URL-1

    def catalogue_url(self, model: str | None = None) -> str:
        if model is None:
            return self._url("models")
        return self.model_url(model)

    def resource_name(self, collection: str, name: str) -> str:
        parent, resource_id = names.read_resource(collection, name)
        if parent is not None:  # URL-8
            raise InvalidRequest(f"{name!r} is stored on Vertex; use Client.vertex")
        return f"{collection}/{resource_id}"

    def upload_url(self) -> str:
        return f"{self.gateway}/upload/{self._version}/files"

    def count_body(self, model: str, body: Json) -> Json:
        counted = ("systemInstruction", "tools", "generationConfig")
        others = _pick(body, (*counted, "toolConfig", "safetySettings", "cachedContent"))
        if not others:
            return {"contents": body["contents"]}  # COUNT-1
        request = {"model": self.model_name(model), "contents": body["contents"], **others}
        return {"generateContentRequest": request}  # COUNT-2

    def _credential(self) -> str:
        if self._key is None:  # The client was made under `diverted`, and has outlived it.
            raise InvalidRequest(_NO_KEY)
        return self._key

    def _collection_name(self, collection: str) -> str:
        return collection

    def _url(self, name: str) -> str:
        return f"{self.base_url}/{name}"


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
        super().__init__(base_url)
        self._take_credential(token, api_key)
        if project is not None and not _fits(names.PROJECT, project):
            raise InvalidRequest(f"{project!r} is not a project's id or number, as a string")
        if location is not None and not _fits(names.LOCATION, location):
            raise InvalidRequest(
                f"{location!r} is not a location such as 'global' or 'us-central1'"
            )
        if not base_url and project is None and api_key is None:
            raise InvalidRequest("Vertex needs project= (an id or a number) or base_url=")

        url = names.read_base_url(base_url or f"https://{_host(location or 'global')}")
        self.location = _agreed("location", location, names.location_in(url)) or "global"
        project = _agreed("project", project, names.project_in(url))
        self._parent = None
        if project is not None:
            self._parent = Parent(project, self.location)
        has_place_for_location = project is not None or (base_url and names.location_in(url))
        if api_key is not None and self.location != "global" and not has_place_for_location:
            raise InvalidRequest("express mode is global; for another location, give project= too")
        self._read_address(url, is_express=api_key is not None)

    def _read_address(self, url: str, is_express: bool) -> None:
        """Find the gateway and the root in a base URL, in one of the three ways above."""
        self._root: str | None  # The URL up to the API's version, or None if that is hidden.
        models = _under(self._parent, _GOOGLE_MODELS)  # URL-2, AUTH-4
        if self._parent is not None and url.endswith(f"/{self._parent.path}"):
            url += f"/{_GOOGLE_MODELS}"
        names_project = names.project_in(url) is not None

        if url.endswith(f"/{models}"):
            self.base_url, self._root = url, url.removesuffix(f"/{models}")
            self.gateway, _ = names.split_version(self._root, "v1")
            if self.gateway == self._root:
                self._hidden_path = "/v1"
        elif url.endswith(f"/{_GOOGLE_MODELS}") and not names_project:  # URL-8
            raise InvalidRequest("base_url has no place for the project; give one or the other")
        elif (self._parent is not None or is_express) and not names_project:
            self.gateway, version = names.split_version(url, "v1")
            self._root = f"{self.gateway}/{version}"
            self.base_url = f"{self._root}/{models}"
        else:
            self.base_url = self.gateway = url
            self._root = None
            self._hidden_path = f"/v1/projects/-/locations/{self.location}/{_GOOGLE_MODELS}"

    def model_name(self, model: str) -> str:
        name = names.read_model(model)
        if name.collection == "tunedModels":
            raise InvalidRequest(f"{model!r} is a model of the Developer API; use Client()")
        parent = self._parent_for(model, name.parent)
        collection, model_id = name.collection, name.id
        if collection is None and (short := re.fullmatch(r"([a-z0-9-]+)%2F(.+)", model_id)):
            collection, model_id = f"publishers/{short[1]}/models", short[2]  # URL-7
        return _under(parent, f"{collection or _GOOGLE_MODELS}/{model_id}")

    def model_url(self, model: str) -> str:
        if self._root is None:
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

    def catalogue_headers(self) -> dict[str, str]:
        if self._parent is None or self._key_header != "authorization":
            return {}
        return {"x-goog-user-project": self._parent.project}  # AUTH-5

    def resource_name(self, collection: str, name: str) -> str:
        parent, resource_id = names.read_resource(collection, name)
        # URL-8: a full name is Google's own, and is followed as it stands.
        return f"{self._collection_name(collection, parent)}/{resource_id}"

    def upload_url(self) -> str:
        raise _no_files()

    def count_body(self, model: str, body: Json) -> Json:
        if field(body, "cachedContent") is not None:
            raise InvalidRequest(
                "Vertex cannot count with cached_content; count without it, and add the "
                "totalTokenCount in the cache's usageMetadata"
            )
        return _pick(
            body, ("contents", "systemInstruction", "tools", "generationConfig")
        )  # COUNT-3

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
            raise InvalidRequest(f"Vertex has no service tier {tier!r}")
        return body, {"x-vertex-ai-llm-shared-request-type": name}

    def _take_credential(self, token: str | Callable[[], str] | None, api_key: str | None) -> None:
        self._secret: str | Callable[[], str]
        if (token is None) == (api_key is None):
            raise InvalidRequest("Vertex needs either token= or, in express mode, api_key=")
        if api_key is not None:
            self._secret = _checked_credential("the API key", api_key)
            return
        self._key_header = "authorization"
        if callable(token):
            self._secret, self.renewable = token, True
        else:
            self._secret = _checked_credential("the Vertex token", token)

    def _credential(self) -> str:
        if isinstance(self._secret, str):
            return self._secret
        try:
            token = self._secret()  # AUTH-3: it is asked on every attempt.
        except Exception as error:
            raise InvalidRequest(f"the token function raised {type(error).__name__}") from error
        return _checked_credential("the token function's result", token)

    def _parent_for(self, name: str, named: Parent | None) -> Parent | None:
        """Return the parent that a name holds, or else the client's. They must agree (URL-8)."""
        if named is None:
            return self._parent
        if named.location != self.location:
            raise InvalidRequest(
                f"{name!r} is in the location {named.location}, and this client is for "
                f"{self.location}; make a client with location={named.location!r}"
            )
        ours = self._parent
        if ours is None or ours.project == named.project:
            return named
        # Google writes a project's number in names, where its owner writes its id. We cannot
        # compare the two, so such a name is followed as it stands.
        if ours.project.isdigit() != named.project.isdigit():
            return named
        raise InvalidRequest(
            f"{name!r} is in the project {named.project}, and this client is for "
            f"{ours.project}; make a client with project={named.project!r}"
        )

    def _collection_name(self, collection: str, parent: Parent | None = None) -> str:
        if collection == "files":
            raise _no_files()
        parent = parent or self._parent
        if parent is None:
            raise _no_project()
        return _under(parent, collection)

    def _url(self, name: str) -> str:
        if self._root is None:
            raise _no_project()
        return f"{self._root}/{name}"


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _fits(pattern: str, value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(pattern, value) is not None


def _checked_credential(what: str, value: object) -> str:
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
        raise InvalidRequest(f"{what}={given!r} contradicts base_url, which names {in_url!r}")
    return given or in_url


def _under(parent: Parent | None, name: str) -> str:
    if parent is None:
        return name
    return f"{parent.path}/{name}"


def _pick(body: Json, wanted: tuple[str, ...]) -> Json:
    return {name: field(body, name) for name in wanted if field(body, name) is not None}


def _no_project() -> InvalidRequest:
    return InvalidRequest(
        "this call needs a client with project=, or with a base_url that ends in "
        f"/projects/P/locations/L/{_GOOGLE_MODELS}"
    )


def _no_files() -> InvalidRequest:
    return InvalidRequest("Vertex has no Files API; pass a gs:// URI to gemini_ref.part()")
