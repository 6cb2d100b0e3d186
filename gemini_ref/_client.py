"""The client: the public calls, each put together from the folders below it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ._errors import ProtocolError
from ._http.session import Session
from ._http.stream import Stream, stream_of
from ._request.endpoints import Developer, Endpoint, Vertex
from ._request.options import Options, combine
from ._request.prepare import messages_in, prepare_count, request_for
from ._resources.by_content import Made
from ._resources.collections import Caches, Files, Models
from ._rules.tables import BUNDLED, Tables, check_tables
from ._turn.reply import Reply

if TYPE_CHECKING:
    from decimal import Decimal

    from typing_extensions import Unpack

    from ._chat.chat import Chat
    from ._jobs.arguments import Arguments
    from ._jobs.job import Job
    from ._jobs.results import JobProgress, JobResult, Plan

_Row = TypeVar("_Row")
_Item = str | Mapping[str, Any] | os.PathLike[str]
Contents = _Item | Sequence[_Item]


class Client:
    """A blocking client for the Gemini Developer API. `Client.vertex` makes one for Vertex.

    The key is `api_key`, else GEMINI_API_KEY, else GOOGLE_API_KEY. The server is `base_url`, else
    GOOGLE_GEMINI_BASE_URL, else Google's. `tables` replaces the bundled rule tables. Any option of
    `generate` can be given here, as the default for every call.

    Keep one client for the whole program. It reuses its connections, serves any number of threads,
    and survives `fork`. `client.caches`, `client.files` and `client.models` manage what Google
    stores. Raises `InvalidRequest` if there is no key, or an argument is invalid.
    """

    caches: Caches
    files: Files
    models: Models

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
        token: str | Callable[[], str] | None = None,
        project: str | None = None,
        location: str | None = None,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        tables: Tables = BUNDLED,
        **defaults: Unpack[Options],
    ) -> Client:
        """Return a client for Vertex AI. No variable or credentials file is read for it.

        Give `token` and `project`, and a `location` unless it is "global". `token` is an OAuth2
        access token, or a function that returns one and is asked before every request. For
        Vertex's express mode, give only `api_key`.

        `base_url` is a gateway's address, after which Vertex's own path is added. Or it is the
        whole address, up to `/publishers/google/models`, and then `project` can be left out.
        Raises `InvalidRequest` if the arguments contradict each other.
        """
        client = cls.__new__(cls)
        client._start(Vertex(token, project, location, base_url, api_key), tables, defaults)
        return client

    def _start(self, endpoint: Endpoint, tables: Tables, defaults: Options) -> None:
        check_tables(tables)
        self._defaults = combine({}, defaults)
        self._session = Session(endpoint, tables)
        self._made: Made = {}
        self.caches = Caches(self._session, self._defaults, self._made)
        self.files = Files(self._session, self._defaults, self._made)
        self.models = Models(self._session, self._defaults, self._made)

    def generate(self, model: str, contents: Contents, **options: Unpack[Options]) -> Reply:
        """Ask a model, and return its whole answer.

        `model` is an id such as "gemini-3.8-flash". `contents` is a string, a `Path`, a part from
        `gemini_ref.part`, a list of those, or a list of messages.

        The result is a `Reply`, with `text`, `tool_calls`, `usage` and `cost()`. A refusal or a
        spent budget is a reply too, so check `reply.ok` or call `reply.raise_for_stop()`.

        Options for the answer:

        - `system`: the system instruction, as text or the `Path` of a text file.
        - `max_output_tokens` (or `max_tokens`): the budget for thinking and output together.
        - `stop_sequences` (or `stop`): a string, or a list of them, at which the answer ends.
        - `temperature`, `top_p`, `top_k`, `seed`: sampling. Newer models take only the seed.
        - `thinking_level`: "off", "minimal", "low", "medium", "high", "xhigh" or "max".
        - `thinking_budget`: tokens for thinking, in place of a level, on models that take one.
        - `thinking_force`: "level" or "budget", the form in which a level is sent.
        - `include_thoughts`: also get summaries of the thinking, in `reply.thoughts`.
        - `response_schema`: a type or a JSON Schema for the answer. Read it with `reply.json`.
        - `tools`, `tool_config`: functions and hosted tools. Only a chat runs the functions.
        - `cached_content`: a cache from `client.caches`, or its name.
        - `safety_settings`: Google's list, or a dict of categories and thresholds.
        - `labels`: strings for billing reports.
        - `service_tier`: "standard", "flex" or "priority".
        - `generation_config`, `extra_body`: any other field of Google's, merged in.

        Options for the request:

        - `headers`: more HTTP headers.
        - `strict`: False sends even what the model is known to refuse or ignore.
        - `unary`: True asks for one response. By default the answer is streamed underneath.
        - `timeout`: seconds of waiting on one request (1,200).
        - `deadline`: seconds for the whole answer, with all its retries (no limit).
        - `max_retries`: attempts after the first, on a network error or an overload (2).
        - `backoff`: the longest first wait between them, in seconds (1).
        - `retry_rate_limits`: True also waits out a per-minute 429.
        - `max_response_bytes`: the limit for one response (64 MiB, or 5 MB if unary).

        Options for a long answer, which takes several requests, or hops:

        - `automatic_continuation`: False returns after each hop.
        - `continuation_token`: the token from which to go on.
        - `max_continuation_retries`: the retries for each hop (as `max_retries`).
        - `delivery`: whether a stream gives text at once ("live") or when it is safe ("committed").

        Every error is a `GeminiError`, whose `partial` is the answer so far, if there is any:

        - `InvalidRequest`: the arguments are wrong, and the request was not sent.
        - `APIError`: Google refused it, or failed.
        - `NetworkError`: there was no connection, a time-out, or a cut response.
        - `ProtocolError`: the response is not Gemini's, or is over a limit.
        """
        return self._stream(model, contents, options, delivers=False).read()

    def stream(self, model: str, contents: Contents, **options: Unpack[Options]) -> Stream:
        """Ask a model, and return its answer as a `Stream` that gives it as it is written.

        The arguments are those of `generate`, and are checked at once. The request goes out when
        you start to iterate, and any other error is raised from there.
        """
        return self._stream(model, contents, options, delivers=True)

    def count_tokens(self, model: str, contents: Contents, **options: Unpack[Options]) -> int:
        """Return the number of tokens in the prompt that `generate` would send.

        It takes the same arguments and refuses the same mistakes, with one exception: the contents
        may end with a turn of the model's, so that a chat's history can be counted.
        """
        session, merged = self._session, combine(self._defaults, options)
        url, body = prepare_count(session.endpoint, session.tables, model, contents, merged)
        count = session.call("POST", url, body, merged).get("totalTokens")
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

        `history` carries on from an earlier `chat.history`. One message takes at most `max_rounds`
        requests. With `summarize_at`, older turns are replaced by a summary once the context holds
        that many tokens. The options are those of `generate`, and hold for every message.
        """
        from ._chat.chat import Chat  # Not at the top: most programs start sooner without it.

        merged = combine(self._defaults, options)
        return Chat(self._session, model, merged, history, max_rounds, summarize_at)

    def map(
        self,
        model: str,
        items: Iterable[_Row],
        prompt: Callable[[_Row], Contents] | None = None,
        journal: str | os.PathLike[str] | None = None,
        concurrency: int = 8,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        max_cost: float | Decimal | None = None,
        batch: bool = False,
        progress: Callable[[JobProgress], object] | None = None,
        retry_failed: bool = False,
        wait: bool = True,
        **options: Unpack[Options],
    ) -> Job[_Row]:
        """Ask a model about each of many items, and return a `Job` that yields the results.

        `items` is any iterable, and is read lazily. `prompt` turns an item into contents; without
        it, each item is contents. The options are those of `generate`, and hold for every row.

        Results come in the order of the items. A row that is refused, cut off or invalid, or that
        does not fit `response_schema`, is not `ok`, and the job goes on.

        - `journal`: a file that keeps each answer. Run the job again with it, and only the rows
          that have none are bought. By default it is temporary.
        - `retry_failed`: True also buys again the answers that are not `ok`. Those that were cut
          off need only a higher `max_output_tokens`.
        - `concurrency`: how many rows are in flight at once.
        - `requests_per_minute`, `tokens_per_minute`: limits under which requests are spread out.
        - `max_cost`: dollars for the whole journal. It is passed by one request at most.
        - `batch`: True runs the job on Google's Batch service, at half the price. That needs a
          journal and the Developer API, and takes no `max_cost`.
        - `wait`: False makes iterating raise `JobStopped` where it would wait for a batch.
        - `progress`: a function that gets a `JobProgress`.

        Raises `InvalidRequest` if an argument is wrong. Iterating raises `JobStopped` at
        `max_cost`, or on a fault that every row would share, such as a bad key. Nothing is sent
        until you iterate, except with `batch=True`: then this call hands the rows to Google, and
        can raise `JobStopped` itself.
        """
        given = dict(locals())
        # Not at the top: they need sqlite3 and threads, which most programs do not.
        from ._jobs.batch.batches import Batches
        from ._jobs.workers import Workers

        arguments = self._job_arguments(given)
        return Batches(arguments) if arguments.batch else Workers(arguments)

    def plan(
        self,
        model: str,
        items: Iterable[_Row],
        *arguments: Any,
        each: Callable[[JobResult[_Row]], object] | None = None,
        **keywords: Any,
    ) -> Plan:
        """Return what `map` would do with the same arguments. It sends and changes nothing.

        It reads every item, and runs `prompt` for it. `each` is given a `JobResult` for every row,
        with what the journal holds. If that is nothing yet, its `error` is a `JobStopped`.
        """
        import inspect

        from ._jobs.plan import plan

        given = inspect.signature(self.map).bind(model, items, *arguments, **keywords)
        given.apply_defaults()
        return plan(self._job_arguments(given.arguments), each)

    def _job_arguments(self, given: Mapping[str, Any]) -> Arguments:
        from ._jobs.arguments import Arguments

        options = combine(self._defaults, given["options"])
        return Arguments(self._session, self._made, options, given)

    def close(self) -> None:
        """Close every connection. Leaving a `with` block does this too.

        Any thread can call it. Calls that are under way then fail at once, whether they are
        connecting, reading or waiting to retry, and nothing more is sent.
        """
        self._session.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client for {self._session.endpoint.base_url}>"

    def _stream(self, model: str, contents: Contents, options: Options, delivers: bool) -> Stream:
        session, merged = self._session, combine(self._defaults, options)
        messages = messages_in(contents)
        request = request_for(session.endpoint, session.tables, model, messages, merged)
        return stream_of(session, request, delivers=delivers)


def session_of(client: Client) -> Session:
    """Return a client's session. It is for the command and the recorder, and is not public."""
    return client._session
