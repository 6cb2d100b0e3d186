"""Lints the cases and the list of real bugs, and shows that cases catch what they are aimed at."""

import json
import re
import sys
from pathlib import Path

import jsonschema
import pytest
import vectors
from support import ROOT

from gemini_ref._kit.conformance import case_check, cases, judge, patterns, runner
from gemini_ref._kit.simulator.report import rule_texts

CASES = {case.name: case for case in cases.load_cases()}
RULES = rule_texts()
PAGES = "".join(page.read_text("utf-8") for page in (ROOT / "spec").glob("*.md"))
# What each rule rests on, and whether it is local: not visible over HTTP, so no case can test it.
MARKS = re.findall(r"^- \*\*([A-Z]+-\d+)\*\* \((\w+)(, local)?\) ", PAGES, re.MULTILINE)
BASES = {rule: basis for rule, basis, _ in MARKS}
LOCAL = {rule for rule, _, local in MARKS if local}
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


def faulty_client(fault):
    return [sys.executable, "-S", str(Path(__file__).with_name("faulty_client.py")), fault]


def statuses(fault, names):
    run = runner.run(faulty_client(fault), [CASES[name] for name in names], jobs=1)
    return {result.case.name: result.status for result in run.results}


def test_without_a_fault_the_small_client_passes_all_those_cases():
    names = [name for aimed in FAULTS.values() for name in aimed]
    assert statuses("none", names) == dict.fromkeys(names, "passed")


def test_a_client_that_streams_a_json_array_is_graded_on_all_but_the_framing_of_events():
    names = [name for aimed in FAULTS.values() for name in aimed]
    names += ["sse-large-event", "sse-events-in-one-write", "end-inside-event", "url-stream"]
    about_events = dict.fromkeys(["sse-comment", "sse-bare-error"], "unsupported")
    assert statuses("array", names) == {**dict.fromkeys(names, "passed"), **about_events}


@pytest.mark.parametrize(
    "habit",
    ["v1", "v1alpha", "dollar-alt", "snake-case", "gzip", "chunked", "expect", "key-in-url"],
)
def test_another_valid_way_of_speaking_costs_no_case(habit):
    names = ["request-text", "request-system", "thinking-level", "url-stream", "long-hop"]
    names += ["signature-on-call", "tool-id-echoed", "error-bad-key", "secret-echoed-in-error"]
    assert statuses(habit, names) == dict.fromkeys(names, "passed")


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_fails_the_cases_aimed_at_it(fault):
    assert statuses(fault, FAULTS[fault]) == dict.fromkeys(FAULTS[fault], "failed")


def test_a_wrong_end_is_the_cause_only_where_the_right_one_would_pass():
    def cause(fault, name):
        return runner.run(faulty_client(fault), [CASES[name]], jobs=1).results[0].faults

    assert "abnormal end" in cause("unknown-reason-is-stop", "outcome-unknown-reason")
    assert "gets text wrong" in cause("repeats-after-resume", "long-resume-never-repeats")


def test_each_case_fits_the_schema_and_cites_a_rule_that_can_bear_its_kind():
    schema = jsonschema.Draft202012Validator(
        json.loads((ROOT / "spec" / "case.schema.json").read_bytes())
    )
    features = (ROOT / "spec" / "adapters" / "README.md").read_text("utf-8")
    assert len(CASES) >= 120
    for name, case in CASES.items():
        schema.validate(FILES[name])
        assert re.fullmatch("[a-z0-9]+(-[a-z0-9]+)+", name)
        assert case.kind != "protocol" or BASES[case.rule] != "policy", name
        assert all(f"`{feature}`" in features for feature in case.needs), name
        used = set(re.findall(r'"(\$\w+)":', json.dumps([case.receive, case.accept])))
        assert used - {"$ref", "$defs"} <= patterns.OPERATORS.keys(), name


def test_the_schema_has_the_operators_that_the_runner_has():
    definitions = case_check.schema()["$defs"]
    assert set(definitions["operator"]["enum"]) == patterns.OPERATORS.keys()
    assert definitions["pattern"]["properties"].keys() == patterns.OPERATORS.keys()


def test_a_scripted_answer_obeys_a_required_call():
    for name, case in CASES.items():
        if case.call["options"].keys() & {"must_call", "call_only"}:
            assert "functionCall" in json.dumps(case.server), name


def test_no_case_is_a_copy_or_passes_a_client_that_does_nothing():
    assert len({case.about for case in CASES.values()}) == len(CASES)
    assert len(
        {json.dumps([c.call, c.server, c.receive, c.accept, c.each]) for c in CASES.values()}
    ) == len(CASES)
    idle = {"outcome": "success", "text": "", "calls": [], "requests": 0, "leaks": []}
    assert [name for name, case in CASES.items() if not judge.judge(case, [], idle)] == []


def test_cases_with_one_call_and_script_differ_in_their_kind_or_needs():
    seen = {}
    for name, case in CASES.items():
        key = json.dumps([case.call, case.server, case.each, case.kind, sorted(case.needs)])
        assert seen.setdefault(key, name) == name


def test_each_name_of_release_0_2_0_means_one_case():
    names = [name for case in CASES.values() for name in (case.name, *case.formerly)]
    stored = ROOT / "tests" / "stored" / "conformance-2" / "names.txt"
    assert len(set(names)) == len(names) and set(stored.read_text().split()) <= set(names)


def test_every_rule_that_shows_over_http_has_a_case():
    assert {case.rule for case in CASES.values()} == RULES.keys() - LOCAL
    assert {BASES[rule] for rule in RULES} == {"docs", "traffic", "reports", "policy"}
    assert len(re.findall(r"\*\*[A-Z]+-\d+\*\*", PAGES)) == len(RULES)
    for leaf in ("sse", "wire", "thinking", "pricing"):
        assert {vector["rule"] for vector in vectors.load(leaf)} <= RULES.keys()


def test_no_case_demands_a_field_that_an_adapter_may_leave_out():
    """Some outcome of each case must be open to a report with only the fields that it needs."""
    guide = (ROOT / "spec" / "adapters" / "README.md").read_text("utf-8")
    optional = set(re.findall(r"`report\.([a-z_.]+)`", guide))

    def demands(way, path):
        pattern = way
        for key in path.split("."):
            if not isinstance(pattern, dict) or key not in pattern:
                return False
            pattern = pattern[key]
        return bool(patterns.differences(pattern, "" if path == "thoughts" else None))

    assert {"usage", "usage.cached", "error.code", "thoughts"} <= optional
    for name, case in CASES.items():
        asked = {need.removeprefix("report.") for need in case.needs}
        asked |= {path.partition(".")[0] for path in asked}
        for path in optional - asked:
            assert not all(demands(way, path) for way in case.accept), (name, path)


def test_a_client_that_does_not_follow_hops_may_raise_wherever_it_may_pause():
    for name, case in CASES.items():
        ends = {way.get("outcome") for way in case.accept if way.get("requests") == 1}
        if name.startswith("long-") and case.kind != "policy" and "flagged" in ends:
            assert "error" in ends, name
