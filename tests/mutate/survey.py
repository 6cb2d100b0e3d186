"""Finds out which tests run each line, so that a fault meets the likeliest tests first."""

import ast
import json
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import coverage

IMPORT = "import"  # Stands in the place of a test, for the lines that run on import.
SETTINGS = """\
[run]
data_file = {notes}/coverage
parallel = True
include = */gemini_ref/*
context = ${{PYTEST_CURRENT_TEST}}
disable_warnings = no-data-collected, already-imported
"""
IMPORT_ALL = """\
import gemini_ref, pkgutil
for module in pkgutil.walk_packages(gemini_ref.__path__, "gemini_ref."):
    if not module.name.endswith("__main__"):
        __import__(module.name)
"""


def begin(notes):
    """Prepare the folder in which the workers leave what they measure."""
    settings = notes / "settings"
    settings.write_text(SETTINGS.format(notes=notes))
    measured = {"COVERAGE_PROCESS_START": str(settings), "PYTEST_CURRENT_TEST": IMPORT}
    subprocess.run([sys.executable, "-c", IMPORT_ALL], env=os.environ | measured, check=True)
    if not list(notes.glob("coverage.*")):
        sys.exit("coverage does not start in a subprocess; install coverage 7.13 or later")


class Measuring:
    """A pytest plugin that notes the lines and the time of each test, and of its subprocesses."""

    def __init__(self, notes):
        self.times = notes / f"times-{os.getpid()}"
        self.seconds, self.failed = Counter(), set()
        os.environ["COVERAGE_PROCESS_START"] = str(notes / "settings")
        self.coverage = coverage.Coverage(config_file=notes / "settings")
        self.coverage.start()

    def pytest_runtest_logstart(self, nodeid):
        self.coverage.switch_context(nodeid)

    def pytest_runtest_logreport(self, report):
        self.seconds[report.nodeid] += report.duration
        if report.failed:
            self.failed.add(report.nodeid)

    def save(self):
        self.coverage.stop()
        self.coverage.save()
        self.times.write_text(json.dumps({"seconds": self.seconds, "failed": list(self.failed)}))


class Survey:
    def __init__(self, notes):
        self.seconds, self.failed = {}, []
        for path in notes.glob("times-*"):
            times = json.loads(path.read_text())
            self.seconds |= times["seconds"]
            self.failed += times["failed"]
        self.tests = defaultdict(lambda: defaultdict(set))  # By file, and then by line.
        for path in notes.glob("coverage.*"):
            self._read(coverage.CoverageData(path))
        self.noticed = defaultdict(dict)  # By file: the line at which a test last noticed a fault.

    def _read(self, data):
        data.read()
        names = {
            each: re.sub(r" \((setup|call|teardown)\)$", "", each)
            for each in data.measured_contexts()
        }
        for file in data.measured_files():
            lines = self.tests[Path("gemini_ref", file.rpartition("/gemini_ref/")[2])]
            for line, contexts in data.contexts_by_lineno(file).items():
                lines[line].update(map(names.get, contexts))

    def _running(self, fault):
        """The tests that run the fault's line, or else the nearest one of its statement."""
        lines = self.tests[fault.path]
        block = next(node for node in fault.parents[::-1] if hasattr(node, "body"))
        around = fault.parents[fault.parents.index(block) + 1 :]
        nodes = [fault.holder[fault.key], *(n for n in around[::-1] if hasattr(n, "lineno"))]
        numbers = [n for node in nodes for n in range(node.lineno, node.end_lineno + 1)]
        return next((lines[number] for number in numbers if lines[number]), set())

    def runs_on_import(self, fault):
        return IMPORT in self._running(fault)

    def tests_for(self, fault):
        """Return the tests that may notice a fault, the likeliest first."""
        tests = self._running(fault)
        if IMPORT in tests:  # Its value may be used by whatever names it, or calls the function.
            tests = self._users(fault)
        text = fault.path.read_text("utf-8").splitlines()[fault.line - 1]
        words = set(re.findall("[a-z]{3,}", f"{text} {fault.path.stem}".lower()))
        noticed, repeats, ranks = self.noticed[fault.path], Counter(), {}
        for test in sorted(tests & self.seconds.keys() - set(self.failed)):
            function = test.partition("[")[0]
            repeats[function] += 1
            cost = (self.seconds[test] + 0.005) * repeats[function] ** 0.5
            cost /= 4 ** len(words.intersection(re.findall("[a-z]{3,}", test)))
            cost /= 8 if Path(function).parts[1] == fault.path.parts[1] else 1
            cost /= 1 + 300 / (1 + abs(noticed[test] - fault.line)) if test in noticed else 1
            ranks[test] = cost
        return sorted(ranks, key=ranks.get)

    def _users(self, fault):
        lines = self.tests[fault.path]
        statement = fault.parents[1] if fault.parents[1:] else fault.holder[fault.key]
        target = getattr(statement, "targets", [getattr(statement, "target", None)])[0]
        numbers = [
            node.lineno
            for node in ast.walk(fault.tree)
            if isinstance(node, ast.Name) and node.id == getattr(target, "id", None)
        ]
        functions = [node for node in fault.parents if isinstance(node, ast.FunctionDef)]
        numbers += [node.lineno for function in functions for node in function.body]
        for chosen in (numbers, list(lines)):
            if tests := {test for n in chosen if IMPORT not in lines[n] for test in lines[n]}:
                return tests
        return set(self.seconds)
