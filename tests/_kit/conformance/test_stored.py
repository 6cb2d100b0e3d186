"""The adapters, cases, known failures and reports of releases 0.1.0 and 0.2.0 still work."""

import json
import sys

import pytest
from support import ROOT


@pytest.fixture(params=["conformance-1", "conformance-2"])
def stored(request):
    return ROOT / "tests" / "stored" / request.param


def statuses(conform, tmp_path, *arguments):
    conform("--jobs", 1, "--json", tmp_path / "report.json", *arguments)
    return [
        each["status"] for each in json.loads((tmp_path / "report.json").read_text())["results"]
    ]


def test_old_cases_run(conform, tmp_path, stored):
    assert statuses(conform, tmp_path, "--cases", stored / "cases") == ["passed"] * 8


def test_an_old_adapter_passes_the_present_versions_of_those_cases(conform, tmp_path, stored):
    names = [f"--case={path.stem}" for path in (stored / "cases").iterdir()]
    adapter = ["--", sys.executable, "-B", stored / "with_gemini_ref.py"]
    assert statuses(conform, tmp_path, *names, *adapter) == ["passed"] * 8


def test_old_known_failures_name_cases_that_still_exist(conform, stored):
    known = stored / "google-genai.known.txt"
    status, output = conform("--known-failures", known, "--case", "end-drop-after-stop")
    assert status == 1 and "end-drop-after-stop is passed: remove it" in output


def test_an_old_report_gives_the_same_table(conform, stored):
    assert conform("--compare", stored / "report.json") == (0, (stored / "report.md").read_text())
