"""Puts faults into the client, one at a time, and lists those that no test notices.

    python tests/mutate/run.py --sample 100 --seed 1       # What the whole suite makes of them.
    python tests/mutate/run.py gemini_ref/_chat --seconds 3 > missed.txt       # All in one folder.
    python tests/mutate/run.py --again missed.txt --seconds 3 --tests tests/_chat

It needs `fork`, and the `test` and `dev` extras. It works in copies of the checkout, and never
changes the words of a message.
"""

import argparse
import compileall
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import survey
import worker
from faults import faults_in

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = "cli _jobs _chat _resources _http _turn _request _schema _rules".split()  # noqa: SIM905
PROCESSES = multiprocessing.get_context("fork")


class Team:
    """What the workers share: the work that is left, the counts, and the output."""

    def __init__(self, faults, notes, arguments):
        self.faults, self.notes = faults, notes
        self.tests, self.seconds = arguments.tests, arguments.seconds
        self.verbose = arguments.verbose
        names = "files", "faults", "noticed", "missed", "warned"
        self.counts = {name: PROCESSES.Value("i") for name in names}
        self.barrier = PROCESSES.Barrier(arguments.workers)
        self.output = os.dup(1)

    def count(self, name):
        with self.counts[name].get_lock():
            self.counts[name].value += 1
            return self.counts[name].value

    def share(self, name, work):
        while (number := self.count(name)) <= len(work):
            yield work[number - 1]

    def meet(self):
        self.barrier.wait()

    def say(self, text):
        os.write(self.output, f"{text}\n".encode())

    def give_up(self, log):
        self.barrier.abort()
        self.say(log.read_text("utf-8"))

    def left_out(self, tests):
        if tests and self.count("warned") == 1:
            self.say("\n".join(f"# Left out, since it fails as it is: {test}" for test in tests))

    def report(self, fault, test, unreached):
        self.count("noticed" if test else "missed")
        if not test:
            note = f" ({unreached} tests not reached)" if unreached else ""
            self.say(f"{fault.name}\tline {fault.line}{note}")
        elif self.verbose:
            self.say(f"# {fault.name}\tnoticed by {test}")


def parse():
    form = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=form)
    add = parser.add_argument
    add("paths", nargs="*", type=Path, default=[Path("gemini_ref", name) for name in FOLDERS])
    add("--sample", type=int, help="try only so many faults, drawn at random")
    add("--seed", type=int, default=1)
    add("--again", type=Path, help="try only the faults that an earlier run listed")
    add("--seconds", type=float, help="give a fault only so many seconds of the likeliest tests")
    add("--tests", nargs="+", default=["tests"])
    add("--workers", type=int, default=os.cpu_count())
    add("--verbose", action="store_true", help="also name the test that noticed each fault")
    return parser.parse_args()


def choose(arguments):
    """Return the faults to try, and how many they were drawn from."""
    files = [file for path in arguments.paths for file in sorted(path.rglob("*.py")) or [path]]
    faults = [fault for file in files for fault in faults_in(file)]
    if arguments.again:
        listed = {line.split("\t")[0] for line in arguments.again.read_text("utf-8").splitlines()}
        faults = [fault for fault in faults if fault.name in listed]
    if arguments.sample:
        return random.Random(arguments.seed).sample(faults, arguments.sample), len(faults)
    return faults, len(faults)


def main():
    arguments = parse()
    if arguments.again:
        arguments.again = arguments.again.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        notes = Path(scratch).resolve()
        copies = [notes / str(number) / "checkout" for number in range(arguments.workers)]
        for copy in copies:
            source = ROOT if copy is copies[0] else copies[0]
            shutil.copytree(source, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
            # Bytecode that is checked by a hash stays valid when a fault is taken out again.
            checked = compileall.py_compile.PycInvalidationMode.CHECKED_HASH
            compileall.compile_dir(copy / "gemini_ref", quiet=1, invalidation_mode=checked)
        os.chdir(copies[0])
        faults, possible = choose(arguments)
        survey.begin(notes)
        team = Team(faults, notes, arguments)
        workers = [PROCESSES.Process(target=worker.work, args=(copy, team)) for copy in copies]
        for each in workers:
            each.start()
        for each in workers:
            each.join()
        os.chdir(ROOT)
    noticed, missed = team.counts["noticed"].value, team.counts["missed"].value
    team.say(f"# {noticed} of {noticed + missed} noticed, from {possible:,} possible faults")
    if noticed + missed < len(faults):
        sys.exit("A worker ended early.")


if __name__ == "__main__":
    main()
