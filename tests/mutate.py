"""Puts random faults into the client, one at a time, and lists those that no test notices.

    python tests/mutate.py SEED COUNT [FOLDER ...]

It needs the `test` and `dev` extras, and works in a copy of the checkout under .scratch/. Each
fault meets the test files that run its line. The words of messages are never changed.
"""

import ast
import copy
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import coverage

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = "cli _jobs _chat _resources _http _turn _request _schema _rules".split()  # noqa: SIM905
OPPOSITES = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
}


def faults(node):
    """Yield what could wrongly stand in the place of a node."""

    def changed(**fields):
        twin = copy.copy(node)
        vars(twin).update(fields)
        return twin

    if isinstance(node, ast.Compare):
        yield changed(ops=[OPPOSITES[type(node.ops[0])](), *node.ops[1:]])
    elif type(getattr(node, "op", None)) in OPPOSITES:
        yield changed(op=OPPOSITES[type(node.op)]())
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield node.operand
    elif isinstance(node, ast.Constant) and isinstance(node.value, (int, float)):
        yield changed(value=not node.value if type(node.value) is bool else node.value + 1)
    elif isinstance(node, (ast.If, ast.IfExp)):
        yield changed(test=ast.Constant(False))
    elif isinstance(node, ast.Call):
        for keyword in node.keywords:
            yield changed(keywords=[other for other in node.keywords if other is not keyword])
    elif isinstance(node, (ast.Expr, ast.Assign)) and has_only_an_effect(node):
        yield ast.Pass()


def has_only_an_effect(statement):
    """Whether a statement can go without a NameError, which any test would notice."""
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Call)
    return isinstance(statement.targets[0], (ast.Attribute, ast.Subscript))


def places(node):
    """Yield each node that runs, with the list or the dict that holds it, and its key there."""
    for name, value in ast.iter_fields(node):
        holder = value if isinstance(value, list) else vars(node)
        for key in range(len(value)) if isinstance(value, list) else [name]:
            if isinstance(holder[key], ast.AST) and name not in ("annotation", "returns"):
                yield holder[key], holder, key
                yield from places(holder[key])


def pytest(arguments, seconds, before=()):
    """Return whether the tests pass in time."""
    words = [sys.executable, *before, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *arguments]
    try:
        return not subprocess.run(words, capture_output=True, timeout=seconds).returncode
    except subprocess.TimeoutExpired:
        return False


def lines_run():
    """Return how long each test file takes, and what it runs. One that fails is left out."""
    found = {}
    for test in sorted(Path("tests").rglob("test_*.py")):
        start = time.monotonic()
        passed = pytest([test], 300, before=["-m", "coverage", "run"])
        measured = coverage.Coverage()
        measured.combine()
        data = measured.get_data()
        lines = {os.path.relpath(name): set(data.lines(name)) for name in data.measured_files()}
        measured.erase()
        if passed:
            found[test] = time.monotonic() - start, lines
        else:
            print(f"left out, since it fails as it is: {test}", flush=True)
    return found


def main(seed, count, *folders):
    spare = ROOT / ".scratch" / f"mutate-{seed}"
    shutil.rmtree(spare, ignore_errors=True)
    shutil.copytree(ROOT, spare, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    os.chdir(spare)
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    tests = lines_run()
    trees, every = {}, []
    for folder in folders or FOLDERS:
        for path in sorted(Path("gemini_ref", folder).rglob("*.py")):
            trees[path] = ast.parse(path.read_bytes())
            for old, holder, key in places(trees[path]):
                every += [(path, old, holder, key, new) for new in faults(old)]

    noticed = 0
    sample = random.Random(seed).sample(every, int(count))
    for tried, (path, old, holder, key, new) in enumerate(sample, 1):
        covering = [test for test in tests if old.lineno in tests[test][1].get(str(path), ())]
        covering.sort(key=lambda test: (test.parts[1] != path.parts[1], tests[test][0]))
        sound = path.read_bytes()
        holder[key] = new
        path.write_text(ast.unparse(ast.fix_missing_locations(trees[path])), "utf-8")
        holder[key] = old
        if all(pytest([test], 20 + 3 * tests[test][0]) for test in covering):
            before, after = (ast.unparse(each).partition("\n")[0] for each in (old, new))
            print(f"{path}:{old.lineno}\n  - {before}\n  + {after}", flush=True)
        else:
            noticed += 1
        path.write_bytes(sound)
        print(f"{tried} tried", file=sys.stderr, flush=True)
    print(f"{noticed} of {count} noticed, from {len(every):,} possible faults")


if __name__ == "__main__":
    main(*sys.argv[1:])
