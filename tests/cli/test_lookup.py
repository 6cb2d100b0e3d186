"""The commands that need no server of the user's."""

import json
import logging
import re
import shlex

import pytest
from support import ARGON, FLASH, ROOT, table

from gemini_ref import Client
from gemini_ref.cli._parser import build_parser
from gemini_ref.testing import Simulator

COMMANDS = [path.stem.replace("_", "-") for path in sorted(ROOT.glob("gemini_ref/cli/[a-z]*.py"))]


def cells(output):
    """Return the lines of some output, each as the cells of its table."""
    return [re.split("  +", line) for line in output.splitlines() if line]


def own_table(folder, name, *rows):
    content = {"format": 1, "extends": "bundled", "rows": rows}
    (folder / f"{name}.json").write_text(json.dumps(content))
    return "--tables", folder


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_that_parse(run, command):
    examples = re.findall(r"gemini-ref (.*)", run(command, "--help")[1].partition("examples:")[2])
    assert examples and all(build_parser().parse_args(shlex.split(line)) for line in examples)


def test_cost_compares_models_and_dates(run):
    arguments = f"cost {FLASH} {ARGON} --input 1,000,000 --at 2026-11-30 --at 2027-01-01".split()
    assert cells(run(*arguments)[1]) == [
        ["One answer: 1,000,000 tokens in (0 cached), 0 out; standard tier, Developer API."],
        ["Model", "2026-11-30", "2027-01-01"],
        [FLASH, "$0.75", "$1.5"],
        [ARGON, "$2", "$4"],
    ]
    status, output, _ = run(*arguments, "--json")
    totals = [row["total"] for row in json.loads(output)]
    assert (status, totals) == (0, ["0.75", "1.5", "2", "4"])


def test_cost_itemises_one_model_on_one_day(run):
    counts = "--input 3000 --cached 1000 --output 500 --image-output 5 --searches 2"
    where = "--vertex --location eu --tier FLEX --at 2027-01-01"
    status, output, _ = run("cost", FLASH, *counts.split(), *where.split())
    heading, *rows = cells(output)
    assert status == 0 and output.count("\n\n") == 2
    assert heading == [
        "One answer: 3,000 tokens in (1,000 cached), 500 out, 5 of images, 2 searches; "
        "flex tier, Vertex in eu."
    ]
    assert rows == [  # Flex halves the rates of tokens, and the region adds a tenth.
        ["Model", "2027-01-01"],
        [FLASH, "$0.031795 (incomplete: no price for image output)"],
        ["Item", "Quantity", "Rate", "Amount"],
        ["input", "2,000 tokens", "$0.825 per million", "$0.00165"],
        ["cached", "1,000 tokens", "$0.0825 per million", "$0.0000825"],
        ["output", "500 tokens", "$4.125 per million", "$0.0020625"],
        ["image output", "5 tokens", "unknown", "unknown"],
        ["search", "2 queries", "$14 per thousand", "$0.028"],
    ]


def test_cost_by_itself_prices_a_typical_answer_on_each_model_that_has_a_price(run, tmp_path):
    rates = {"rates": {"input": "1", "output": "100"}}
    tables = own_table(
        tmp_path,
        "prices",
        {"models": ["mine"], **rates},
        {"models": ["on-vertex"], "backends": ["vertex"], **rates},
        {"models": ["later"], "from": "2027-02-01", **rates},
    )
    days = ["--at", "2027-02-01", "--at", "2027-01-31"]
    prices = {row[0]: row[1:] for row in cells(run("cost", *tables, *days)[1])}
    assert prices["mine"] == ["$0.11", "$0.11"] and FLASH in prices
    assert not {"on-vertex", "later"} & prices.keys()
    assert "\non-vertex " in run("cost", *tables, "--vertex")[1]


@pytest.mark.parametrize(
    "arguments",
    [["alias"], ["--cached", 1], ["--at", "1/2/2027"], ["--location", "eu"], ["--tier", "gold"]],
)
def test_cost_refuses(run, arguments):
    assert run("cost", *arguments)[:2] == (2, "")


def test_cost_prices_each_hop_of_a_long_answer(run):
    job = ["cost", ARGON, "--input", 1000, "--at", "2027-01-01", "--output"]
    output = run(*job, 200_000)[1]
    assert "4 hops" in output and "397,216 tokens" in output  # Google's own example.
    rows = [json.loads(run(*job, n, "--json")[1])[0] for n in (65_536, 65_537, 300_000)]
    assert [row["hops"] for row in rows] == [1, 2, 5] and rows[2]["total"] == "8.64144"
    searches = cells(run(*job, 200_000, "--searches", 3)[1])[-1]
    assert searches[:2] == ["search", "3 queries"]  # Not for each hop.


TOO_LARGE = "too large for one answer; priced as if it were one request"


@pytest.mark.parametrize(
    ("model", "tokens_in", "tokens_out", "note"),
    [
        (FLASH, 1_048_576, 65_536, None),
        (FLASH, 1_048_577, 1, TOO_LARGE),
        (FLASH, 1, 65_537, TOO_LARGE),
        (ARGON, 1, 65_536, None),
        (ARGON, 948_576, 100_000, "2 hops, each billed for all before it"),
        (ARGON, 948_577, 100_000, TOO_LARGE),
        ("gemini-2.0-flash", 2_000_000, 100_000, None),  # Its limits are not known.
    ],
)
def test_cost_says_when_an_answer_takes_hops_or_cannot_be(run, model, tokens_in, tokens_out, note):
    counts = ["--input", tokens_in, "--cached", tokens_in, "--output", tokens_out]
    _, heading, row, *_ = cells(run("cost", model, *counts)[1])
    assert (heading[2:], row[2:]) == ((["Notes"], [note]) if note else ([], []))


def test_cost_refuses_more_hops_than_it_could_price_in_a_moment(run, tmp_path):
    tables = own_table(tmp_path, "models", {"id": ARGON, "hop_limit": {"streamed": 1, "unary": 1}})
    assert "1000 hops" in run("cost", ARGON, "--output", 1000, *tables)[1]
    assert run("cost", ARGON, "--output", 1001, *tables)[:2] == (2, "")


def test_cost_prices_images(run):
    assert "$0.1344\n" in run("cost", "gemini-3-pro-image", "--image-output", 1120)[1]


def test_cost_takes_a_users_table(run, tmp_path):
    prices = table("prices")
    prices["rows"][0]["models"] = ["mine"]
    (tmp_path / "prices.json").write_text(json.dumps(prices))
    assert "$1.5" in run("cost", "mine", "--input", 10**6, "--tables", tmp_path)[1]


def test_thinking_says_what_and_why(run):
    [row] = [row for row in table("thinking")["rows"] if row["name"] == "3.7 and 3.8 Flash"]
    why = (
        'The id falls under "3.7 and 3.8 Flash", where the table sends thinkingLevel LOW, MEDIUM, '
        "HIGH. With nothing sent, the model thinks at MEDIUM."
    )
    assert cells(run("thinking", FLASH, "MINIMAL")[1]) == [
        ["Level", "thinkingConfig sent"],
        ["minimal", '{"thinkingLevel": "LOW"}'],
        [why],
        [f"Source: {row['source']}, read {row['read']}."],
    ]
    status, output, _ = run("thinking", FLASH, "off", "--json")
    about = {"default": "MEDIUM", "source": row["source"], "read": row["read"]}
    assert status == 0
    assert json.loads(output) == {"model": FLASH, "sends": {"off": None}, "why": why, **about}

    forced = json.loads(run("thinking", "alias", "--force", "level", "--json")[1])
    assert (forced["sends"]["off"], forced["sends"]["max"]) == (None, {"thinkingLevel": "HIGH"})
    assert forced["why"].endswith("--force asks for a level.")
    assert run("thinking", FLASH, "--force", "both")[:2] == (2, "")
    speech = run("thinking", "gemini-3.1-flash-tts")[1]
    assert "no thinkingConfig" in speech and speech.count("  nothing\n") == 7


def test_thinking_goes_by_a_users_row(run, tmp_path):
    row = {"name": "Mine", "pattern": "flash", "scale": "budget", "source": "https://example.com"}
    output = run("thinking", FLASH, "low", *own_table(tmp_path, "thinking", row))[1]
    assert cells(output)[1:] == [
        ["low", '{"thinkingBudget": 1024}'],
        ['The id falls under "Mine", where the table sends thinkingBudget 1024, 8192, 24576.'],
    ]


def test_models(run, tmp_path):
    assert len(run("models")[1].splitlines()) == len(table("models")["rows"]) + 1
    names = [ARGON, "gemini-3.7-flash", "gemini-2.5-flash-lite", "mine", "alias"]
    output = run("models", *names, *own_table(tmp_path, "models", {"id": "mine"}))[1]
    assert [" | ".join(row) for row in cells(output)] == [
        "Model | Input | Output | Thinking | Sampling | Cache | Notes",
        f"{ARGON} | 1,048,576 | 1,048,576 | low medium high | no | no | "
        "long decode in one shared window; retires 2026-12-15 or later; unconfirmed: prefill",
        f"gemini-3.7-flash | 1,048,576 | 65,536 | low medium high | no | yes | served by {FLASH}",
        "gemini-2.5-flash-lite | 1,048,576 | 65,536 | budget | yes | yes",
        "mine | unknown | unknown | unknown | yes | yes",
        "alias | 1,000,000 | unknown | unknown | unknown | unknown | "
        "not in the table; window assumed",
    ]
    assert json.loads(run("models", "gemini-3.5-flash", "--vertex", "--json")[1])[0]["sampling"]


@pytest.mark.parametrize("command", ["thinking", "models"])
def test_an_unset_shell_variable_is_no_model(run, command):
    assert run(command, "")[0] == 2


DEMO = r"""The real client talks over HTTP to a simulator at http://127.0.0.1:\d+.
The answers and token counts are scripted: nothing goes to Google or is billed.

1\. .*
   Air scatters blue light .* over the sky.
   5 tokens in, \d+ out, \d+ thinking: \$0.0\d+

2\. .*
   \(503 UNAVAILABLE: The model is overloaded. Retry 1 in 0.[1-3] s.\)
   This is the second attempt, and you see it only once.
   4 tokens in, \d+ out: \$0.0\d+

3\. .*
   The three primary colours are red, yel
   NetworkError: .*
   error.partial.text keeps 'The three primary colours are red, yel'

4\. A 200,000-token answer .*
   hop 1
   hop 2
   dropped; resuming from the checkpoint at [\d,]+ tokens
   hop 3
   [\d,]+ characters: nothing lost or repeated
   [\d,]+ tokens in, 200,000 out, 3 hops: \$[\d.]+; [\d,]+ tokens of failed attempts .*

5\. A job of 40 prompts .*
   JobStopped: .* Rows done: (?P<done>\d+). Left: (?P<left>\d+).
   With a higher cap: (?P=done) rows from the journal and (?P=left) new
   40 requests for 40 rows: each bought once, and in order; \$0.(06|12) in all
"""


def test_the_demo(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])  # As for a user, whom a job warns instead.
        status, output, errors = run("demo")
    assert (status, errors) == (0, "") and re.fullmatch(DEMO, output), output


def test_the_demo_says_so_if_the_client_buys_a_row_twice(run, monkeypatch):
    def reply_at_once(gemini, *text, pause=0, **details):
        return reply(gemini, *text, **details)

    def map_and_forget(client, *arguments, journal, **options):
        return job(client, *arguments, **options)

    reply, connect, job = Simulator.reply, Simulator.client, Client.map
    monkeypatch.setattr(Simulator, "reply", reply_at_once)
    monkeypatch.setattr(Simulator, "client", lambda gemini, backoff: connect(gemini))
    monkeypatch.setattr(Client, "map", map_and_forget)
    status, output, _ = run("demo")
    assert status == 1 and "for 40 rows: NOT each bought once" in output


def test_thinking_names_a_model_that_a_users_table_lacks(run, tmp_path):
    thinking = table("thinking")
    del thinking["rows"][-1]
    (tmp_path / "thinking.json").write_text(json.dumps(thinking))
    status, _, errors = run("thinking", "alias", "--tables", tmp_path)
    assert status == 2 and "no row for 'alias'" in errors


def test_cost_goes_by_the_limits_in_a_users_table(run, tmp_path):
    tables = own_table(tmp_path, "models", {"id": FLASH, "output_limit": 10})
    alias = ["cost", "gemini-3.7-flash", "--output", 11, *tables]  # On Vertex it is its own model.
    assert "too large" in run(*alias)[1] and "too large" not in run(*alias, "--vertex")[1]


@pytest.mark.parametrize("command", ["thinking", "models", "cost"])
def test_a_look_up_succeeds(run, command):
    assert run(command, FLASH)[0] == 0
