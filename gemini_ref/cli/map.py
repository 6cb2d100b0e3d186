"""`map`: one prompt for each row of a file, run as a job that the same command resumes."""

from __future__ import annotations

import argparse
import base64
import contextlib
import functools
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from decimal import Decimal
from typing import Any

from .._client import Client
from .._errors import InvalidRequest, JobStopped
from .._jobs.job import MAX_CONCURRENCY, Job, JobProgress, JobResult
from ..wire import Json
from . import _arguments as arguments
from . import _attachments as attachments
from . import _failures as failures
from . import _inputs as inputs
from . import _rows as rows
from . import _terminal as terminal
from ._rows import Row
from ._template import Template, folded

ABOUT = "ask the same question of every row of a file; prints JSON Lines"
EXAMPLES = [
    'gemini-ref map "Classify: {text}" tickets.csv --schema ticket.json',
    'gemini-ref map "Translate to French: {text}" phrases.txt --max-cost 2 --rpm 900',
    'gemini-ref map "List the totals" --each january.pdf february.pdf',
    'gemini-ref map "Summarise: {body}" articles.jsonl --batch',
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the template, the input, the job's limits, and the options of a call."""
    add = parser.add_argument
    add("template", help="the prompt, with {name} for a column, or {text} for a plain line")
    file = add("file", metavar="[file]", help="CSV, TSV, JSON Lines or lines; default: piped input")
    file.required = False  # With nargs="?", no option could stand before it until Python 3.12.
    add("--each", nargs="+", action="extend", metavar="FILE", help="a row for each attachment")
    add("--format", choices=rows.FORMATS, help="default: by the file's name, or its first lines")
    add("--encoding", default="utf-8", help="of the file; default: %(default)s")
    add("--dry-run", action="store_true", help="show the first prompt and the number of rows")
    journal = parser.add_mutually_exclusive_group().add_argument
    journal("--journal", metavar="FILE", help="default: a hidden file in the current folder")
    journal("--no-journal", action="store_true", help="keep nothing, and buy every row anew")
    workers, rate = arguments.whole_number(1, MAX_CONCURRENCY), arguments.whole_number(1, 10**12)
    add("--concurrency", type=workers, default=8, metavar="N", help="default: %(default)s")
    add("--requests-per-minute", "--rpm", type=rate, metavar="N", help="retries and hops count")
    add("--tokens-per-minute", "--tpm", type=rate, metavar="N", help="of input")
    add("--max-cost", type=_dollars, metavar="DOLLARS", help="for the whole journal")
    add("--batch", action="store_true", help="use Google's Batch service: half price, up to a day")
    add("--cancel", action="store_true", help="cancel the journal's batches, and send nothing")
    arguments.add_generation(parser)


def _dollars(text: str) -> Decimal:
    if not re.fullmatch(r"\$?([0-9]{1,12}\.?[0-9]*|\.[0-9]+)", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not an amount of dollars such as 2.50")
    return Decimal(text.removeprefix("$"))


def run(args: argparse.Namespace) -> int:
    """Check the whole input, then run the job. Return 1 if any row failed."""
    template = Template(inputs.argument_text(args.template, "the template"))
    options = inputs.options(args)
    journal = None if args.no_journal else args.journal or _default_journal(args.file)
    if args.cancel:
        return _cancel(args, journal)
    with contextlib.ExitStack() as stack:
        items: Any = _files(args, template) if args.each else _table(args, template, stack)
        if args.dry_run:
            _show_first(args, template, items)
            return 0
        if not items:
            terminal.note("the input has no rows")
            return 0
        client = stack.enter_context(inputs.client(args))
        prompt: Callable[[Row], Any] = functools.partial(_prompt, template)
        if args.each:
            prompt = functools.partial(_with_attachment, template, client)
        meter = _Meter(len(items), args.batch)
        stack.enter_context(terminal.ticking(meter.line))
        try:
            job = client.map(
                args.model,
                items,
                prompt=prompt,
                journal=journal,
                concurrency=args.concurrency,
                requests_per_minute=args.requests_per_minute,
                tokens_per_minute=args.tokens_per_minute,
                max_cost=args.max_cost,
                batch=args.batch,
                progress=meter.update if terminal.shows_status() else None,
                **options,
            )
            if args.batch:
                terminal.inform("waiting for Google's Batch service; it is safe to stop and return")
            return _print_all(job, journal, wants_json="response_schema" in options)
        except (JobStopped, KeyboardInterrupt):
            if journal is not None:
                terminal.note(
                    f"what has finished is in {journal}; the same command goes on from there"
                )
            raise


def _default_journal(file: str | None) -> str:
    """Return the journal's name. It is hidden, so that `--each *` does not take it for input."""
    if file is None or not os.path.isfile(file):
        return ".gemini-map.db"
    return f".{os.path.basename(file)[:50]}.gemini-map.db"


def _cancel(args: argparse.Namespace, journal: str | None) -> int:
    if journal is None or not os.path.exists(journal):
        raise InvalidRequest("there is no journal, so no batch to cancel; name it with --journal")
    with inputs.client(args) as client:
        client.map(args.model, [], journal=journal, batch=True).cancel()
    terminal.inform(f"Google has been asked to cancel every unfinished batch of {journal}")
    return 0


# The input


def _table(args: argparse.Namespace, template: Template, stack: contextlib.ExitStack) -> rows.Input:
    if not template.names:
        raise InvalidRequest(
            "the template names no column, so every row would get the same prompt; "
            'write it as in "Classify: {text}"'
        )
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    title = args.file
    if args.file in (None, "-"):
        if sys.stdin is None or sys.stdin.isatty():
            raise InvalidRequest("there are no rows: name a file, pipe one in, or use --each")
        title = "the piped input"
        shutil.copyfileobj(sys.stdin.buffer, copy)
    else:
        try:
            with open(args.file, "rb") as file:
                shutil.copyfileobj(file, copy)
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise InvalidRequest(f"cannot read {args.file!r}: {error.strerror}") from None
    copy.seek(0)
    table = rows.Input(copy, title, template.names, args.format, args.encoding)
    if table.skipped:
        terminal.inform(f"lines skipped above the header: {table.skipped}")
    return table


def _files(args: argparse.Namespace, template: Template) -> list[Row]:
    if args.file is not None:
        raise InvalidRequest("give a file of rows or --each, not both")
    for name in template.names:
        if folded(name) != "file":
            raise InvalidRequest(f"with --each the template can use only {{file}}, not {{{name}}}")
    for name in args.each:
        if not (arguments.is_uri(name) or os.path.isfile(name)):
            raise InvalidRequest(f"--each takes files and URIs, and {name!r} is neither")
    return [{"file": name} for name in args.each]


def _text(template: Template, row: Row) -> str:
    return template.fill(functools.partial(rows.field_text, row))


def _prompt(template: Template, row: Row) -> str:
    # A row of totals, or a blank cell, would buy an answer to a question with nothing in it.
    if not any(rows.field_text(row, name).strip() for name in template.names):
        raise InvalidRequest(f"nothing was sent, since {template.names[0]!r} is empty in this row")
    return _text(template, row)


def _with_attachment(template: Template, client: Client, row: Row) -> list[Json]:
    # An upload would get a new URI in every run, and so make a new row of the journal.
    loaded = attachments.load([arguments.Attachment(row["file"])])
    parts = attachments.as_parts(loaded, client, can_upload=False)
    text = _text(template, row)
    return [*parts, {"text": text}] if text.strip() else parts


def _show_first(args: argparse.Namespace, template: Template, items: Collection[Row]) -> None:
    if items:
        first = next(iter(items))
        attached = f"[{first['file']}]\n" if args.each else ""
        terminal.write(f"The first prompt:\n{attached}{_text(template, first)}\n\n")
    terminal.write(f"{len(items):,} {'row' if len(items) == 1 else 'rows'}; nothing was sent.\n")


# The output


def _print_all(job: Job[Row], journal: str | None, *, wants_json: bool) -> int:
    done = failed = reused = 0
    # Held here so that the `with` block ends the job, and Ctrl-C does not wait for slow rows.
    results = iter(job)
    with job:
        for result in results:
            terminal.write(_line(result, wants_json))
            done += 1
            failed += not result.ok
            reused += result.reused
    summary = f"rows: {done:,}, failed: {failed:,}, reused: {reused:,}; cost: {job.cost()}"
    if journal is not None:
        summary += f", for all of {journal}"
    if failed:
        terminal.complain(summary)
        return 1
    terminal.inform(summary)
    return 0


def _line(result: JobResult[Row], wants_json: bool) -> str:
    """Return the object for one row. Sources and generated media appear only if there are any."""
    reply = result.reply
    shown = {
        "input": result.item,
        "ok": result.ok,
        "text": reply.text if reply else None,
        "json": rows.parse_json(reply.text) if wants_json and result.ok else None,
        "error": failures.as_json(result.error)["error"] if result.error else None,
    }
    # The rest holds no numbers with a fraction, so the faster writer can take it.
    rest: Json = {"cost": result.cost.to_dict()}
    if reply and reply.sources:
        rest["sources"] = [source._asdict() for source in reply.sources]
    if reply and reply.media:
        rest["media"] = [
            {"mime_type": media.mime_type, "data": base64.b64encode(media.data).decode()}
            for media in reply.media
        ]
    return f"{rows.to_json(shown)[:-1]}, {terminal.json_text(rest, indent=None)[1:]}"


class _Meter:
    """The progress bar, with the cost so far and the time left."""

    def __init__(self, total: int, batch: bool) -> None:
        self._total = total
        self._batch = batch
        self._progress: JobProgress | None = None
        self._started = time.monotonic()

    def update(self, progress: JobProgress) -> None:
        self._progress = progress
        if progress.done in (0, self._total):  # In between, the line is drawn five times a second.
            terminal.status(self.line())

    def line(self) -> str:
        progress = self._progress
        if progress is None:
            return ""
        done, total = progress.done, self._total
        text = f"[{'#' * (20 * done // total):20}] {done:,}/{total:,}"
        if progress.failed:
            text += f", {progress.failed:,} failed"
        text += f", ${progress.cost.total:.4f}"
        if not progress.cost.complete:
            text += " or more"
        seconds = time.monotonic() - self._started
        bought = (
            done - progress.reused
        )  # A reused row takes no time, so it says nothing of the rest.
        if self._batch:
            return f"{text}, waited {_duration(seconds)}"
        if bought:
            return f"{text}, {_duration(seconds / bought * (total - done))} left"
        return text


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
