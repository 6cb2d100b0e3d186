"""`map`: one prompt for each row of a file, run as a job that the same command resumes."""

import argparse
import contextlib
import itertools
import logging
import os
import re
import tempfile
from collections import Counter
from datetime import datetime, timezone
from decimal import Decimal

from .._errors import GeminiError, InvalidRequest, JobStopped
from .._files import check_writable, write_atomically
from .._jobs.arguments import MAX_CONCURRENCY
from .._jobs.results import JobResult
from .._jobs.saved import is_answer
from .._rules.profiles import profile
from .._turn.reply import Stop, bills_of
from . import _arguments as arguments
from . import _each as each
from . import _failures as failures
from . import _inputs as inputs
from . import _results as results
from . import _rows as rows
from . import _terminal as terminal
from ._meter import Meter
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
_KEYWORDS = (*failures.JOB_LIMITS, "retry_failed", "batch", "wait")
_log = logging.getLogger("gemini_ref.jobs")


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
    add("--dry-run", action="store_true", help="show the first prompt, the plan and its cost")
    add("--cancel", action="store_true", help="cancel the journal's batches, and send nothing")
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
        _log.addHandler(notices)
        stack.callback(_log.removeHandler, notices)
        if args.cancel or args.give_up:
            return _cancel(args)
        command = _Command(args, stack)
        return command.show_plan() if args.dry_run else command.run()


class _Notices(logging.Handler):
    """Shows what a job has to say while it runs, with the flag that it is about."""

    def emit(self, record: logging.LogRecord) -> None:
        about = next(iter(record.args or ()), None)
        text = failures.message(about) if isinstance(about, GeminiError) else record.getMessage()
        terminal.inform(text)


def _cancel(args: argparse.Namespace) -> int:
    if args.dry_run:
        raise InvalidRequest("--dry-run changes nothing, so it cannot cancel a batch")
    if args.journal is None or not os.path.exists(args.journal):
        raise InvalidRequest("there is no journal, so no batch to cancel; name it with --journal")
    with inputs.client(args) as client:
        job = client.map(args.model, list[str](), journal=args.journal, batch=True)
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
            paths = each.paths(args.each, template)
            source = rows.Input([{"file": path} for path in paths], {"file": "file"})
        else:
            paths = [args.file or "-"]
            source = rows.read(paths[0], template.names, args.format, args.encoding)
        self._rows = source.rows
        schema = options.get("response_schema")
        is_csv = (args.output or "").lower().endswith(".csv")
        self._form = results.Csv(schema, source) if is_csv else results.JsonLines(schema)
        self._written = (0, 0)  # Rows and bytes of --output, as one value because of Ctrl-C.

        journal = args.journal
        if args.output is not None:
            _check_output(args, paths)
            self._lines = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            if journal is None and not args.batch:  # If the job stops, the output is made from it.
                journal = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "job.db")
        self._client = stack.enter_context(inputs.client(args, sends=not args.dry_run))
        given = {name: value for name in _KEYWORDS if (value := getattr(args, name)) is not None}
        # The arguments of `Client.map` and `Client.plan`, but for the rows.
        self._job = {**options, **given, "model": args.model, "journal": journal}
        self._job["prompt"] = template.prompt
        if args.each:
            self._job["prompt"] = each.prompt(paths, template, args, self._client, self._job)

    def show_plan(self) -> int:
        plan = self._client.plan(items=self._rows[: self._args.limit], **self._job)
        for first in self._rows[:1]:
            attached = f"[{first['file']}]\n" if self._args.each else ""
            terminal.write(f"The first prompt:\n{attached}{self._template.fill(first)}\n\n")
        terminal.write(
            f"{plan.rows:,} {'row' if plan.rows == 1 else 'rows'}: {plan.reused:,} reused, "
            f"{plan.failed:,} failed, {plan.waiting:,} waiting, {plan.to_buy:,} to buy.\n"
        )
        for label, cost in ("Expected cost", plan.expected_cost), ("At most", plan.highest_cost):
            terminal.write(f"{label}: {'not known' if cost is None else f'${cost:,.6f}'}\n")
        terminal.write("Nothing was sent.\n")
        return 0

    def run(self) -> int:
        """Run the job. If it stops, still write the output, and say how to go on."""
        started = datetime.now(timezone.utc)
        try:
            status = self._buy()
        except (JobStopped, KeyboardInterrupt) as stop:
            self._save_output(started)
            if journal := self._args.journal:
                is_at_cap = getattr(stop, "option", None) == "max_cost"
                how = "a higher --max-cost" if is_at_cap else "the same command"
                terminal.inform(f"what has finished is in {journal}; {how} goes on from there")
            if isinstance(stop, JobStopped) and stop.rows_waiting and stop.error is None:
                terminal.inform(stop.problem)
                return _STILL_WAITING
            raise
        self._save_output(started)
        return status

    def _buy(self) -> int:
        args, items = self._args, self._rows[: self._args.limit]
        meter = Meter(len(items), args.batch)
        failed: Counter[str] = Counter()
        reused = 0
        with terminal.ticking(meter.line):
            progress = meter.update if terminal.shows_status() else None
            job = self._client.map(items=items, progress=progress, **self._job)
            if args.batch and args.wait:
                terminal.inform("waiting for Google's Batch service; it is safe to stop and return")
            # Held here so that the `with` block ends the job, and Ctrl-C does not wait for rows.
            delivered = iter(job)
            with job:
                for result in delivered:
                    self._write(result)
                    reused += result.reused
                    if not result.ok:
                        failed[self._cure(result)] += 1
        scope = f", for all of {args.journal}" if args.journal else ""
        counts = f"rows: {len(items):,}, failed: {failed.total():,}, reused: {reused:,}"
        (terminal.complain if failed else terminal.inform)(f"{counts}; cost: {job.cost()}{scope}")
        for cure, count in failed.items() if args.journal else ():
            terminal.inform(f"  {count:,} {cure}")
        return 1 if failed else 0

    def _cure(self, result: JobResult[Row]) -> str:
        """Return what is wrong with a row that is not `ok`, and what mends it (JOB-3)."""
        if isinstance(result.error, InvalidRequest):
            return "could not be sent or shown; see the errors, and change the input"
        if result.error and not is_answer(result.error.partial, result.error):
            return "got no answer; the same command sends them again"
        if result.reply and result.reply.stop is Stop.LENGTH:
            model = profile(self._args.model, tables=inputs.tables(self._args))
            budget = self._job.get("max_output_tokens")
            # With no budget, only a model that continues is given less than all that it has.
            can_be_raised = budget != model.output_limit if budget else bool(model.hop_limit)
            if can_be_raised:
                return "ran out of budget; a higher --max-tokens buys only those again"
        if result.reply and result.reply.stop is Stop.PROVIDER_PAUSE:  # A batch follows no hop.
            return "have more to come; --retry-failed with no --batch buys only the rest"
        return "got an answer that is not ok; --retry-failed buys only those again"

    def _write(self, result: JobResult[Row]) -> None:
        line = results.line(self._form, result)
        if self._args.output is None:
            terminal.write(line)
        else:
            self._lines.write(line.encode("utf-8", "backslashreplace"))
            self._written = (result.index + 1, self._lines.tell())

    def _save_output(self, started: datetime) -> None:
        """Replace --output. The rows that the job did not deliver come from the journal."""

        def write_from_journal(result: JobResult[Row]) -> None:
            if result.index >= count:
                if result.reply and bills_of(result.reply)[0].terms.at >= started:
                    result.reused = False  # It was bought in this run, behind a slower row.
                self._write(result)

        if self._args.output is None:
            return
        self._client.close()  # After Ctrl-C, this ends the rows in flight.
        count, size = self._written
        self._lines.truncate(self._lines.seek(size))
        if count < len(self._rows):
            self._client.plan(items=self._rows, each=write_from_journal, **self._job)
        self._lines.seek(0)
        head = self._form.head.encode("utf-8", "backslashreplace")
        write_atomically(self._args.output, itertools.chain([head], self._lines), private=False)


def _check_output(args: argparse.Namespace, sources: list[str]) -> None:
    check_writable(args.output)
    if args.output.lower().endswith((".xlsx", ".xls")):
        raise InvalidRequest("--output writes no workbook; name a .csv file, which Excel opens")
    for name in filter(None, [*sources, args.journal, args.schema, args.system_file]):
        is_same = os.path.realpath(name) == os.path.realpath(args.output)
        with contextlib.suppress(OSError):  # It may be spelt otherwise, or be opened by the shell.
            is_same = os.path.samefile(0 if name in arguments.STANDARD_INPUT else name, args.output)
        if is_same:
            raise InvalidRequest(f"the job reads {args.output}; name another file with --output")
