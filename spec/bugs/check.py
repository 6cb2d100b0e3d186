"""Checks that the suite tells apart the releases before and after each bug that is listed here.

    python spec/bugs/check.py                    # every bug, by the case that is recorded for it
    python spec/bugs/check.py litellm --show     # one client's, with each failure
    python spec/bugs/check.py agno --search      # run the whole suite, and list what each fix mends

It needs uv, npm and Node.js 22, and installs the releases under .scratch/.
The exit status is 1 if any result differs from what the lists record.
"""

import argparse
import collections
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from releases import DEPENDENCIES_OF, install

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LISTS = ("bugs.json", "first-try.json")


def grade(adapter, report, cases=()):
    """Run these cases, or else the whole suite, and return each result by the case's name."""
    report.unlink(missing_ok=True)
    options = ["--json", report]
    if cases:  # A large client is slow to start the first time, while Python compiles it.
        options += ["--jobs", "1", "--timeout", "120"]
    for name in sorted(cases):
        options += ["--case", name]
    command = [sys.executable, "-m", "gemini_ref", "conform", *options, "--", *adapter]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if not report.exists():
        sys.exit(f"{adapter[-1]} could not be graded:\n{run.stderr}")
    return {result["case"]: result for result in json.loads(report.read_bytes())["results"]}


def describe(result):
    """Return a result's problems and the client's own error, as one line."""
    reports = [line for line in result.get("exchange", []) if line.startswith("actual ")]
    errors = [line.partition('"error": ')[2] for line in reports]
    return " ".join("; ".join([*result["problems"], *errors]).split())


def verdict(bug, before, after):
    """Return why the case does not confirm the bug, or None if it does."""
    if before["status"] != "failed":
        return f"{bug['before']} has the status {before['status']}"
    if after["status"] != "passed":
        return f"{bug['after']} has the status {after['status']}"
    if not re.search(bug.get("symptom", ""), describe(before)):
        return f"{bug['before']} fails for another reason"
    return None


def graded_pairs(name, client, bugs, scratch, whole_suite):
    """Yield each bug of a client with the results before and after its fix."""
    cases = collections.defaultdict(set)  # By the day of the dependencies, and the release.
    for bug in bugs:
        for side in ("before", "after"):
            cases[bug.get("dependencies_of", DEPENDENCIES_OF), bug[side]].add(bug.get("case"))
    results = {}
    for bug in bugs:
        day = bug.get("dependencies_of", DEPENDENCIES_OF)
        try:
            adapters = install(name, client, [r for d, r in cases if d == day], scratch, day)
        except subprocess.CalledProcessError as error:
            sys.exit(f"{name} could not be installed:\n{error.stderr}")
        for release in (bug["before"], bug["after"]):
            if (day, release) not in results:
                report = scratch / day / f"{name.replace('/', '-')}-{release}.json"
                wanted = () if whole_suite else cases[day, release]
                results[day, release] = grade(adapters[release], report, wanted)
        yield bug, results[day, bug["before"]], results[day, bug["after"]]


def search(name, client, bugs, scratch):
    """Print the cases that fail before each fix and pass after it, for a reader to judge."""
    for bug, before, after in graded_pairs(name, client, bugs, scratch, whole_suite=True):
        print(f"{name} {bug['after']}  {bug['fault']}", flush=True)
        for case, result in before.items():
            if (result["status"], after[case]["status"]) == ("failed", "passed"):
                print(f"    {case}: {describe(result)[:300]}", flush=True)


def check(name, client, bugs, scratch, show):
    """Check one client's bugs. Return how many are confirmed, and how many are not as recorded."""
    confirmed = surprises = 0
    with_case = [bug for bug in bugs if "case" in bug]
    for bug, *sides in graded_pairs(name, client, with_case, scratch, whole_suite=False):
        before, after = (results[bug["case"]] for results in sides)
        problem = verdict(bug, before, after)
        confirmed += problem is None
        line = f"{name} {bug['after']}  {bug['case']}  "
        line += f"missed: {problem}" if problem else "confirmed"
        if (problem is None) == ("missed" in bug):
            surprises += 1
            line += "  (NOT AS RECORDED)"
        print(line, flush=True)
        if show:
            print(f"    {bug['fault']}\n    {describe(before)[:400]}")
    return confirmed, surprises


def main():
    lists = [json.loads((HERE / name).read_bytes()) for name in LISTS]
    clients = {name: client for each in lists for name, client in each["clients"].items()}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("clients", nargs="*", help=f"any of {', '.join(clients)}")
    parser.add_argument("--show", action="store_true", help="print how each old release failed")
    parser.add_argument("--search", action="store_true", help="run the whole suite on each release")
    parser.add_argument("--scratch", type=Path, default=ROOT / ".scratch" / "bugs")
    arguments = parser.parse_args()
    names = arguments.clients or list(clients)
    if unknown := set(names) - clients.keys():
        parser.error(f"no list has a client named {', '.join(sorted(unknown))}")
    installers = {"npm" if clients[name]["registry"] == "npm" else "uv" for name in names}
    if missing := [program for program in sorted(installers) if not shutil.which(program)]:
        sys.exit(f"Install {' and '.join(missing)} first.")

    scratch = arguments.scratch.resolve()
    tried = confirmed = surprises = 0
    for name in names:
        bugs = [bug for each in lists for bug in each["bugs"] if bug["client"] == name]
        if arguments.search:
            search(name, clients[name], bugs, scratch)
            continue
        caught, unexpected = check(name, clients[name], bugs, scratch, arguments.show)
        tried += len(bugs)
        confirmed += caught
        surprises += unexpected
    if tried:
        print(f"\n{confirmed} of {tried} confirmed; {surprises} not as recorded.")
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
