"""Reads and updates the file of the cases that a client is known to fail.

A line is `NAME: FAULTS` for a case that must fail in just that way, `NAME` for one that must fail
in any way, or `NAME flaky` for one that may pass or fail. `#` starts a comment.
"""

import dataclasses
from pathlib import Path

from .case_check import suggestion
from .cases import KINDS, Case, KitError, by_any_name
from .results import Listing, Result, Run

HEADING = "# Each case must fail, for any cause given after it. One marked 'flaky' may also pass.\n"


def read(path: Path, cases: list[Case]) -> str:
    """Return the text of such a file, or raise `KitError` unless it names only `cases`."""
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise KitError(f"cannot read the known failures as UTF-8 text: {error}") from None
    names = by_any_name(cases)
    unknown = [name for name in _entries(text) if name not in names]
    if unknown:
        listed = ", ".join(name + suggestion(name, names) for name in unknown[:10])
        raise KitError(f"{path} lists what is not a case: {listed}")
    return text


def apply(text: str, run: Run) -> Run:
    """Return the run with each result marked as the file lists it."""
    entries = _entries(text)
    results = []
    for result in run.results:
        listed = entries.get(result.case.name)
        if listed is None and entries.keys() & result.case.formerly:
            listed = Listing(flaky=True)  # It was written of another test than this one.
        results.append(dataclasses.replace(result, listed=listed))
    return dataclasses.replace(run, results=results)


def updated(text: str, run: Run) -> str:
    """Return the file as it must be for `run` to pass.

    Comments stay, and so do the lines of flaky cases and of those that this run did not judge.
    """
    judged = {result.case.name: result for result in run.results if result.status != "error"}
    cases = by_any_name([result.case for result in judged.values()])
    lines = []
    for line in text.splitlines():
        name, listed = _entry(line)
        if name not in cases:
            lines.append(line)
            continue
        result = dataclasses.replace(judged[cases[name].name], listed=listed)
        if name == result.case.name and not result.spoils_run:
            lines.append(line)
        elif result.status == "failed" and name == result.case.name:
            lines.append(line.replace(_content(line), _line(result), 1))

    already = _entries(text)
    new = [r for name, r in judged.items() if r.status == "failed" and name not in already]
    for kind in KINDS:
        if of_kind := [_line(result) for result in new if result.case.kind == kind]:
            lines += ["", f"# {kind.title()}", *of_kind]
    return "".join(line + "\n" for line in lines)


def _line(result: Result) -> str:
    if result.flaky:
        return f"{result.case.name} flaky"
    return f"{result.case.name}: {result.faults}"


def _entries(text: str) -> dict[str, Listing]:
    return dict(_entry(line) for line in text.splitlines() if _content(line))


def _content(line: str) -> str:
    return line.partition("#")[0].strip()


def _entry(line: str) -> tuple[str, Listing]:
    """Return the name on a line, or "", and what the line says of that case."""
    name, _, faults = _content(line).partition(":")
    words = name.rsplit(maxsplit=1)
    if len(words) == 2 and words[1].lower() == "flaky":
        return words[0], Listing(flaky=True)
    return name.strip(), Listing(faults=" ".join(faults.split()))
