import os
import signal
import sys
from pathlib import Path

import hypothesis
import pytest
from guard import sitecustomize as guard
from support import ROOT

for name in list(os.environ):
    private = name.startswith(("GEMINI_", "GOOGLE_")) and not name.startswith("GEMINI_REF_TEST_")
    if (
        private
        or name.upper().endswith("_PROXY")
        or name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    ):
        del os.environ[name]
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests" / "guard"), str(ROOT)])
# A shell's background job ignores Ctrl-C, and so would each process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("GEMINI_REF_TEST_EXAMPLES", 150)),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def loopback_only():
    yield guard.attempts
    reached, guard.attempts[:] = list(guard.attempts), []
    assert not reached, f"the test tried to reach {reached}"


@pytest.fixture(autouse=True)
def deep_input_may_reach_the_recursion_limit(monkeypatch):
    """If the garbage collector happens to run there, any finalizer fails, through no fault."""

    def hook(unraisable):
        if unraisable.exc_type is not RecursionError:
            usual(unraisable)

    usual = sys.unraisablehook
    monkeypatch.setattr(sys, "unraisablehook", hook)


@pytest.fixture
def client(gemini):
    with gemini.client() as client:
        yield client


def _folder(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to a folder of {what}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def recordings_folder():
    return _folder("GEMINI_REF_TEST_RECORDINGS", "recorded exchanges")


@pytest.fixture(scope="session")
def schema_folder():
    return _folder("GEMINI_REF_TEST_SCHEMA", "Google's discovery documents")
