"""Checks the arguments of a job. The signature of `Client.map` lists them, with their defaults."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sized
from decimal import Decimal
from typing import Any

from .._errors import InvalidRequest
from .._http.session import Session
from .._request import prepare, tool_entries
from .._request.options import Check
from .._resources.by_content import Made
from .._schema.checker import Checker
from .._schema.digits import builtin_number
from ..wire import Json
from .results import JobProgress

MAX_CONCURRENCY = 1000  # Each is a thread and a connection.


def _is_rows(items: object) -> bool:
    is_one_thing = isinstance(items, (str, bytes, os.PathLike))
    return not is_one_thing and (isinstance(items, Iterable) or hasattr(items, "__getitem__"))


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float, Decimal) and math.isfinite(value) and value >= 0


_ROWS = Check(_is_rows, "a list or another iterable of rows")
_FUNCTION = Check(lambda value: value is None or callable(value), "a function")
_PATH = Check(lambda value: value is None or isinstance(value, (str, os.PathLike)), "a file's path")
_AT_ONCE = Check(
    lambda value: type(value) is int and 1 <= value <= MAX_CONCURRENCY,
    f"a whole number from 1 to {MAX_CONCURRENCY:,}",
)
_RATE = Check(lambda value: value is None or (_is_amount(value) and value > 0), "a number above 0")
_DOLLARS = Check(lambda value: value is None or _is_amount(value), "a number, 0 or more")
_FLAG = Check(lambda value: isinstance(value, bool), "True or False")


class Arguments:
    """What one job was asked to do, and the client that does it. All of it has been checked."""

    def __init__(
        self, session: Session, made: Made, options: Mapping[str, Any], given: Mapping[str, Any]
    ) -> None:
        def take(name: str, check: Check) -> Any:
            value = builtin_number(given[name])
            if not check.passes(value):
                shown = repr(value) if isinstance(value, (int, float)) else type(value).__name__
                raise InvalidRequest(f"{name} must be {check.expected}, not {shown}", option=name)
            return value

        self.session, self.made, self.options = session, made, options
        self.model: str = given["model"]
        self.items: Iterable[Any] = take("items", _ROWS)
        self.total = len(self.items) if isinstance(self.items, Sized) else None
        self.prompt: Callable[[Any], object] | None = take("prompt", _FUNCTION)
        self.progress: Callable[[JobProgress], object] | None = take("progress", _FUNCTION)
        self.journal: str | os.PathLike[str] | None = take("journal", _PATH)
        self.concurrency: int = take("concurrency", _AT_ONCE)
        self.requests_per_minute = float(take("requests_per_minute", _RATE) or math.inf)
        self.tokens_per_minute = float(take("tokens_per_minute", _RATE) or math.inf)
        cap = take("max_cost", _DOLLARS)
        self.max_cost = None if cap is None else Decimal(str(cap))  # 0.1 is a tenth, exactly.
        self.batch: bool = take("batch", _FLAG)
        self.retry_failed: bool = take("retry_failed", _FLAG)
        self.wait: bool = take("wait", _FLAG)

        # The rows of a query in SQLAlchemy have a method of this name.
        if hasattr(self.items, "columns") and not callable(self.items.columns):
            raise InvalidRequest(
                "a DataFrame gives its columns when it is iterated, and not its rows",
                option="items",
                advice='pass df.to_dict("records"), or with Polars df.to_dicts()',
            )
        self._check_options()
        self.model_id = session.endpoint.model_url(self.model).rpartition("/")[2]
        self.policy = session.policy(options)
        self.schema = options.get("response_schema")  # What `reply.json` is to read.
        if isinstance(self.schema, Mapping):
            self.schema = Checker(self.schema)  # JOB-2: it refuses what it cannot check.
        if self.batch:
            self._check_batch()
        elif not self.wait:
            raise InvalidRequest("only a batch can go on while nobody waits for it", option="batch")
        else:
            session.check_descriptors(min(self.concurrency, self.total or self.concurrency))

    def request(self, messages: list[Json], options: Mapping[str, Any]) -> prepare.Request:
        """Return the request for one row's messages."""
        endpoint, tables = self.session.endpoint, self.session.tables
        return prepare.request_for(endpoint, tables, self.model, messages, options)

    def _check_options(self) -> None:
        if "continuation_token" in self.options:
            raise InvalidRequest(
                "a continuation token resumes one answer, so a job cannot take it",
                option="continuation_token",
            )
        prepare.check_options(self.session.endpoint, self.session.tables, self.model, self.options)
        if names := tool_entries.automatic_names(self.options.get("tools") or ()):  # JOB-2
            raise InvalidRequest(
                f"a job runs no function, so a row that calls {names[0]} would have no answer",
                option="tools",
                advice=f"use a chat, or pass g.tools.manual({names[0]}) to get the calls",
            )

    def _check_batch(self) -> None:
        """JOB-19: refuse what the Batch service cannot do."""
        if self.session.endpoint.backend != "developer":
            raise InvalidRequest(
                "a batch needs the Developer API: Vertex's batches are another service, which "
                "reads from Cloud Storage or BigQuery",
                option="batch",
            )
        if self.max_cost is not None:
            raise InvalidRequest(
                "a batch cannot keep a cap on cost, since Google reports none until it is over",
                option="max_cost",
                advice="leave out max_cost, and see client.plan for the most that it can cost",
            )
        if self.journal is None:
            raise InvalidRequest(
                "a batch needs a journal, so that a second run finds it and does not buy it again",
                option="journal",
                advice="pass journal=, the path of a file",
            )
        if "service_tier" in self.options:
            raise InvalidRequest(
                "a batch has its own rate, and takes no tier",
                option="service_tier",
                advice="pass service_tier=None",
            )
