"""What every command says about itself, and whether that is true."""

import argparse
import re
import shlex
import sys

import pytest
from support import FLASH, ROOT

import gemini_ref as g
from gemini_ref.cli import main
from gemini_ref.cli._parser import build_parser

MANUAL = (ROOT / "docs" / "command.md").read_text("utf-8")
COMMANDS = sorted(re.findall(r"^\| `([a-z][a-z-]+).* \| (?:yes|no) \|$", MANUAL, re.MULTILINE))
# A placeholder says what kind of value goes there, in the same word for every command.
PLACEHOLDERS = {
    *("COMMAND", "DATE", "DOLLARS", "ENCODING", "FILE", "FOLDER", "LEVEL", "LOCATION", "MODEL"),
    *("N", "NAME", "PORT", "PROJECT", "REPORT", "RULE", "SCHEMA", "SECONDS", "TEXT", "TYPE"),
    *("URL", "VALUE"),
}
SPEAK_FOR_THEMSELVES = {("cost", "tier"), ("thinking", "model")}


@pytest.fixture(autouse=True)
def a_wide_and_plain_screen(monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    monkeypatch.setenv("PYTHON_COLORS", "0")


def test_the_help_lists_the_manuals_commands_and_says_where_to_start(run):
    status, output, errors = run("--help")
    usage, about, *_, start = output.strip().split("\n\n")
    assert (status, errors, usage) == (0, "", "usage: gemini-ref [-h] [--version] COMMAND ...")
    assert "Gemini API" in about and "gemini-ref demo" in start
    listed = re.findall(r"^    (\S+)\s+[a-z]+ ", output.partition("\ncommands:\n")[2], re.MULTILINE)
    assert listed == COMMANDS


def test_the_version_is_the_packages(run):
    assert run("--version") == (0, f"gemini-ref {g.__version__}\n", "")


@pytest.mark.parametrize(
    ("words", "command"),
    [([], "gemini-ref"), (["aks"], "gemini-ref"), (["ask", "-m"], "gemini-ref ask")],
)
def test_a_mistake_in_the_words_is_one_line_that_points_to_the_help(run, words, command):
    status, output, errors = run(*words)
    assert (status, output) == (2, "")
    assert re.fullmatch(rf"gemini-ref: .+ \(see '{command} --help'\)\n", errors)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_says_what_it_does_and_has_examples_that_it_accepts(run, name):
    status, output, errors = run(name, "--help")
    _, about, *_, examples = output.strip().split("\n\n")
    assert (status, errors) == (0, "")
    assert about[0].isupper() and f" {about[0].lower()}{about[1:-1]}\n" in run("--help")[1]
    title, *lines = examples.splitlines()
    assert title == "examples:" and lines
    for line in lines:
        words = shlex.split(line.rpartition("gemini-ref ")[2])
        assert words[0] == name and build_parser(name).parse_args(words)


def test_every_argument_is_explained():
    [commands] = [a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction)]
    for name, parser in commands.choices.items():
        unexplained = {(name, argument.dest) for argument in parser._actions if not argument.help}
        assert unexplained <= SPEAK_FOR_THEMSELVES
        assert set(re.findall(r"\b[A-Z][A-Z_]*\b", parser.format_usage())) <= PLACEHOLDERS, name


def test_a_command_starts_without_loading_the_others(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "gemini_ref.cli.conform", None)  # To import it now fails.
    assert run("count", "--help")[0] == 0


def test_with_no_words_main_reads_the_command_line(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gemini-ref", "models", FLASH])
    assert main() == 0 and FLASH in capsys.readouterr().out
