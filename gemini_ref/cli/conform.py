"""`conform`."""

from __future__ import annotations

import argparse
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from .._conformance import cases, reports, runner
from .._errors import InvalidRequest
from . import _arguments as arguments
from . import _inputs as inputs
from . import _terminal as terminal

ABOUT = "grade a client against the conformance suite"
EXAMPLES = [
    "gemini-ref conform",
    "gemini-ref conform --kind protocol -- node adapter.mjs",
    "gemini-ref conform --known-failures known.txt --junit out.xml -- ./adapter",
    "gemini-ref conform --compare ours.json theirs.json",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("command", nargs="*", metavar="COMMAND", help="after --, the adapter; default: our own")
    add("--case", action="append", default=[], metavar="NAME", help="a name, or a pattern with *")
    add("--kind", action="append", default=[], choices=("protocol", "robustness", "policy"))
    add("--cases", type=Path, metavar="FOLDER", help="run these cases instead of the bundled ones")
    add(
        "--known-failures", type=Path, metavar="FILE", help="cases that must fail, one on each line"
    )
    add("--list", action="store_true", help="list the cases and stop")
    add(
        "--jobs",
        type=arguments.positive,
        default=4,
        metavar="N",
        help="copies of the adapter; default: 4",
    )
    add(
        "--timeout",
        type=arguments.positive,
        default=20,
        metavar="SECONDS",
        help="for a case; default: 20",
    )
    for name in ("json", "junit", "markdown"):
        add(
            f"--{name}",
            type=Path,
            metavar="FILE",
            help="write this report too; - prints it instead",
        )
    add("--compare", nargs="+", type=Path, metavar="REPORT", help="print JSON reports as one table")


def run(args: argparse.Namespace) -> int:
    if args.compare:
        return _compare(args.compare)
    # Adapters run in process groups of their own, so they must be stopped on the way out.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _conform(args)
    except cases.KitError as error:
        raise InvalidRequest(str(error)) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


def _conform(args: argparse.Namespace) -> int:
    everything = cases.load_cases(args.cases)
    chosen = cases.select(everything, args.case, args.kind)
    if args.list:
        rows = [[case.name, case.kind, case.rule, case.about] for case in chosen]
        terminal.write_table(["Case", "Kind", "Rule", "About"], rows)
        return 0
    known = (
        cases.read_known_failures(args.known_failures, everything) if args.known_failures else ()
    )
    done: list[str] = []

    def progress(result: runner.Result) -> None:
        done.append(result.case.name)
        terminal.bar(f"{len(done)}/{len(chosen)} {result.case.name}", len(done), len(chosen))
        if not sys.stderr.isatty() and (len(done) % 25 == 0 or len(done) == len(chosen)):
            terminal.note(f"{len(done)}/{len(chosen)} cases")

    try:
        run = runner.run(
            args.command or runner.OWN_ADAPTER,
            chosen,
            known_failures=known,
            jobs=args.jobs,
            timeout=args.timeout,
            on_result=progress,
        )
    finally:
        terminal.status("")
    repeat = ["--cases", str(args.cases)] if args.cases else []
    writers: list[tuple[Path | None, Callable[[], str]]] = [
        (args.json, lambda: reports.dump(reports.as_json(run))),
        (args.junit, lambda: reports.as_junit(run, repeat)),
        (args.markdown, lambda: reports.as_markdown([reports.as_json(run)])),
    ]
    outputs = [(path, write()) for path, write in writers if path is not None]
    printed = [text for path, text in outputs if str(path) == "-"]
    terminal.write("".join(printed) or reports.as_text(run, repeat))
    for path, text in outputs:
        if str(path) != "-":
            path.write_text(text, "utf-8")
    return 0 if run.ok else 1


def _compare(paths: list[Path]) -> int:
    found = [inputs.read_json(path) for path in paths]
    for path, report in zip(paths, found, strict=True):
        try:
            readable = report["format"] == reports.FORMAT and reports.as_markdown([report])
        except (KeyError, TypeError):
            readable = False
        if not readable:
            raise InvalidRequest(f"{path} is not a report from 'conform --json'")
    terminal.write(reports.as_markdown(found))
    return 0
