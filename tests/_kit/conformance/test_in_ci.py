"""What another client's CI relies on: hangs, known failures, causes and optional fields."""

import dataclasses
import json
import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemini_ref._kit.conformance import cases, known_failures, runner
from gemini_ref._kit.conformance.results import Objection, Result, Run
from gemini_ref.cli import main

ADAPTER = [sys.executable, "-S", str(Path(__file__).with_name("scripted_adapter.py"))]
ANSWER = {
    "candidates": [{"content": {"parts": [{"text": "Hi."}]}, "finishReason": "STOP"}],
    "modelVersion": "gemini-3.8-flash",
}
WRONG = 'post {"text":"wrong"}'


def write_case(folder, name, prompt, **fields):
    case = {
        "format": 1,
        "about": f"About {name}.",
        "kind": "protocol",
        "rule": "OUT-1",
        "call": {
            "op": "generate",
            "model": "gemini-3.8-flash",
            "contents": [{"role": "user", "parts": [{"text": prompt}]}],
        },
        "server": [{"body": [{"reply": ANSWER}]}],
        "accept": [{"outcome": "success", "text": "Hi."}],
    }
    (folder / f"{name}.json").write_text(json.dumps({**case, **fields}))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cases").mkdir()
    return tmp_path / "cases"


@pytest.fixture
def grade(conform, folder, tmp_path):
    """Run the cases in `folder`, and return the status, the output and the results by name."""

    def grade(*arguments, features=()):
        report = tmp_path / "report.json"
        common = ["--cases", folder, "--jobs", 1, "--json", report]
        status, output = conform(*common, *arguments, "--", *ADAPTER, *features)
        results = json.loads(report.read_text())["results"]
        return status, output, {result["case"]: result for result in results}

    return grade


def statuses(results):
    return {name: result["status"] for name, result in results.items()}


def test_a_hang_or_a_crash_fails_its_own_case_only_and_can_be_known(grade, folder, tmp_path):
    for name in "abcd":
        write_case(folder, name, "post crash")
    write_case(folder, "e", "post hang")
    write_case(folder, "f", "post")
    known = tmp_path / "known.txt"
    known.write_text("b\nc\nd\n")
    status, output, results = grade("--timeout", 2, "--known-failures", known)
    assert status == 1
    assert statuses(results) == {**dict.fromkeys("abcde", "failed"), "f": "passed"}
    crash, hang, _ = output.split("\n\n")
    assert "exited with status 1" in crash and "MemoryError: the heap is full" in crash
    assert "FAILED e" in hang and "no answer in 2 s" in hang
    assert ":generateContent" in hang and '"Hi."' in hang
    assert grade("--known-failures", known, "--skip", "[ae]")[0] == 0


@settings(max_examples=4)
@given(
    st.lists(st.sampled_from(["post", WRONG, "post crash", "post doom", "babble"]), min_size=2),
    st.integers(1, 3),
)
def test_no_case_changes_the_result_of_another(prompts, jobs):
    alone = {WRONG: "failed", "post crash": "failed", "babble": "error"}
    prompts = ["post doom", "post", *prompts[:6]]
    with tempfile.TemporaryDirectory() as folder:
        for number, prompt in enumerate(prompts):
            write_case(Path(folder), f"case-{number}", prompt)
        run = runner.run(ADAPTER, cases.load_cases(folder), jobs=jobs)
    assert [each.status for each in run.results] == [alone.get(p, "passed") for p in prompts]


def test_a_broken_adapter_cannot_be_a_known_failure(grade, folder, tmp_path):
    write_case(folder, "a", "babble")
    (tmp_path / "known.txt").write_text("a flaky\n")
    status, output, _ = grade("--known-failures", tmp_path / "known.txt")
    assert status == 1 and "ERROR a" in output and "logs go to standard error" in output


def test_an_adapter_that_no_longer_starts_is_given_up(conform, folder, tmp_path):
    for number in range(9):
        write_case(folder, f"case-{number}", "post crash")
    starts = tmp_path / "starts"
    program = f"import runpy; log = open({str(starts)!r}, 'a'); earlier = log.tell(); "
    program += f"print(file=log, flush=True); assert not earlier; runpy.run_path({ADAPTER[-1]!r})"
    status, output = conform("--cases", folder, "--jobs", 1, "--", *ADAPTER[:2], "-c", program)
    assert status == 1 and "did not start again" in output and "7 more with the same" in output
    assert len(starts.read_text().splitlines()) == 4


def test_failures_with_one_cause_are_shown_once_with_the_refused_part(grade, folder):
    for number in range(5):
        write_case(folder, f"level-{number}", "post-minimal " + "padding " * 500)
    write_case(folder, "text-1", WRONG)
    write_case(folder, "text-2", 'post {"finish":"other","raw_finish":"STOPSTOP"}')
    _, output, results = grade()
    level, first, second, summary = output.split("\n\n")
    assert "400 generationConfig.thinkingConfig.thinkingLevel" in level
    assert '\n  refused   "MINIMAL"\n' in level
    assert "4 more with the same cause:\n            level-1 level-2 level-3 level-4" in level
    assert (
        level.count("padding") < 100
        and "7 unexpected results are grouped by cause, into 3" in summary
    )
    assert "FAILED text-1" in first and '"raw_finish": "STOPSTOP"' in second
    assert results["text-2"]["raw_finish"] == "STOPSTOP"
    assert results["level-0"]["cause"] == results["level-4"]["cause"] is not None
    assert "MINIMAL" in " ".join(results["level-4"]["exchange"])


def test_faults_in_responses_are_grouped_by_cause(grade, folder):
    abnormal = {"accept": [{"outcome": "error"}, {"outcome": "flagged"}]}
    for number, rule in ((1111, "OUT-1"), (2222, "OUT-3")):
        raised = f'post {{"error":{{"message":"127.0.0.1:{number}"}}}}'
        write_case(folder, f"raised-{number}", raised, rule=rule)
        write_case(folder, f"unmarked-{number}", "post", rule=rule, **abnormal)
        write_case(folder, f"uncounted-{number}", "post", rule=rule, accept=[{"usage": number}])
        write_case(folder, f"wrong-{number}", WRONG, rule=rule)
    write_case(folder, "stopped", 'post {"finish":"stop"}', **abnormal)
    _, output, results = grade()
    kinds = ("raised", "unmarked", "uncounted", "stopped", "wrong")
    assert [output.count(f"FAILED {kind}") for kind in kinds] == [1, 1, 1, 1, 2]
    assert results["stopped"]["problems"] == [
        'outcome: expected "error", got "success"; it would also pass with outcome "flagged"'
    ]


def test_allow_waives_one_refusal_and_no_other_fault(grade, folder):
    write_case(folder, "a", "post-minimal", accept=[{"outcome": "success"}])
    write_case(folder, "b", "post-minimal")
    assert "--allow REFUSE-39 shows" in grade()[1]
    assert statuses(grade("--allow", "REFUSE-12")[2]) == {"a": "failed", "b": "failed"}
    _, output, results = grade("--allow", "refuse-39")
    assert statuses(results) == {"a": "passed", "b": "failed"}
    assert "waived" in output and "--allow REFUSE-39 --case b" in output


@pytest.mark.parametrize("rule", ["REFUSE-999", "OUT-1", "12"])
def test_allow_takes_only_a_refusal(conform, rule):
    status, output = conform("--allow", rule, "--", "never-started")
    assert status == 2 and "--allow takes the id of a refusal" in output


def test_a_known_failure_fails_the_run_when_its_cause_changes(grade, folder, tmp_path):
    known = tmp_path / "known.txt"
    write_case(folder, "a", 'post {"error":{"message":"#1:\\u001b=0x7f3a9c"}}')
    assert grade("--write-known-failures", known)[0] == 0
    write_case(folder, "a", 'post {"error":{"message":"#1:\\u001b=0x55e1b2"}}')
    assert grade("--known-failures", known)[0] == 0

    known.write_text(known.read_text().rstrip() + "  # Ours\n")
    write_case(folder, "a", WRONG)
    status, output, _ = grade("--known-failures", known)
    assert status == 1 and "known as  the client raised" in output
    assert grade("--write-known-failures", known)[0] == 0
    assert known.read_text().endswith("\na: the client gets text wrong (OUT-1)  # Ours\n")


def test_a_case_with_variants_counts_once_and_is_known_by_those_that_fail(grade, folder, tmp_path):
    known = tmp_path / "known.txt"
    each = {"one": {"do": "post"}, "two": {"do": WRONG}, "three": {"do": WRONG}}
    write_case(folder, "a", "<do>", each=each)
    _, _, results = grade("--repeat", 2, "--write-known-failures", known)
    assert statuses(results) == {"a": "failed"} and not results["a"]["flaky"]
    assert results["a"]["faults"].endswith("(for two, three)")
    write_case(folder, "a", "<do>", each={**each, "one": {"do": WRONG}})
    assert grade("--known-failures", known)[0] == 1


def test_the_name_of_a_merged_case_still_works(grade, folder, tmp_path):
    write_case(folder, "fails", WRONG, formerly=["old-1"])
    write_case(folder, "passes", "post", formerly=["old-2"])
    known = tmp_path / "known.txt"
    known.write_text("old-1\nold-2\n")
    assert grade("--known-failures", known)[0] == 0
    assert list(grade("--case", "old-1")[2]) == list(grade("--skip", "old-2")[2]) == ["fails"]
    grade("--write-known-failures", known)
    assert known.read_text() == "\n# Protocol\nfails: the client gets text wrong (OUT-1)\n"


def test_an_adapter_can_decline_a_call_until_it_has_sent_it(grade, folder):
    write_case(folder, "before", '{"unsupported":"model"}')
    write_case(folder, "after", WRONG + ' {"unsupported":"model"}')
    assert statuses(grade()[2]) == {"before": "unsupported", "after": "failed"}


def test_a_difference_deep_in_a_long_text_is_shown(grade, folder):
    start = "x" * 5000
    write_case(folder, "a", f'post {{"text":"{start}ABCCD"}}', accept=[{"text": start + "ABCD"}])
    assert 'after 5,003 equal characters: expected "D", got "CD"' in grade()[1]


def test_the_server_refuses_a_loop_and_a_wrong_continuation(grade, folder):
    write_case(folder, "loop", "post " * 12 + "continue")
    write_case(folder, "changed", "post continue-changed")
    write_case(folder, "unknown", "post continue")
    _, output, results = grade()
    assert "more than 12 requests" in results["loop"]["problems"][0] and "and 7 more" in output
    assert "differs from the one" in results["changed"]["problems"][0]
    assert "no answer for this request" in results["unknown"]["problems"][0]


def test_an_optional_field_is_graded_if_it_is_promised_or_given(grade, folder):
    wants = {"needs": ["report.usage.cached"], "accept": [{"usage": {"cached": 3}}]}
    write_case(folder, "absent", "post", **wants)
    write_case(folder, "partly", 'post {"usage":{"input":3}}', **wants)
    write_case(folder, "right", 'post {"usage":{"cached":3}}', **wants)
    write_case(folder, "wrong", 'post {"usage":{"cached":0}}', **wants)
    given = {"right": "passed", "wrong": "failed"}
    assert statuses(grade()[2]) == {"absent": "unsupported", "partly": "unsupported", **given}
    promised = grade(features=["report.usage.cached"])[2]
    assert statuses(promised) == {"absent": "failed", "partly": "failed", **given}


def test_model_replaces_the_default_where_a_case_does_not_depend_on_it(grade, folder):
    # Gemini 3.8 Flash refuses the level MINIMAL, and 3.6 Flash takes it.
    accept = [{"outcome": "success"}]
    write_case(folder, "free", "post-minimal", accept=accept)
    write_case(folder, "fixed", "post-minimal", accept=accept, fixed_model=True)
    named = [{"path": "/v1beta/models/gemini-3.8-flash:generateContent"}]
    write_case(folder, "named", "post", receive=named)
    _, output, results = grade("--model", "gemini-3.6-flash")
    assert statuses(results) == {"free": "passed", "fixed": "failed", "named": "passed"}
    assert "--model gemini-3.6-flash --case fixed" in output


def test_model_leaves_the_cases_about_a_model_alone():
    moved = {case.name: cases.with_model(case, "other") for case in cases.load_cases()}
    assert '"modelVersion": "other"' in json.dumps(moved["sse-crlf"].server)
    for name in (
        "thinking-minimal-raised",
        "request-ignored-sampling-refused",
        "long-hop",
        "url-vertex",
    ):
        assert moved[name].call["model"] != "other"


def test_writing_the_known_failures_makes_the_next_run_pass(grade, folder, tmp_path):
    write_case(folder, "mended", "post")
    write_case(folder, "new", WRONG)
    write_case(folder, "old", WRONG)
    write_case(folder, "skipped", "post")
    write_case(folder, "unsteady", f"post alternate:{tmp_path / 'marker'}")
    known = tmp_path / "known.txt"
    known.write_text("# Ours\nmended\nold  # See the tracker\nskipped\n")
    arguments = ["--repeat", 2, "--skip", "skipped"]
    status, output, results = grade(*arguments, "--known-failures", known)
    assert status == 1 and "1 of 2 tries passed" in output and results["unsteady"]["flaky"]
    assert "| unsteady | OUT-1 | flaky |" in grade(*arguments, "--markdown", "-")[1]

    assert grade(*arguments, "--write-known-failures", known)[0] == 0
    expected = "# Ours\nold  # See the tracker\nskipped\n\n# Protocol\n"
    expected += "new: the client gets text wrong (OUT-1)\nunsteady flaky\n"
    assert known.read_text() == expected
    for _ in ("passes", "fails"):
        assert grade("--skip", "skipped", "--known-failures", known)[0] == 0


OUTCOMES = st.sampled_from([("passed", False), ("failed", False), ("failed", True)])


@settings(max_examples=50)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "{}", " {} FLAKY", "{} # why", "{}: a b", "{}: c", "old-{}"]),
            OUTCOMES,
        )
    )
)
def test_an_updated_file_excuses_the_run_and_then_stays_as_it_is(rows):
    lines, results = [], []
    for number, (line, (status, flaky)) in enumerate(rows):
        case = cases.Case(f"case-{number}", "", "policy", "", {}, [], [], [], frozenset())
        case = dataclasses.replace(case, formerly=[f"old-{case.name}"])
        lines.append(line.format(case.name))
        results.append(Result(case, status, [Objection("", "a #\n b")], flaky=flaky))
    run = Run("client", "1", [], results)
    text = known_failures.updated("\n".join(lines), run)
    assert not any(result.spoils_run for result in known_failures.apply(text, run).results)
    assert known_failures.updated(text, run) == text


def test_no_report_replaces_another_file_of_the_run(conform, tmp_path):
    known = tmp_path / "known.txt"
    known.write_text("sse-lf\n")
    for arguments, said in (
        (["--known-failures", known, "--json", known], "both name"),
        (["--junit", known, "--json", known], "both name"),
        (["--json", tmp_path / "no-folder" / "report.json"], "cannot save to"),
        (["--write-known-failures", ADAPTER[-1]], "not a case"),
    ):
        status, output = conform(*arguments, "--", "never-started")
        assert status == 2 and said in output
    assert known.read_text() == "sse-lf\n"


def test_the_known_failures_can_be_read_from_the_file_that_is_written(grade, folder, tmp_path):
    write_case(folder, "a", WRONG)
    known = tmp_path / "known.txt"
    known.touch()
    assert grade("--known-failures", known, "--write-known-failures", known)[0] == 0
    assert "a: the client gets text wrong" in known.read_text()


def test_a_failure_comes_with_the_command_that_repeats_it(conform, folder, monkeypatch):
    def command(*arguments):
        status, output = conform("--cases", "cases", *arguments, "--", *ADAPTER)
        assert status == 1
        return output.partition("  repeat    ")[2].partition(" --case a -- ")[0]

    write_case(folder, "a", WRONG)
    monkeypatch.chdir(folder.parent)
    assert command() == "gemini-ref conform --cases cases"
    monkeypatch.setattr(sys, "argv", ["kit.pyz", "conform"])
    flags = "--model gemini-3.6-flash --timeout 30 --allow REFUSE-12 --allow REFUSE-39 --repeat 2"
    python = Path(sys.executable).name
    assert command(*flags.split()) == f"{python} kit.pyz conform --cases cases {flags}"


def test_a_log_gets_a_line_for_each_crash_and_for_every_50_tries(folder, capsys):
    write_case(folder, "crashes", "crash")
    write_case(folder, "wrong", WRONG)
    for number in range(50):
        write_case(folder, f"declined-{number}", '{"unsupported":"model"}')
    main(["conform", "--cases", str(folder), "--jobs", "1", "--", *ADAPTER])
    crash, *others = capsys.readouterr().err.splitlines()
    assert crash.startswith("crashes: ") and others == ["50/52 tries", "52/52 tries"]


def test_a_terminal_gets_a_bar_that_is_gone_at_the_end(folder, capsys, monkeypatch):
    write_case(folder, "a", "post")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    main(["conform", "--cases", str(folder), "--", *ADAPTER])
    before, bar, after = capsys.readouterr().err.partition("100% 1/1 a")
    assert bar and "\r" in after and "\n" not in before + after


def test_the_choices_of_cases_add_up(conform, folder):
    for name, kind in zip("abcde", [*cases.KINDS, "policy", "policy"], strict=True):
        write_case(folder, name, "post", kind=kind)
    choices = "--kind protocol --kind policy --skip d --skip e"
    output = conform("--list", "--cases", folder, *choices.split())[1]
    assert [line.split()[0] for line in output.splitlines()] == ["Case", "a", "c"]
    status, output = conform("--list", "--kind", "protocl")
    assert status == 2 and "robustness" in output


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_what_is_written_is_as_readable_as_any_new_file(grade, conform, folder, tmp_path):
    write_case(folder, "a", "post")
    (tmp_path / "usual").touch()
    grade()
    status, output = conform("--build-pyz", tmp_path / "kit.pyz")
    assert status == 0 and f"Try: python3 {tmp_path / 'kit.pyz'} conform" in output
    for name in ("report.json", "kit.pyz"):
        assert (tmp_path / name).stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_report_that_is_lost_fails_the_run_and_costs_no_other(conform, folder, tmp_path):
    write_case(folder, "a", "post")
    (gone := tmp_path / "gone").mkdir()
    program = f"import os, runpy; os.rmdir({str(gone)!r}); runpy.run_path({ADAPTER[-1]!r})"
    reports = ["--json", gone / "report.json", "--junit", tmp_path / "report.xml"]
    status, output = conform("--cases", folder, *reports, "--", *ADAPTER[:2], "-c", program)
    assert status == 1 and "a report is not saved" in output and (tmp_path / "report.xml").exists()
