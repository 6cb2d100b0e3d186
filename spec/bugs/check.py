"""Checks that the suite tells apart the releases before and after each bug in bugs.json.

    python spec/bugs/check.py                   # every bug
    python spec/bugs/check.py litellm --show    # one client's, with each failure

It needs uv, npm and Node.js 22, and installs the releases under .scratch/.
The exit status is 1 if any result differs from what bugs.json records.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from releases import install

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def grade(adapter, cases, report):
    """Run some cases against an adapter's command, and return each result by the case's name."""
    report.unlink(missing_ok=True)
    # A large client is slow to start the first time, while Python compiles it.
    options = ["--jobs", "1", "--timeout", "120", "--json", report]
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


def check(name, client, bugs, scratch, show):
    """Check one client's bugs. Return how many are confirmed, and how many are not as recorded."""
    wanted = {}
    for bug in bugs:
        for release in (bug["before"], bug["after"]):
            wanted.setdefault(release, set()).add(bug["case"])
    try:
        adapters = install(name, client, wanted, scratch)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{name} could not be installed:\n{error.stderr}")
    results = {}
    confirmed = surprises = 0
    for bug in bugs:
        for release in {bug["before"], bug["after"]} - results.keys():
            results[release] = grade(adapters[release], wanted[release], scratch / "report.json")
        before, after = (results[bug[side]][bug["case"]] for side in ("before", "after"))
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
    data = json.loads((HERE / "bugs.json").read_bytes())
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("clients", nargs="*", help=f"any of {', '.join(data['clients'])}")
    parser.add_argument("--show", action="store_true", help="print how each old release failed")
    parser.add_argument("--scratch", type=Path, default=ROOT / ".scratch" / "bugs")
    arguments = parser.parse_args()
    names = arguments.clients or list(data["clients"])
    if unknown := set(names) - data["clients"].keys():
        parser.error(f"bugs.json has no client named {', '.join(sorted(unknown))}")
    installers = {"npm" if data["clients"][name]["registry"] == "npm" else "uv" for name in names}
    if missing := [program for program in sorted(installers) if not shutil.which(program)]:
        sys.exit(f"Install {' and '.join(missing)} first.")

    scratch = arguments.scratch.resolve()
    scratch.mkdir(parents=True, exist_ok=True)
    tried = confirmed = surprises = 0
    for name in names:
        bugs = [bug for bug in data["bugs"] if bug["client"] == name]
        caught, unexpected = check(name, data["clients"][name], bugs, scratch, arguments.show)
        tried += len(bugs)
        confirmed += caught
        surprises += unexpected
    print(f"\n{confirmed} of {tried} confirmed; {surprises} not as recorded.")
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
