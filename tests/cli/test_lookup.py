"""The commands that need no server of the user's."""

import json
import re
import shlex

import pytest
from support import ARGON, FLASH, ROOT, table

from gemini_ref.cli._parser import build_parser

COMMANDS = [path.stem.replace("_", "-") for path in sorted(ROOT.glob("gemini_ref/cli/[a-z]*.py"))]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_that_parse(run, command):
    examples = re.findall(r"gemini-ref (.*)", run(command, "--help")[1].partition("examples:")[2])
    assert examples and all(build_parser().parse_args(shlex.split(line)) for line in examples)


def test_cost_compares_models_and_dates(run):
    arguments = [
        "cost",
        FLASH,
        ARGON,
        "--input",
        "1,000,000",
        "--at",
        "2026-11-30",
        "--at",
        "2027-01-01",
    ]
    rows = [line.split() for line in run(*arguments)[1].splitlines()[2:]]
    assert rows == [
        ["Model", "2026-11-30", "2027-01-01"],
        [FLASH, "$0.75", "$1.5"],
        [ARGON, "$2", "$4"],
    ]
    assert [row["total"] for row in json.loads(run(*arguments, "--json")[1])] == [
        "0.75",
        "1.5",
        "2",
        "4",
    ]
    assert "incomplete" in run("cost")[1]
    itemised = run(
        "cost",
        ARGON,
        "--output",
        1000,
        "--searches",
        2,
        "--vertex",
        "--location",
        "eu",
        "--at",
        "2027-01-01",
    )[1]
    assert "$22 per million" in itemised and "$0.05\n" in itemised


@pytest.mark.parametrize(
    "arguments", [["alias"], ["--cached", 1], ["--at", "1/2/2027"], ["--location", "eu"]]
)
def test_cost_refuses(run, arguments):
    assert run("cost", *arguments)[:2] == (2, "")


def test_cost_prices_each_hop_of_a_long_answer(run):
    job = ["cost", ARGON, "--input", 1000, "--at", "2027-01-01", "--output"]
    output = run(*job, 200_000)[1]
    assert "4 hops" in output and "397,216 tokens" in output  # Google's own example.
    rows = [json.loads(run(*job, n, "--json")[1])[0] for n in (65_536, 65_537, 300_000)]
    assert [row["hops"] for row in rows] == [1, 2, 5] and rows[2]["total"] == "8.64144"
    assert "too large for one answer" in run(*job, 10**12)[1]


def test_cost_prices_images(run):
    assert "$0.1344\n" in run("cost", "gemini-3-pro-image", "--image-output", 1120)[1]


def test_cost_takes_a_users_table(run, tmp_path):
    prices = table("prices")
    prices["rows"][0]["models"] = ["mine"]
    (tmp_path / "prices.json").write_text(json.dumps(prices))
    assert "$1.5" in run("cost", "mine", "--input", 10**6, "--tables", tmp_path)[1]


def test_thinking_says_what_and_why(run):
    output = run("thinking", FLASH, "MINIMAL")[1]
    assert (
        '{"thinkingLevel": "LOW"}' in output
        and "3.7 and 3.8 Flash" in output
        and "at MEDIUM" in output
    )
    sends = json.loads(run("thinking", "alias", "--force", "level", "--json")[1])["sends"]
    assert (sends["off"], sends["max"]) == (None, {"thinkingLevel": "HIGH"})
    assert "no thinkingConfig" in run("thinking", "gemini-3.1-flash-tts")[1]


def test_models(run):
    assert len(run("models")[1].splitlines()) == len(table("models")["rows"]) + 1
    assert "not in the table" in run("models", "alias")[1]
    assert json.loads(run("models", "gemini-3.5-flash", "--vertex", "--json")[1])[0]["sampling"]


def test_the_demo(run):
    status, output, errors = run("demo")
    assert (status, errors) == (0, "")
    for piece in (
        "scripted",
        "$0.0",
        "503 UNAVAILABLE",
        "NetworkError",
        "resuming",
        "nothing lost or repeated",
    ):
        assert piece in output


def test_thinking_names_a_model_that_a_users_table_lacks(run, tmp_path):
    thinking = table("thinking")
    del thinking["rows"][-1]
    (tmp_path / "thinking.json").write_text(json.dumps(thinking))
    status, _, errors = run("thinking", "alias", "--tables", tmp_path)
    assert status == 2 and "no row for 'alias'" in errors


def test_cost_goes_by_the_limits_in_a_users_table(run, tmp_path):
    rows = [{"id": FLASH, "output_limit": 10}]
    (tmp_path / "models.json").write_text(
        json.dumps({"format": 1, "extends": "bundled", "rows": rows})
    )
    assert "too large" in run("cost", FLASH, "--output", 11, "--tables", tmp_path)[1]


@pytest.mark.parametrize("command", ["thinking", "models", "cost"])
def test_a_look_up_succeeds(run, command):
    assert run(command, FLASH)[0] == 0
