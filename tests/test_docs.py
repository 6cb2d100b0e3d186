"""Runs the manual's examples against the simulator.

A comment before an example can script the simulator, and name a piece of what it must print.
"""

import re
import runpy
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest
from support import FLASH, ROOT

import gemini_ref as g
from gemini_ref.cli._parser import build_parser

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("spec/**/*.md"))]
TEXTS = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in PAGES}
# The examples of a release's manual keep working.
RELEASED = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in sorted(ROOT.glob("tests/stored/manual-*/*.md"))
}
MANUALS = TEXTS | RELEASED
EXAMPLE = re.compile(
    r"(?:<!-- script: (.*) -->\n)?(?:<!-- prints: (.*) -->\n)?```python\n((?s:.*?))```"
)


@pytest.mark.parametrize("page", [page for page, text in MANUALS.items() if "```python" in text])
def test_the_examples_run(page, gemini, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "spec" / "tables", tmp_path, dirs_exist_ok=True)
    for name in ("invoice.pdf", "photo.jpg", "talk.mp4", "handbook.md"):
        Path(name).write_text("Some content")
    monkeypatch.setattr(sys, "argv", ["example"])
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    examples = EXAMPLE.findall(MANUALS[page])
    assert len(examples) == MANUALS[page].count("```python")
    for script, prints, code in examples:
        if page == "docs/recipes.md":  # Each must stand alone, and be short.
            assert len(code.splitlines()) <= 25
            sys.modules["example"] = module = types.ModuleType("example")
        exec(script, {"gemini": gemini})
        exec(code, vars(module))
        for name in re.findall(r"def (test_\w+)", code):
            getattr(module, name)(gemini)
        assert prints in capsys.readouterr().out


@pytest.mark.parametrize("page", MANUALS)
def test_links_commands_and_tables_are_current(page):
    text = MANUALS[page]
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        linked = ((ROOT / page).parent / target if target else ROOT / page).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", linked, re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
    for line in re.findall(r"^(?:.*\| )?gemini-ref ([^>#\n]*)", text, re.MULTILINE):
        build_parser().parse_args(shlex.split(line))
    refreshed = runpy.run_path(str(ROOT / "docs" / "make_tables.py"))["refreshed"]
    assert refreshed(text) == text, "run docs/make_tables.py"


def test_the_approval_recipe_refunds_once_although_its_request_fails(gemini, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [code] = [code for *_, code in EXAMPLE.findall(TEXTS["docs/recipes.md"]) if "chat.run" in code]
    refunds = []

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["example", *arguments])
        exec(code.replace('return "done"', "refunds.append(order_id)"), {"refunds": refunds})

    gemini.call("refund", order_id="A17")
    gemini.error(403)
    gemini.reply("Refunded.")
    run("Refund order A17.")
    with pytest.raises(g.APIError):
        run("yes")
    run()
    assert refunds == ["A17"] and not gemini.unused
    assert [result["name"] for result in gemini.requests[-1].results] == ["refund"]


def test_the_first_example_survives_a_model_with_no_price(gemini, capsys):
    code = EXAMPLE.search(TEXTS["README.md"])[3]
    gemini.reply("Paid for")
    exec(code.replace(FLASH, "gemini-9-flash"), {})
    assert capsys.readouterr().out.startswith("Paid for\nno price for 'gemini-9-flash'")


def test_the_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]
    assert page() == TEXTS["docs/api.md"], "run docs/make_api.py"


def test_every_option_is_in_the_manual():
    assert [
        name for name in g.Options.__annotations__ if f"`{name}`" not in TEXTS["docs/calls.md"]
    ] == []
