"""A process that tries faults in its own copy of the checkout.

It collects the tests once, and forks for each fault. The fault is written to the file, for the
subprocesses of tests, and put into the functions that are already loaded.
"""

import collections
import contextlib
import faulthandler
import gc
import importlib.util
import itertools
import mmap
import os
import signal
import sys
import traceback
import types
from pathlib import Path

import hypothesis
import pytest
from faults import compiled
from survey import IMPORT, IMPORT_ALL, Measuring, Survey

OPTIONS = ["-qq", "--tb=no", "-p", "no:cacheprovider", "-p", "no:xdist", "--basetemp=../tmp"]
OPTIONS += ["--assert=plain", "-o", "faulthandler_timeout=0"]


def in_a_child(work):
    """Do `work` in a fork, end whatever that leaves running, and return whether it came through."""
    child = os.fork()
    if not child:
        try:
            os.setsid()
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitpid(child, 0)[1]
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    return status == 0


def run(items):
    for item, following in itertools.pairwise([*items, None]):
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)


def changed_code(sound, wrong):
    """Yield each piece of code in a module that a fault changes, with its faulty twin."""
    inner = [[c for c in code.co_consts if type(c) is types.CodeType] for code in (sound, wrong)]
    twins = {(code.co_name, code.co_firstlineno): code for code in inner[1]}
    for code in inner[0]:
        twin = twins.get((code.co_name, code.co_firstlineno))
        if twin and code not in inner[1]:
            yield code, twin
            yield from changed_code(code, twin)


class NoShrinking:
    """A pytest plugin. Any failing example will do, so hypothesis need not seek the smallest."""

    def pytest_collection(self):
        phases = hypothesis.Phase.explicit, hypothesis.Phase.generate
        hypothesis.settings.register_profile("quick", hypothesis.settings(), phases=phases)
        hypothesis.settings.load_profile("quick")


class Trial(NoShrinking):
    """A pytest plugin that ends the process at the first of `tests` that fails or hangs."""

    def __init__(self, tests, seconds):
        self.tests, self.seconds = tests, seconds
        self._current = mmap.mmap(-1, 4096)  # The parent reads it after the child has ended.

    def last(self):
        return self._current[:].partition(b"\0")[0].decode()

    def pytest_collection_modifyitems(self, items):
        by_name = {item.nodeid: item for item in items}
        items[:] = [by_name[test] for test in self.tests if test in by_name]

    def pytest_runtest_logstart(self, nodeid):
        self._current[:] = nodeid.encode()[:4000].ljust(4096, b"\0")
        faulthandler.dump_traceback_later(6 + 4 * self.seconds[nodeid], exit=True, file=2)

    def pytest_runtest_makereport(self, call):
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            os._exit(1)


class Worker(NoShrinking):
    """A pytest plugin that takes the place of the usual run. `team` hands out the work."""

    def __init__(self, team):
        self.team = team

    def pytest_runtestloop(self, session):
        self.plugins = session.config.pluginmanager
        self.items = {item.nodeid: item for item in session.items}
        exec(IMPORT_ALL, {})
        self.functions = collections.defaultdict(list)
        for each in gc.get_objects():
            if type(each) is types.FunctionType:
                self.functions[each.__code__.co_filename].append(each)
        gc.freeze()
        files = itertools.groupby(session.items, lambda item: item.path)
        for items in self.team.share("files", [list(items) for _, items in files]):
            in_a_child(lambda items=items: self.measure(items))
        self.team.meet()
        self.survey, self.sound = Survey(self.team.notes), {}
        self.team.left_out(self.survey.failed)
        for fault in self.team.share("faults", self.team.faults):
            self.team.report(fault, *self.try_out(fault))
        return True

    def measure(self, items):
        self.plugins.register(measuring := Measuring(self.team.notes))
        run(items)
        measuring.save()

    def try_out(self, fault):
        """Return the test that notices a fault, if any, and how many tests were not reached."""
        likely = self.survey.tests_for(fault)
        spent = itertools.accumulate(self.survey.seconds[test] for test in likely)
        if self.team.seconds:
            tests = likely[: 1 + sum(seconds < self.team.seconds for seconds in spent)]
        else:
            tests = likely
        unreached = len(likely) - len(tests)
        anew = self.survey.runs_on_import(fault)
        stages = [(tests[:8], anew), (tests[8:], anew)] if anew else [(tests, anew)]
        if not self.team.seconds:  # The verdict of the whole suite does not rest on the survey.
            stages.append(([test for test in self.items if test in self.survey.seconds], True))
        for tests, anew in stages:
            while tests and (test := self.first_to_fail(tests, fault, anew)):
                if test == IMPORT or self.passes_alone(test):
                    self.survey.noticed[fault.path][test] = fault.line
                    return test, 0
                tests = tests[tests.index(test) + 1 :]
        return None, unreached

    def passes_alone(self, test):
        """Whether a test passes with no fault, so that its failure means something."""
        if test not in self.sound:
            trial = Trial([test], self.survey.seconds)
            self.sound[test] = in_a_child(lambda: self.run_loaded(trial))
        return self.sound[test]

    def first_to_fail(self, tests, fault, anew):
        trial, sound = Trial(tests, self.survey.seconds), fault.path.read_bytes()
        text, code = fault.module()
        cache = Path(importlib.util.cache_from_source(fault.path))
        bytecode = cache.read_bytes()
        fault.path.write_text(text, "utf-8")
        swaps = [] if anew else self.swaps_for(fault, code)

        def work():
            if not swaps:
                return self.run_anew(trial)
            for function, new in swaps:
                function.__code__ = new
            return self.run_loaded(trial)

        passed = in_a_child(work)
        fault.path.write_bytes(sound)
        cache.write_bytes(bytecode)
        return None if passed else trial.last() or IMPORT

    def swaps_for(self, fault, code):
        """Return each loaded function that a fault changes, with its faulty code."""
        return [
            (function, new)
            for old, new in changed_code(compiled(fault.tree, fault.path), code)
            for function in self.functions[code.co_filename]
            if function.__code__ == old and old.co_freevars == new.co_freevars
        ]

    def run_loaded(self, trial):
        self.plugins.register(trial)
        run([self.items[test] for test in trial.tests])

    def run_anew(self, trial):
        """Run tests with the package and the tests imported again."""
        ours = str(Path.cwd())
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") or ""
            if name.startswith(("gemini_ref", "tests")) or file.startswith(ours):
                del sys.modules[name]
        faulthandler.dump_traceback_later(120, exit=True, file=2)
        files = dict.fromkeys(test.partition("::")[0] for test in trial.tests)
        if pytest.main([*OPTIONS, *files], [trial]) in (2, 3, 4):
            os._exit(1)


def work(copy, team):
    os.chdir(copy)
    sys.path.insert(0, str(copy))
    with open(copy.parent / "log", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        failed = pytest.main([*OPTIONS, *team.tests], [Worker(team)])
    except Exception:
        failed = True
        traceback.print_exc()
    if failed:
        sys.stdout.flush()
        team.give_up(copy.parent / "log")
