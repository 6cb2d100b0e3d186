"""The client: the public calls, each put together from the modules below it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._chat.chat import Chat
from ._errors import InvalidRequest, ProtocolError
from ._http.session import Session
from ._http.stream import Stream, stream_of
from ._request import prepare as request
from ._request.endpoints import Developer, Endpoint, Vertex
from ._request.options import Options, combine
from ._resources.collections import Caches, Files, Models
from ._rules import profiles
from ._rules.tables import BUNDLED, Tables
from ._turn.reply import Reply

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Item = str | Mapping[str, Any] | os.PathLike[str]
Contents = _Item | Sequence[_Item]


class Client:
    """A blocking client for the Developer API; `Client.vertex` makes one for Vertex.

    The key is `api_key`, else GEMINI_API_KEY, else GOOGLE_API_KEY. Any option of a call can be
    given here as its default. One client can serve many threads, and survives `fork`.
    """

    def __init__(
        self,
        api_key: str | None = None,
        base_url: str | None = None,
        *,
        tables: Tables = BUNDLED,
        **defaults: Unpack[Options],
    ) -> None:
        self._start(Developer(api_key, base_url), tables, defaults)

    @classmethod
    def vertex(
        cls,
        token: str | Callable[[], str],
        project: str | None = None,
        location: str | None = None,
        *,
        base_url: str | None = None,
        tables: Tables = BUNDLED,
        **defaults: Unpack[Options],
    ) -> Client:
        """Return a client for Vertex. `token` is an OAuth2 access token, or a function for one.

        Give `project` and a `location` ("global" by default), or a `base_url` that ends in
        `/publishers/google/models`.
        """
        client = cls.__new__(cls)
        client._start(Vertex(token, project, location, base_url), tables, defaults)
        return client

    def _start(self, endpoint: Endpoint, tables: Tables, defaults: Options) -> None:
        if not isinstance(tables, Tables):
            raise InvalidRequest("tables must be made with gemini_ref.Tables(prices=...)")
        self._defaults = combine({}, defaults)
        self._session = Session(endpoint, tables)
        self.caches = Caches(self._session, self._defaults)
        self.files = Files(self._session, self._defaults)
        self.models = Models(self._session, self._defaults)

    def generate(self, model: str, contents: Contents, **options: Unpack[Options]) -> Reply:
        """Return the whole answer. A refusal or a cut-off answer is a reply that is not `ok`."""
        return self._stream(model, contents, options, delivers=False).read()

    def stream(self, model: str, contents: Contents, **options: Unpack[Options]) -> Stream:
        """Return the answer as it is written. The arguments are checked at once."""
        return self._stream(model, contents, options, delivers=True)

    def count_tokens(self, model: str, contents: Contents, **options: Unpack[Options]) -> int:
        """Return the size of the prompt that `generate` would send with the same arguments."""
        merged = combine(self._defaults, options)
        endpoint, tables = self._session.endpoint, self._session.tables
        url = endpoint.model_url(model) + ":countTokens"
        profile = profiles.profile(model, backend=endpoint.backend, tables=tables)
        body = request.build_body(endpoint, tables, profile, model, contents, merged)
        answer = self._session.call("POST", url, endpoint.count_body(model, body), merged)
        count = answer.get("totalTokens")
        if type(count) is not int or count < 0:
            raise ProtocolError("the response is not Gemini's: it has no count in totalTokens")
        return count

    def chat(
        self,
        model: str,
        *,
        history: Sequence[Mapping[str, Any]] | None = None,
        max_rounds: int = 25,
        summarize_at: int | None = None,
        **options: Unpack[Options],
    ) -> Chat:
        """Start a conversation, in which Python functions given as `tools` are run for the model.

        One message takes at most `max_rounds` requests. With `summarize_at`, older turns are
        replaced by a summary once the context holds that many tokens.
        """
        merged = combine(self._defaults, options)
        return Chat(self._session, model, merged, history, max_rounds, summarize_at)

    def close(self) -> None:
        """Close every connection. Calls that are under way fail."""
        self._session.transport.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client for {self._session.endpoint.base_url}>"

    def _stream(self, model: str, contents: Contents, options: Options, delivers: bool) -> Stream:
        session, merged = self._session, combine(self._defaults, options)
        prepared = request.prepare(session.endpoint, session.tables, model, contents, merged)
        return stream_of(session, prepared, delivers=delivers)
