"""The whole package, copied as the manual says."""

import shutil
import subprocess
import sys
import zipapp

import pytest
from support import ROOT

MAIN = """
import dataclasses, sys
from myapp import _gemini as g
from myapp._gemini.cli import main
from myapp._gemini.testing import Simulator

@dataclasses.dataclass
class Point:
    x: int

def move(to: Point) -> int:
    return to.x

with Simulator() as gemini, gemini.client(thinking_level="low") as client:
    gemini.call("move", to={"x": 1})
    gemini.reply('{"x": 2}')
    chat = client.chat("gemini-3.8-flash", tools=[move])
    assert chat.send("Go").json(Point) == Point(2) and chat.cost().total > 0
    assert all(result.ok for result in client.map("gemini-3.8-flash", ["a", "b"]))
assert main(["models"]) == 0
assert not [name for name in sys.modules if name.partition(".")[0] == "gemini_ref"]
"""


@pytest.mark.parametrize("zipped", [False, True])
def test_it_works_under_another_name(tmp_path, zipped):
    app = tmp_path / "app"
    package = app / "myapp" / "_gemini"
    shutil.copytree(ROOT / "gemini_ref", package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "spec" / "tables", package / "spec" / "tables")
    (app / "myapp" / "__init__.py").touch()
    (app / "__main__.py").write_text(MAIN)
    if zipped:
        zipapp.create_archive(app, tmp_path / "app.pyz")
        shutil.rmtree(app)
        app = tmp_path / "app.pyz"
    subprocess.run([sys.executable, "-B", app], cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
