"""`map`: one prompt for each row of a file, run as a job that the same command resumes."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import logging
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from .._client import Client
from .._errors import GeminiError, InvalidRequest, JobStopped, SchemaError, StopError
from .._files import check_writable, write_atomically
from .._jobs.job import MAX_CONCURRENCY
from .._jobs.results import JobResult
from .._turn.reply import Stop
from . import _arguments as arguments
from . import _each as each
from . import _failures as failures
from . import _inputs as inputs
from . import _rows as rows
from . import _terminal as terminal
from ._meter import Meter
from ._results import Csv, JsonLines
from ._template import Row, Template

ABOUT = "ask the same question of every row of a file; gives JSON Lines or CSV"
EXAMPLES = [
    'gemini-ref map "Classify: {text}" tickets.csv --schema ticket.json --output sorted.csv',
    'gemini-ref map "Translate to French: {text}" phrases.txt --max-cost 2 --rpm 900',
    'gemini-ref map "List the totals" --each january.pdf february.pdf',
    'gemini-ref map "Summarise: {body}" articles.jsonl --batch --no-wait',
]
_STILL_WAITING = 75  # EX_TEMPFAIL of sysexits.h: try again later.
# The flags that are keywords of `Client.map` and `Client.plan`, and have their defaults there.
_LIMITS = ("concurrency", "requests_per_minute", "tokens_per_minute", "max_cost")
_KEYWORDS = (*_LIMITS, "retry_failed", "batch", "wait")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the template, the input and output, the job's limits, and the options of a call."""
    add = parser.add_argument
    workers, number = arguments.whole_number(1, MAX_CONCURRENCY), arguments.whole_number(1, 10**12)
    add("template", help="the prompt, with {name} for a column, or {text} for a plain line")
    file = add("file", metavar="[file]", help="CSV, TSV, JSON or lines; default: piped input")
    file.required = False  # With nargs="?", no option could stand before it until Python 3.12.
    add("--each", nargs="+", action="extend", metavar="FILE", help="a row for each attachment")
    add("--format", choices=rows.FORMATS, help="default: by the file's extension")
    arguments.add_encoding(parser)
    add("--output", metavar="FILE", help="write every row there, as CSV if it ends in .csv")
    add("--limit", type=number, metavar="N", help="ask about the first N rows only")
    add("--retry-failed", action="store_true", help="buy again the answers that are not ok")
    journal = parser.add_mutually_exclusive_group().add_argument
    journal("--journal", metavar="FILE", help="default: a hidden file in the current folder")
    journal("--no-journal", action="store_true", help="keep nothing, and buy every row anew")
    add("--concurrency", type=workers, metavar="N", help="how many rows run at once")
    add("--requests-per-minute", "--rpm", type=number, metavar="N", help="retries and hops count")
    add("--tokens-per-minute", "--tpm", type=number, metavar="N", help="of input")
    add("--max-cost", type=_dollars, metavar="DOLLARS", help="for the whole journal")
    add("--batch", action="store_true", help="use Google's Batch service: half price, up to a day")
    add("--no-wait", action="store_false", dest="wait", help="exit with 75 while a batch runs")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--dry-run", action="store_true", help="show the first prompt, the plan and its cost")
    instead("--cancel", action="store_true", help="cancel the journal's batches, and send nothing")
    add("--give-up", action="store_true", help="cancel them, and forget any that cannot be")
    arguments.add_generation(parser)


def _dollars(text: str) -> Decimal:
    if not re.fullmatch(r"\$?([0-9]{1,12}\.?[0-9]*|\.[0-9]+)", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not an amount of dollars such as 2.50")
    return Decimal(text.removeprefix("$"))


def run(args: argparse.Namespace) -> int:
    """Check the whole input, then plan the job or run it. Return 1 if any row failed."""
    if not (args.journal or args.no_journal):  # Hidden, so that `--each *` does not take it in.
        name = f".{os.path.basename(args.file)[:50]}" if os.path.isfile(args.file or "") else ""
        args.journal = f"{name}.gemini-map.db"
    with contextlib.ExitStack() as stack:
        notices = _Notices(logging.WARNING)
        logging.getLogger("gemini_ref.jobs").addHandler(notices)
        stack.callback(logging.getLogger("gemini_ref.jobs").removeHandler, notices)
        if args.cancel or args.give_up:
            return _cancel(args)
        command = _Command(args, stack)
        return command.show_plan() if args.dry_run else command.run()


class _Notices(logging.Handler):
    """Shows what a job has to say while it runs, with the flag that it is about."""

    def emit(self, record: logging.LogRecord) -> None:
        about = record.args[0] if isinstance(record.args, tuple) and record.args else None
        is_error = isinstance(about, GeminiError)
        terminal.inform(failures.message(about) if is_error else record.getMessage())


def _cancel(args: argparse.Namespace) -> int:
    if args.dry_run:
        raise InvalidRequest("--dry-run changes nothing, so it cannot go with --give-up")
    if args.journal is None or not os.path.exists(args.journal):
        raise InvalidRequest("there is no journal, so no batch to cancel; name it with --journal")
    with inputs.client(args) as client:
        job = client.map(args.model, [], journal=args.journal, batch=True)
        count = job.cancel(give_up=args.give_up)
    terminal.inform(f"unfinished batches of {args.journal} that were told to stop: {count}")
    return 0


class _Command:
    """One job as the command line describes it, checked and ready to be planned or run."""

    def __init__(self, args: argparse.Namespace, stack: contextlib.ExitStack) -> None:
        self._args = args
        self._template = template = Template(inputs.argument_text(args.template, "the template"))
        options = inputs.options(args)
        if args.each and args.file is not None:
            raise InvalidRequest("give a file of rows or --each, not both")
        if args.each:
            source = each.read(args.each, template)
        else:
            source = rows.read(args.file, template.names, args.format, args.encoding)
        self._rows = source.rows
        schema = options.get("response_schema")
        is_csv = (args.output or "").lower().endswith(".csv")
        self._format = Csv(schema, source) if is_csv else JsonLines(schema)

        journal = args.journal
        if args.output is not None:
            _check_output(args, [row["file"] for row in source.rows] if args.each else [args.file])
            self._lines = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            if journal is None and not args.batch:  # If the job stops, the output is made from it.
                journal = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "job.db")
        self._client: Client = stack.enter_context(inputs.client(args, sends=not args.dry_run))
        given = {name: value for name in _KEYWORDS if (value := getattr(args, name)) is not None}
        self._keywords: dict[str, Any] = {**options, **given, "journal": journal}
        self._keywords["prompt"] = self._file_prompt() if args.each else template.prompt
        self._done = 0

    def _file_prompt(self) -> Callable[[Row], object]:
        """Return the prompt for --each. A journal of 0.2.0 knows a file by its path as typed."""
        args, known = self._args, set()

        def note(result: JobResult[Row]) -> None:
            if result.reply is not None or getattr(result.error, "rows_waiting", 0):
                known.add(result.item["file"])

        def prompt(row: Row, as_typed: bool) -> object:
            return each.prompt(self._template, self._client, args.encoding, row, as_typed)

        if os.path.exists(args.journal or ""):
            paths = [row for row in self._rows if os.path.dirname(row["file"])]
            keywords = {**self._keywords, "prompt": lambda row: prompt(row, True)}
            self._client.plan(args.model, paths, each=note, **keywords)
        return lambda row: prompt(row, row["file"] in known)

    def show_plan(self) -> int:
        args = self._args
        plan = self._client.plan(args.model, self._rows[: args.limit], **self._keywords)
        for first in self._rows[:1]:
            attached = f"[{first['file']}]\n" if args.each else ""
            terminal.write(f"The first prompt:\n{attached}{self._template.fill(first)}\n\n")
        terminal.write(
            f"{plan.rows:,} {'row' if plan.rows == 1 else 'rows'}: {plan.reused:,} reused, "
            f"{plan.failed:,} failed, {plan.waiting:,} waiting, {plan.to_buy:,} to buy.\n"
        )
        for label, cost in ("Expected cost", plan.expected_cost), ("At most", plan.highest_cost):
            terminal.write(f"{label}: {'not known' if cost is None else f'${cost:,.4f}'}\n")
        terminal.write("Nothing was sent.\n")
        return 0

    def run(self) -> int:
        """Run the job. If it stops, still write the output, and say how to go on."""
        try:
            status = self._buy()
        except (JobStopped, KeyboardInterrupt) as stop:
            self._save_output()
            if self._args.journal is not None:
                is_at_cap = getattr(stop, "option", None) == "max_cost"
                how = "a higher --max-cost" if is_at_cap else "the same command"
                terminal.note(
                    f"what has finished is in {self._args.journal}; {how} goes on from there"
                )
            if isinstance(stop, JobStopped) and stop.rows_waiting and stop.error is None:
                terminal.inform(stop.problem)
                return _STILL_WAITING
            raise
        self._save_output()
        return status

    def _buy(self) -> int:
        args, items = self._args, self._rows[: self._args.limit]
        meter = Meter(len(items), args.batch)
        progress = meter.update if terminal.shows_status() else None
        failed: Counter[str] = Counter()
        reused = 0
        with terminal.ticking(meter.line):
            job = self._client.map(args.model, items, progress=progress, **self._keywords)
            if args.batch and args.wait:
                terminal.inform("waiting for Google's Batch service; it is safe to stop and return")
            # Held here so that the `with` block ends the job, and Ctrl-C does not wait for rows.
            results = iter(job)
            with job:
                for result in results:
                    self._write(result)
                    reused += result.reused
                    if not result.ok:
                        failed[_cure(result)] += 1
        summary = f"rows: {len(items):,}, failed: {failed.total():,}, reused: {reused:,}"
        summary += f"; cost: {job.cost()}" + (
            f", for all of {args.journal}" if args.journal else ""
        )
        (terminal.complain if failed else terminal.inform)(summary)
        for cure, count in failed.items() if args.journal else ():
            terminal.inform(f"  {count:,} {cure}")
        return 1 if failed else 0

    def _write(self, result: JobResult[Row]) -> None:
        """Write a row's line, unless it has been written."""
        if result.index < self._done:
            return
        line = self._format.line(result)
        if self._args.output is None:
            terminal.write(line)
        else:
            self._lines.write(line.encode("utf-8", "backslashreplace"))
        self._done += 1

    def _save_output(self) -> None:
        """Replace --output. The rows that the job did not deliver come from the journal."""
        if self._args.output is None:
            return
        self._client.close()  # After Ctrl-C, this ends the rows in flight.
        if self._done < len(self._rows):
            self._client.plan(self._args.model, self._rows, each=self._write, **self._keywords)
        self._lines.seek(0)
        head = self._format.head.encode("utf-8", "backslashreplace")
        write_atomically(self._args.output, itertools.chain([head], self._lines), private=False)


def _check_output(args: argparse.Namespace, sources: list[str | None]) -> None:
    check_writable(args.output)
    if args.output.lower().endswith((".xlsx", ".xls")):
        raise InvalidRequest("--output writes no workbook; name a .csv file, which Excel opens")
    for name in filter(None, [*sources, args.journal, args.schema, args.system_file]):
        if os.path.realpath(name) == os.path.realpath(args.output):
            raise InvalidRequest(f"--output would replace {name}, which the job reads")


def _cure(result: JobResult[Row]) -> str:
    """Return what is wrong with a row that is not `ok`, and what mends it."""
    if isinstance(result.error, InvalidRequest):
        return "could not be sent; their errors say what to change in the input"
    if isinstance(result.error, (StopError, SchemaError)):
        if result.reply.stop is Stop.LENGTH:
            return "ran out of budget; a higher --max-tokens buys only those again"
        return "have an answer that is not ok; --retry-failed buys only those again"
    return "got no answer; the same command sends them again"
