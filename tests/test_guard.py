"""The guard that keeps the tests on loopback. It allows one address there, so another shows it."""

import socket
import subprocess
import sys

import pytest

OTHER = "127.0.0.2"


@pytest.mark.parametrize(
    "reach",
    [
        lambda sock: sock.connect((OTHER, 0)),
        lambda sock: sock.connect_ex((OTHER, 0)),
        lambda sock: socket.getaddrinfo(OTHER, 0),
        lambda sock: socket.gethostbyname(OTHER),
    ],
)
def test_an_attempt_is_stopped_and_noted(loopback_only, reach):
    with socket.socket() as sock, pytest.raises(OSError, match="may not reach"):
        reach(sock)
    assert loopback_only.pop() == OTHER


def test_a_child_process_is_ended():
    program = f"import socket; socket.getaddrinfo({OTHER!r}, 0)"
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 97
