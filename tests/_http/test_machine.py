"""A machine that cannot work says why before anything is bought."""

import errno
import socket
import subprocess
import sys

import pytest
import urllib3
from support import FLASH

import gemini_ref as g


@pytest.mark.parametrize(
    ("version", "said"),
    [
        ("1.26.20", "urllib3 1.26.20 is too old"),
        ("2.5.0", r"pip install 'urllib3>=2\.6'"),
        ("2.26.900", "urllib3-future.*URLLIB3_NO_OVERRIDE=1"),
    ],
)
def test_a_urllib3_that_would_fail_is_named(monkeypatch, version, said):
    monkeypatch.setattr(urllib3, "__version__", version)
    with pytest.raises(g.InvalidRequest, match=said):
        g.Client("key")


@pytest.mark.parametrize("version", ["2.6", "2.6.0", "2.10", "2.11.1.dev912+g1234"])
def test_a_urllib3_that_is_new_enough_is_taken(gemini, monkeypatch, version):
    monkeypatch.setattr(urllib3, "__version__", version)
    with gemini.client() as client:
        assert client.generate(FLASH, "Hi").ok


def test_a_refused_keepalive_option_is_no_failure(client, monkeypatch):
    def refuse(sock, level, name, value):
        if (level, name) != (socket.IPPROTO_TCP, socket.TCP_NODELAY):
            raise OSError(errno.ENOPROTOOPT, "Protocol not available")

    monkeypatch.setattr(socket.socket, "setsockopt", refuse)
    assert client.generate(FLASH, "Hi", max_retries=0).ok


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on descriptors")
def test_too_few_descriptors_are_named_before_a_job_and_when_they_run_out(gemini):
    program = f"""
import contextlib, os, resource, gemini_ref as g
client = g.Client(max_retries=0)
client.generate({FLASH!r}, "This loads the tables.")
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
try:
    client._session.check_descriptors(200)
    client._session.check_descriptors(255)
except g.InvalidRequest as error:
    print(error.option, error)
client = g.Client(max_retries=0)
with contextlib.suppress(OSError):
    while os.dup(1):
        pass
try:
    client.generate({FLASH!r}, "Hi")
except g.NetworkError as error:
    print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60
    )
    before, during = done.stdout.splitlines()
    assert before.startswith("concurrency this process may open 256 files") and "for 255" in before
    assert "Too many open files" in during and "ulimit -n" in during
    assert len(gemini.requests) == 1


@pytest.mark.parametrize("name", ["GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE"])
def test_prompts_that_were_meant_for_vertex_do_not_go_to_the_developer_api(
    gemini, monkeypatch, name
):
    for value in ("true", "True ", "1"):
        monkeypatch.setenv(name, value)
        for options in ({}, {"base_url": gemini.url}):
            with pytest.raises(g.InvalidRequest, match=f"{name} says.*Client.vertex") as caught:
                g.Client(**options)
            assert caught.value.option == "project"
    assert "generativelanguage" not in repr(g.Client.vertex("token", "p"))
    with g.Client("its-own-key") as explicit:
        assert explicit.generate(FLASH, "Hi").ok
    for value in ("false", "0", ""):
        monkeypatch.setenv(name, value)
        with g.Client() as client:
            assert client.generate(FLASH, "Hi").ok
