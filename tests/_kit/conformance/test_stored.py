"""The adapter, cases, known failures and report of release 0.1.0 still work."""

import json
import sys

from support import ROOT

STORED = ROOT / "tests" / "stored" / "conformance-1"
OLD_ADAPTER = ["--", sys.executable, "-B", STORED / "with_gemini_ref.py"]


def statuses(conform, tmp_path, *arguments):
    conform("--jobs", 1, "--json", tmp_path / "report.json", *arguments)
    return [
        each["status"] for each in json.loads((tmp_path / "report.json").read_text())["results"]
    ]


def test_old_cases_run(conform, tmp_path):
    assert statuses(conform, tmp_path, "--cases", STORED / "cases") == ["passed"] * 8


def test_an_old_adapter_passes_the_present_versions_of_those_cases(conform, tmp_path):
    names = [f"--case={path.stem}" for path in (STORED / "cases").iterdir()]
    assert statuses(conform, tmp_path, *names, *OLD_ADAPTER) == ["passed"] * 8


def test_old_known_failures_name_cases_that_still_exist(conform):
    known = STORED / "google-genai.known.txt"
    status, output = conform("--known-failures", known, "--case", "end-drop-after-stop")
    assert status == 1 and "end-drop-after-stop is passed: remove it" in output


def test_an_old_report_gives_the_same_table(conform):
    assert conform("--compare", STORED / "report.json") == (0, (STORED / "report.md").read_text())
