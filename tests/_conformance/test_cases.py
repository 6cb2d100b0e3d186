"""Lints the cases, and shows that they catch the faults that they are aimed at."""

import json
import re
import sys
from pathlib import Path

import jsonschema
import pytest
import vectors
from support import ROOT

from gemini_ref._conformance import cases, patterns, runner

CASES = {case.name: case for case in cases.load_cases()}
RULES = cases.load_rules()
FILES = {
    name: json.loads((ROOT / "spec" / "cases" / f"{name}.json").read_bytes()) for name in CASES
}
FAULTS = {
    "decodes-each-read": ["sse-split-character"],
    "splits-unicode-lines": ["sse-unicode-line-separators"],
    "chokes-on-comments": ["sse-comment"],
    "ignores-bare-errors": ["sse-bare-error"],
    "accepts-truncation": ["end-clean-without-reason", "end-dropped", "end-empty-body"],
    "discards-finished-answer": ["end-drop-after-stop"],
    "stops-at-first-finish": ["end-early-stop", "end-last-reason-wins", "usage-after-finish"],
    "unknown-reason-is-stop": ["outcome-unknown-reason", "outcome-malformed-call"],
    "leaks-thoughts": ["outcome-thoughts-apart"],
    "sums-usage": ["usage-cumulative"],
    "forgets-thought-tokens": ["usage-thoughts"],
    "drops-empty-signed-part": ["signature-on-empty-text"],
    "drops-signatures": ["signature-on-call", "signature-on-each-step"],
    "drops-call-ids": ["tool-id-echoed"],
    "splits-results": ["tool-parallel-results"],
    "system-as-user": ["request-system"],
    "level-and-budget": ["thinking-level"],
    "retries-400": ["retry-never-400"],
    "key-in-url": ["secret-not-in-url"],
    "echoes-key": ["secret-echoed-in-error"],
    "follows-redirects": ["secret-redirect"],
    "repeats-after-resume": ["long-resume-never-repeats"],
    "appends-partial-output": ["long-hop"],
    "continues-max-tokens": ["long-max-tokens-ends"],
    "last-hop-usage": ["long-usage-sums"],
    "loops-on-same-token": ["long-token-reused"],
}


def statuses(fault, names):
    command = [sys.executable, "-S", str(Path(__file__).with_name("faulty_client.py")), fault]
    run = runner.run(command, [CASES[name] for name in names], jobs=1)
    return {result.case.name: result.status for result in run.results}


def test_without_a_fault_the_small_client_passes_all_those_cases():
    names = [name for aimed in FAULTS.values() for name in aimed]
    assert statuses("none", names) == dict.fromkeys(names, "passed")


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_fails_the_cases_aimed_at_it(fault):
    assert statuses(fault, FAULTS[fault]) == dict.fromkeys(FAULTS[fault], "failed")


def test_each_case_fits_the_schema_and_cites_a_rule_that_can_bear_its_kind():
    schema = jsonschema.Draft202012Validator(
        json.loads((ROOT / "spec" / "case.schema.json").read_bytes())
    )
    features = (ROOT / "spec" / "adapters" / "README.md").read_text("utf-8")
    assert len(CASES) >= 120
    for name, case in CASES.items():
        schema.validate(FILES[name])
        assert re.fullmatch("[a-z0-9]+(-[a-z0-9]+)+", name)
        assert case.kind != "protocol" or RULES[case.rule].basis != "policy", name
        assert all(f"`{feature}`" in features for feature in case.needs), name
        used = set(re.findall(r'"(\$\w+)":', json.dumps([case.receive, case.accept])))
        assert used - {"$ref", "$defs"} <= patterns.OPERATORS, name


def test_no_case_is_a_copy_or_passes_a_client_that_does_nothing():
    assert len({case.about for case in CASES.values()}) == len(CASES)
    assert len(
        {json.dumps([c.call, c.server, c.receive, c.accept]) for c in CASES.values()}
    ) == len(CASES)
    idle = {"outcome": "success", "text": "", "calls": [], "requests": 0, "leaks": []}
    assert [name for name, case in CASES.items() if not runner.judge(case, [], idle)] == []


def test_every_rule_that_shows_over_http_has_a_case():
    assert {case.rule for case in CASES.values()} == {r.id for r in RULES.values() if not r.local}
    assert {rule.basis for rule in RULES.values()} == {"docs", "traffic", "reports", "policy"}
    pages = "".join(path.read_text("utf-8") for path in (ROOT / "spec").glob("*.md"))
    assert len(re.findall(r"\*\*[A-Z]+-\d+\*\*", pages)) == len(RULES)
    for leaf in ("sse", "wire", "thinking", "pricing"):
        assert {vector["rule"] for vector in vectors.load(leaf)} <= RULES.keys()
