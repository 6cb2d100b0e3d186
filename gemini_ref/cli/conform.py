"""`gemini-ref conform`: grades a client, and writes the reports."""

import argparse
import json
import os
import sys
from pathlib import Path

from .._errors import InvalidRequest
from .._files import check_writable, write_atomically
from .._kit.conformance import cases, explain, known_failures, pyz, reports, runner
from .._kit.conformance.case_check import misfits, schema
from .._kit.conformance.results import Result, Run
from .._kit.simulator.report import rule_texts
from . import _arguments as arguments
from . import _inputs as inputs
from . import _terminal as terminal
from ._saving import try_to_save

ABOUT = "grade a client against the conformance suite"
EXAMPLES = [
    "gemini-ref conform",
    "gemini-ref conform --allow REFUSE-12 -- node adapter.mjs",
    "gemini-ref conform --write-known-failures known.txt --repeat 5 -- ./adapter",
    "gemini-ref conform --known-failures known.txt --junit out.xml -- ./adapter",
    "gemini-ref conform --compare ours.json theirs.json",
    "gemini-ref conform --build-pyz gemini-ref.pyz",
]
_REPORTS = ("json", "junit", "markdown")
_JOBS = 4
_OWN_JOBS = 8  # Our own adapter is small, and spends most of a run in scripted waits.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    about = "after --, the command that starts the adapter; default: that of our own client"
    parser.add_argument("command", nargs="*", metavar="COMMAND", help=about)

    add = parser.add_argument_group("which cases").add_argument
    about = "run this case, or those that fit a pattern with *"
    add("--case", action="append", default=[], metavar="NAME", help=about)
    add("--skip", action="append", default=[], metavar="NAME", help="leave out these, likewise")
    add("--kind", action="append", default=[], choices=cases.KINDS, help="run only this kind")
    add("--cases", type=Path, metavar="FOLDER", help="run these cases instead of the bundled ones")

    add = parser.add_argument_group("how to run them").add_argument
    add("--model", help="use this model in the cases that do not depend on theirs")
    about = "do not refuse what breaks this rule, such as REFUSE-12, so that it hides nothing"
    add("--allow", action="append", default=[], type=str.upper, metavar="RULE", help=about)
    number = arguments.positive
    about = f"copies of the adapter; default: {_JOBS}, or {_OWN_JOBS} of our own"
    add("--jobs", type=number, metavar="N", help=about)
    about = f"for a case ({runner.CASE_SECONDS}) and for the greeting ({runner.GREETING_SECONDS})"
    add("--timeout", type=number, metavar="SECONDS", help=about)
    add(
        "--repeat", type=number, default=1, metavar="N", help="try each N times, to find flaky ones"
    )

    add = parser.add_argument_group("the results").add_argument
    about = "cases that must fail, as lines of 'NAME', 'NAME: CAUSE' or 'NAME flaky'"
    add("--known-failures", type=Path, metavar="FILE", help=about)
    about = "create or update such a file from this run"
    add("--write-known-failures", type=Path, metavar="FILE", help=about)
    for name in _REPORTS:
        about = "write this report too; - prints it instead"
        add(f"--{name}", type=Path, metavar="FILE", help=about)

    add = parser.add_argument_group("instead of a run").add_argument
    add("--list", action="store_true", help="list the cases")
    add("--compare", nargs="+", type=Path, metavar="REPORT", help="print JSON reports as one table")
    about = "pack gemini-ref into one file that needs only Python"
    add("--build-pyz", metavar="FILE", help=about)


def run(args: argparse.Namespace) -> int:
    """Return 0 if every result is as expected, 1 if not, and 2 if the run could not start."""
    if args.compare:
        return _compare(args.compare)
    if args.build_pyz:
        write_atomically(args.build_pyz, pyz.build(), private=False)
        terminal.note(f"Wrote {args.build_pyz}. Try: python3 {args.build_pyz} conform")
        return 0

    try:
        return _conform(args)
    except cases.KitError as error:
        terminal.note_lines("gemini-ref: " + str(error).replace("\n", "\n  "))
        return 2


def _conform(args: argparse.Namespace) -> int:
    everything = cases.load_cases(args.cases)
    if args.cases and (unread := cases.passed_over(args.cases)):
        terminal.note(f"Not read from {args.cases}, being no .json file: {', '.join(unread)}")
    chosen = cases.select(everything, args.case, args.kind, args.skip)
    if args.model:
        chosen = [cases.with_model(case, args.model) for case in chosen]
    if args.list:
        rows = [[case.name, case.kind, case.rule, case.about] for case in chosen]
        terminal.write_table(["Case", "Kind", "Rule", "About"], rows)
        return 0

    for rule in args.allow:
        if not rule.startswith("REFUSE-") or rule not in rule_texts():
            raise cases.KitError(
                f"--allow takes the id of a refusal, such as REFUSE-12, not {rule}"
            )
    known, path = known_failures.HEADING, args.known_failures or args.write_known_failures
    if args.known_failures or (path and path.is_file()):
        known = known_failures.read(path, everything)
    _check_destinations(args)
    command, jobs = args.command, _JOBS
    if not command:
        command, jobs = runner.OWN_ADAPTER, _OWN_JOBS
    try:
        run = runner.run(
            command,
            chosen,
            jobs=args.jobs or jobs,
            timeout=args.timeout,
            repeat=args.repeat,
            allowed=args.allow,
            on_result=_progress,
        )
    finally:
        terminal.status("")

    outputs = []
    if args.write_known_failures:
        known = known_failures.updated(known, run)
        outputs.append((args.write_known_failures, known))
    run = known_failures.apply(known, run)
    for name in _REPORTS:
        if path := getattr(args, name):
            outputs.append((path, _report(name, args, run)))

    files = [(path, text.encode()) for path, text in outputs if str(path) != "-"]
    written = [try_to_save("a report", path, data, private=False) for path, data in files]
    printed = [text for path, text in outputs if str(path) == "-"]
    terminal.write("".join(printed) or explain.as_text(run, _invocation(args)))
    return 0 if run.ok and all(written) else 1


def _check_destinations(args: argparse.Namespace) -> None:
    """Refuse, before a run that may take minutes, a file that could not hold what it is given."""
    taken = {}
    if args.known_failures and not args.write_known_failures:
        taken[args.known_failures.resolve()] = "--known-failures"
    for name in ("write_known_failures", *_REPORTS):
        path, flag = getattr(args, name), "--" + name.replace("_", "-")
        if path is None or str(path) == "-":
            continue
        check_writable(path)
        if path.resolve() in taken:
            raise cases.KitError(f"{flag} and {taken[path.resolve()]} both name {path}")
        taken[path.resolve()] = flag


def _progress(result: Result, done: int, total: int) -> None:
    """Show a bar on a terminal, and an occasional line in a log."""
    if result.status == "failed" and result.observed is None:
        terminal.note(f"{result.case.name}: {result.problems[0]}")  # It explains a long wait.
    terminal.bar(f"{done}/{total} {result.case.name}", done, total)
    if not sys.stderr.isatty() and (done % 50 == 0 or done == total):
        terminal.note(f"{done}/{total} tries")


def _report(name: str, args: argparse.Namespace, run: Run) -> str:
    if name == "junit":
        return reports.as_junit(run, _invocation(args))
    if name == "markdown":
        return reports.as_markdown([reports.as_json(run)])
    return json.dumps(reports.as_json(run), indent=2) + "\n"


def _invocation(args: argparse.Namespace) -> list[str]:
    """Return the start of a command that runs a case as this run did."""
    words = ["gemini-ref", "conform"]
    if sys.argv[0].endswith(".pyz"):
        words[:1] = [os.path.basename(sys.executable), sys.argv[0]]
    for name in ("cases", "model", "timeout"):
        if value := getattr(args, name):
            words += [f"--{name}", str(value)]
    for rule in args.allow:
        words += ["--allow", rule]
    if args.repeat > 1:
        words += ["--repeat", str(args.repeat)]
    return words


def _compare(paths: list[Path]) -> int:
    found = [inputs.read_json(path) for path in paths]
    for path, report in zip(paths, found, strict=True):
        if wrong := misfits(report, schema("report"), "it"):
            raise InvalidRequest(f"{path} is not a report from 'conform --json': {wrong[0]}")
    terminal.write(reports.as_markdown(found))
    return 0
