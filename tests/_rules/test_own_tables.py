"""A caller's own tables: every slip is named, and those of release 0.1.0 still work."""

import json
import shutil
import subprocess
import sys
import zipapp
from datetime import date

import pytest
from support import FLASH, ROOT, counts, table

import gemini_ref as g

NAMES = ("models", "thinking", "prices", "outcomes")
STORED = ROOT / "tests" / "stored" / "tables-1"


def objects(value, path=()):
    """Yield every object in a table, and its path with the list indexes left out."""
    if isinstance(value, dict):
        yield path, value
        for key, inner in value.items():
            yield from objects(inner, (*path, key))
    elif isinstance(value, list):
        for inner in value:
            yield from objects(inner, path)


@pytest.mark.parametrize("name", NAMES)
def test_a_misspelt_key_is_named_at_any_depth(name):
    content, tried = table(name), set()
    for path, fields in list(objects(content)):
        for key in list(fields):
            if (path, key) in tried or key == "format":
                continue
            tried.add((path, key))
            fields[key + "z"] = fields.pop(key)
            with pytest.raises(g.InvalidRequest, match=key + "z"):
                g.Tables(**{name: content})
            fields[key] = fields.pop(key + "z")
    assert len(tried) > 5
    g.Tables(**{name: content})


def first(section, **changes):
    return lambda content: content[section][0].update(changes)


def again(section):
    return lambda content: content[section].append(content[section][0])


def redirect(**changes):
    return lambda content: next(r for r in content["rows"] if "billed_as" in r).update(changes)


def values(scale, **changes):
    return lambda content: content["scales"][scale]["values"].update(changes)


SLIPS = [
    ("prices", first("rows", longPrompt={}), "did you mean 'long_prompt'"),
    ("prices", first("rows", backends=["Vertex"]), "one of developer, vertex"),
    ("prices", first("rows", backends=[]), "backends is empty"),
    ("prices", first("rows", models="gemini-x"), "of type list"),
    ("prices", first("rows", models=["models/Gemini-X"]), "an id in lower case"),
    ("prices", first("rows", models=[FLASH]), r"rows\[5\] overlaps rows\[0\]"),
    ("prices", first("rows", grounding="per_query"), "one of per-query, per-prompt"),
    ("prices", first("rows", regional="false"), "of type bool"),
    ("prices", first("rows", rates=["1"]), "must be an object"),
    ("prices", first("rows", before="2026-01-01", **{"from": "2027-01-01"}), "has no days"),
    ("prices", first("rows", unconfirmed=["rate"]), "unconfirmed is 'rate'"),
    ("prices", redirect(billed_as="gemini-3.8-flsh"), "3.8-flsh', which has no rates"),
    ("prices", redirect(billed_as="gemini-3.7-flash"), "no rates of its own"),
    ("prices", first("grounding", unit="query"), "one of prompts, queries"),
    ("prices", again("grounding"), "repeats 'per-query'"),
    ("prices", again("tiers"), "repeats 'standard'"),
    ("prices", first("tiers", reported_as=["FLEX"]), "repeats 'flex'"),
    ("prices", again("tier_exceptions"), r"tier_exceptions\[\d+\] repeats"),
    ("prices", first("tier_exceptions", tiers=["flx"]), "'flx'; it must be one of standard"),
    ("prices", first("tier_exceptions", items=["cache"]), "'cache'; it must be one of"),
    ("prices", first("tier_exceptions", rate="1"), "either 'factor' or 'rate'"),
    ("prices", first("tier_exceptions", models=["gemini-4-neo"]), "mean 'gemini-4-neon'"),
    ("models", again("rows"), "repeats 'gemini-helium'"),
    ("models", first("rows", output_limit=True), "a whole number"),
    ("models", first("rows", inputs=["images"]), "one of audio, image"),
    ("models", first("rows", hosted_tools=["google_search"]), "one of codeExecution"),
    ("models", first("rows", lacks_tools=["googleSearch"]), "both has and lacks"),
    ("models", first("rows", budget_range=[9, 1]), "the least and the greatest"),
    ("models", first("rows", served_by={"developer": "gemini-3.7-flash"}), "itself served"),
    ("thinking", first("rows", scale="low-to-hi"), "'low-to-hi'; it must be one of"),
    ("thinking", again("rows"), "never reached; put it before"),
    ("thinking", lambda t: t["rows"].append({"name": "a", "pattern": "a", "scale": None}), "never"),
    ("thinking", values("low-to-high", medium="MEDUIM"), "MEDUIM"),
    ("thinking", values("budget", low="1024"), "a number of tokens"),
    ("thinking", lambda t: t["forced"]["level"].update(scale="budget"), "forced.level.scale"),
    ("thinking", lambda t: t["levels"].append("low"), "repeats 'low'"),
    ("outcomes", again("rows"), "repeats 'STOP'"),
    ("outcomes", first("rows", reason="stop"), "in capitals"),
    ("outcomes", lambda t: t.update(retried=[{"code": "503"}]), "an HTTP status"),
    ("outcomes", lambda t: t.update(retried=[{"code": 503}] * 2), r"retried\[1\] repeats"),
]


@pytest.mark.parametrize(("name", "slip", "cause"), SLIPS)
def test_a_slip_is_named(name, slip, cause):
    content = table(name)
    slip(content)
    with pytest.raises(g.InvalidRequest, match=cause):
        g.Tables(**{name: content})


def test_a_key_given_twice_in_a_file_is_named(tmp_path):
    text = json.dumps(table("prices")).replace('"input": "3"', '"input": "1", "input": "3"')
    (tmp_path / "prices.json").write_text(text)
    with pytest.raises(g.InvalidRequest, match="'input' is given twice, as '1' and '3'"):
        g.Tables(prices=tmp_path / "prices.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "prices.json"
    path.write_text(json.dumps(table("prices"), indent=1), encoding, newline="\r\n")
    assert g.Tables(prices=path)["prices"] == table("prices")


def test_a_table_may_be_cut_down_to_the_rows_in_use():
    prices = table("prices")
    prices["rows"] = [row for row in prices["rows"] if FLASH in row["models"]]
    own = g.Tables(prices=prices)
    assert g.cost(FLASH, counts(9, 9), tables=own) == g.cost(FLASH, counts(9, 9))


def test_a_table_is_copied_so_that_no_answer_goes_stale():
    models = table("models")
    before = g.Tables(models=models)
    models["rows"][0]["output_limit"] = 7
    after = g.Tables(models=models)
    limits = [g.profile("gemini-helium", tables=t).output_limit for t in (before, after, before)]
    assert limits == [1_048_576, 7, 1_048_576]


def test_the_tables_of_release_0_1_0_still_work(gemini):
    old = g.Tables(**{name: STORED / f"{name}.json" for name in NAMES})
    gemini.error(503)
    gemini.reply("Hi", usage=counts(1_000_000, 0))
    with gemini.client(tables=old) as client:
        reply = client.generate(FLASH, "Hi", thinking_level="minimal")
        with pytest.raises(g.InvalidRequest, match="remove presencePenalty"):
            client.generate(FLASH, "Hi", generation_config={"presencePenalty": 1})
    assert reply.ok and str(reply.cost(date(2027, 1, 1))) == "$1.5"
    sent = gemini.requests[1].body["generationConfig"]["thinkingConfig"]
    assert sent == {"thinkingLevel": "LOW"}
    assert g.profile(FLASH, tables=old) == g.profile(FLASH)
    assert g.cost(FLASH, counts(9, 9), tier="SERVICE_TIER_FLEX", tables=old).complete


@pytest.mark.parametrize(
    ("spec", "zipped"),
    [
        ("app/vendored/gem/spec", False),
        ("app/vendored/gem/spec", True),
        ("app/vendored/spec", True),
    ],
)
def test_the_tables_are_found_under_another_name_and_in_a_zip(tmp_path, spec, zipped):
    app, unused = tmp_path / "app", shutil.ignore_patterns("cli", "_kit")
    shutil.copytree(ROOT / "gemini_ref", app / "vendored" / "gem", ignore=unused)
    shutil.copytree(ROOT / "spec" / "tables", tmp_path / spec / "tables")
    (app / "vendored" / "__init__.py").touch()
    program = f"from vendored import gem\nprint(gem.profile({FLASH!r}).output_limit)"
    (app / "__main__.py").write_text(program)
    if zipped:
        zipapp.create_archive(app, tmp_path / "app.pyz")
        app = tmp_path / "app.pyz"
    assert subprocess.check_output([sys.executable, "-I", "-S", app]).strip() == b"65536"
