"""Each leaf against its vectors, in the package and copied out alone."""

import shutil
import subprocess
import sys

import pytest
import vectors
from support import ROOT

import gemini_ref as g

LEAVES = ("sse", "wire", "response", "thinking", "pricing")
ALONE = """
import doctest, sys
sys.path[:0] = [".", {tests!r}]
import copied, vectors
for vector in vectors.load({name!r}):
    vectors.check({name!r}, copied, vector)
failed, attempted = doctest.testmod(copied)
assert attempted and not failed
assert not any(module.startswith(("gemini_ref", "urllib3")) for module in sys.modules)
"""


@pytest.mark.parametrize(
    ("name", "vector"),
    [pytest.param(n, v, id=f"{n}: {v['name']}") for n in LEAVES for v in vectors.load(n)],
)
def test_vector(name, vector):
    vectors.check(name, getattr(g, name), vector)


@pytest.mark.parametrize("name", LEAVES)
def test_a_copy_works_alone_and_so_does_its_example(name, tmp_path):
    assert vectors.load(name)
    shutil.copy(ROOT / "gemini_ref" / f"{name}.py", tmp_path / "copied.py")
    for table in ("thinking", "prices", "outcomes"):
        shutil.copy(ROOT / "spec" / "tables" / f"{table}.json", tmp_path)
    header = (tmp_path / "copied.py").read_text("utf-8")[:200]
    assert f"gemini_ref/{name}.py" in header and "MIT" in header
    program = ALONE.format(tests=str(ROOT / "tests"), name=name)
    subprocess.run([sys.executable, "-I", "-S", "-B", "-c", program], cwd=tmp_path, check=True)
