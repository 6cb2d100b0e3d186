import io
import sys

import pytest

from gemini_ref.cli import main


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run the command in this process, and return its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(
            sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin), "ascii", newline="\n")
        )
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stopped:
            status = stopped.code
        return status, *capsys.readouterr()

    return run
