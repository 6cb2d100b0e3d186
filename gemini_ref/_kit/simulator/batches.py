"""The simulator's Batch service, in the shapes of recorded traffic and with its habits.

A batch is PENDING when it is created, RUNNING when it is first asked for, and over at the next
look. Its rows are then answered like any other request: from the script, by `answer_with`, or with
stock answers. As at Google, results come in another order than the input, claim the standard tier,
and are missing from the list, whose counts are stale. `BatchFaults` adds the rarer faults.
"""

import itertools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from ..._rules.tables import BUNDLED
from . import validate
from .call import Json
from .fields import normalize
from .server import Refusal, Request, Response, document, encode, error_body, page

_TYPE = "type.googleapis.com/google.ai.generativelanguage.v1main.GenerateContentBatch"
_CREATE = re.compile(r"/v1\w*/models/(?P<model>[^/:]+):batchGenerateContent")
_BATCH = re.compile(r"/v1\w*/batches(?:/(?P<id>[^/:]+)(?P<cancel>:cancel)?)?")
_DOWNLOAD = re.compile(r"(?P<direct>/download)?/v1\w*/files/batch-(?P<id>[^/:]+):download")
_GRPC_CODES = {row["status"]: row["grpc"] for row in BUNDLED["codes"]["rows"]}
_ID_LENGTH = 36
_PAGE_SIZE = 5


@dataclass
class BatchFaults:
    """What goes wrong with batches. Set its fields at any time. A count is used up as it acts."""

    hold: bool = False  # Batches stay RUNNING for as long as this is true.
    ending: str = "SUCCEEDED"  # Or "FAILED" or "EXPIRED", which have no results.
    max_open: int = 100  # One more unfinished batch gets a 429.
    refused_creates: list[int] = field(default_factory=list)  # HTTP statuses. No batch is made.
    lost_creates: int = 0  # The batch is made, but the connection drops before the answer.
    stale_lists: int = 0  # The list lacks the newest batch.
    late_results: int = 0  # The batch is SUCCEEDED, but does not yet name its file of results.
    cut_downloads: int = 0  # The connection drops half-way through the results.
    # Gets the rows of results, and returns those to serve: fewer, repeated or damaged.
    edit_results: Callable[[list[Json]], list[Any]] | None = None

    def use(self, count: str) -> bool:
        """Return whether a counted fault is to happen now."""
        left = getattr(self, count)
        setattr(self, count, max(left - 1, 0))
        return bool(left)


@dataclass
class Batch:
    """One batch. Each of its `rows` has a request, and a key or metadata."""

    name: str
    model: str
    rows: list[Json]
    described: Json  # Its displayName and its input file, if it has them.
    headers: dict[str, str] = field(repr=False)
    state: str = "PENDING"
    results: list[Any] = field(default_factory=list)
    successes: int = 0
    created: str = field(default_factory=lambda: _now())
    ended: str | None = None


class Batches:
    """The batches of one simulator. `made` holds them by name, oldest first."""

    def __init__(
        self, generate: Callable[[Request], Response], read_file: Callable[[str], bytes]
    ) -> None:
        self.faults = BatchFaults()
        self.made: dict[str, Batch] = {}
        self._generate = generate
        self._read_file = read_file
        self._numbers = itertools.count(1)

    def respond(self, request: Request, url: str) -> Response | None:
        """Return the response to a request about batches, or None if it is about something else."""
        path = request.path
        match = _CREATE.fullmatch(path) or _DOWNLOAD.fullmatch(path) or _BATCH.fullmatch(path)
        if match is None:
            return None
        validate.check_credentials(request)
        if match.re is _CREATE and request.method == "POST":
            return self._create(request, match["model"])
        if match.re is _DOWNLOAD and request.method == "GET":
            if not match["direct"]:
                location = {"location": f"{url}/download{request.target}"}
                return document(error_body(302, "The file is elsewhere."), 302, location)
            return self._download(self._find(match["id"]))
        if match.re is _BATCH and not match["id"] and request.method == "GET":
            return self._list(request)
        if match.re is _BATCH and match["id"]:
            batch = self._find(match["id"])
            if match["cancel"] and request.method == "POST":
                if batch.ended is None:
                    batch.state, batch.ended = "CANCELLED", _now()
                return document({})
            if not match["cancel"] and request.method == "DELETE":
                del self.made[batch.name]
                return document({})
            if not match["cancel"] and request.method == "GET":
                self._advance(batch)
                late = batch.state == "SUCCEEDED" and self.faults.use("late_results")
                return document(_operation(batch, with_output=not late))
        raise Refusal(f"There is no method at {request.method} {path}.", 404)

    def _find(self, batch_id: str) -> Batch:
        if not re.fullmatch(f"[a-z0-9]{{{_ID_LENGTH}}}", batch_id):
            raise Refusal("That is not the name of a batch.")
        if f"batches/{batch_id}" not in self.made:
            raise Refusal(f"batches/{batch_id} is not found.", 404)
        return self.made[f"batches/{batch_id}"]

    def _create(self, request: Request, model: str) -> Response:
        if self.faults.refused_creates:
            raise Refusal("A scripted refusal of a batch.", self.faults.refused_creates.pop(0))
        if sum(batch.ended is None for batch in self.made.values()) >= self.faults.max_open:
            raise Refusal("Too much is waiting in batches already.", 429)
        given = normalize(request.body, "BatchGenerateContentRequest", "developer").get("batch", {})
        described = {}
        if display_name := given.get("displayName"):
            described["displayName"] = display_name
        source = given.get("inputConfig", {})
        if file := source.get("fileName"):
            described["inputConfig"] = {"fileName": file}
            rows = _parse_lines(self._read_file(file))
        else:
            rows = source.get("requests", {}).get("requests", [])
        _check_rows(rows)

        name = f"batches/b{next(self._numbers):0{_ID_LENGTH - 1}}"
        batch = self.made[name] = Batch(name, model, rows, described, request.headers)
        if self.faults.use("lost_creates"):
            return Response(status=0, end="drop")
        return document(_operation(batch, with_output=False))

    def _advance(self, batch: Batch) -> None:
        if batch.state == "PENDING":
            batch.state = "RUNNING"
        elif batch.state == "RUNNING" and not self.faults.hold:
            if self.faults.ending == "SUCCEEDED":
                results = [self._answer(batch, row) for row in batch.rows]
                batch.successes = sum("response" in result for result in results)
                batch.results = results[1::2] + results[::2]
                if self.faults.edit_results is not None:
                    batch.results = self.faults.edit_results(batch.results)
            batch.state, batch.ended = self.faults.ending, _now()

    def _answer(self, batch: Batch, row: Json) -> Json:
        """Return one row's result: what a unary call gets, or its error with a gRPC code."""
        echoed: Json = {name: row[name] for name in ("key", "metadata") if name in row}
        target = f"/v1beta/models/{batch.model}:generateContent"
        try:
            response = self._generate(
                Request("POST", target, batch.headers, encode(row["request"]), connection=0)
            )
        except Refusal as refusal:
            response = document(error_body(refusal.code, str(refusal)))
        data = b"".join(step for step in response.steps if isinstance(step, bytes))
        try:
            answer = json.loads(data)
        except ValueError:  # A scripted drop. No row of a batch has a connection to lose.
            answer = error_body(500, "The row could not be finished.")
        if "error" in answer:
            error = error_body(answer["error"].get("code"), answer["error"].get("message"))["error"]
            code = _GRPC_CODES[error["status"]]
            return {"error": {"code": code, "message": error["message"]}, **echoed}
        if "usageMetadata" in answer:
            from_file = "inputConfig" in batch.described
            tier = "SERVICE_TIER_STANDARD" if from_file else "standard"
            answer["usageMetadata"]["serviceTier"] = tier
        return {"response": answer, **echoed}

    def _list(self, request: Request) -> Response:
        batches = list(reversed(self.made.values()))
        if self.faults.use("stale_lists"):
            del batches[:1]
        entries = [_operation(batch, with_output=False) for batch in batches]
        for batch, entry in zip(batches, entries, strict=True):
            entry["metadata"]["batchStats"] = _counts(len(batch.rows), None)
        return page(request, "operations", entries, _PAGE_SIZE)

    def _download(self, batch: Batch) -> Response:
        if batch.state != "SUCCEEDED" or "inputConfig" not in batch.described:
            raise Refusal(f"{batch.name} has no file of results.", 404)
        lines = [row if isinstance(row, bytes) else encode(row) for row in batch.results]
        data = b"".join(line + b"\n" for line in lines)
        headers = {"content-type": "application/jsonl"}
        if self.faults.use("cut_downloads"):
            return Response([data[: len(data) // 2]], 200, headers, "length", "drop")
        return Response([data], 200, headers, "length")


def _operation(batch: Batch, *, with_output: bool) -> Json:
    """Return a batch as the API describes it. Its output stands twice."""
    succeeded = batch.state == "SUCCEEDED"
    metadata = {
        "@type": _TYPE,
        "model": f"models/{batch.model}",
        **batch.described,
        "createTime": batch.created,
        "updateTime": batch.ended or batch.created,
        "batchStats": _counts(len(batch.rows), batch.successes if succeeded else None),
        "state": f"BATCH_STATE_{batch.state}",
        "name": batch.name,
    }
    operation: Json = {"name": batch.name, "metadata": metadata}
    if batch.ended is not None:
        metadata["endTime"] = batch.ended
        operation["done"] = True
        if not succeeded:  # Even a cancelled batch has the code of an internal error.
            operation["error"] = {"code": 13, "message": f"{batch.name} did not succeed."}
    if succeeded and with_output:
        output: Json = {"inlinedResponses": {"inlinedResponses": batch.results}}
        if "inputConfig" in batch.described:
            output = {"responsesFile": batch.name.replace("batches/", "files/batch-")}
        metadata["output"] = output
        operation["response"] = {"@type": _TYPE + "Output", **output}
    return operation


def _counts(total: int, successes: int | None) -> Json:
    """Return `batchStats`, whose numbers are strings, and whose zeros are left out."""
    counts = {"requestCount": total, "pendingRequestCount": total}
    if successes is not None:
        counts.update(
            pendingRequestCount=0,
            successfulRequestCount=successes,
            failedRequestCount=total - successes,
        )
    return {name: str(count) for name, count in counts.items() if count}


def _parse_lines(data: bytes) -> list[Any]:
    try:
        return [json.loads(line) for line in data.split(b"\n") if line.strip()]
    except (ValueError, RecursionError):
        raise Refusal("A line of the batch's input is not JSON.") from None


def _check_rows(rows: list[Any]) -> None:
    """One malformed row is enough to refuse a whole batch."""
    if not rows:
        raise Refusal("A batch needs requests, inline or in a file of JSON Lines.")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict) or not isinstance(row.get("request"), dict):
            raise Refusal(f"Row {number} of the batch has no request.")
        if "serviceTier" in normalize(row["request"], "GenerateContentRequest", "developer"):
            raise Refusal(f"Row {number} of the batch names a service tier.")


def _now() -> str:
    return f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%S.%f}000Z"  # Google gives 9 decimals.
