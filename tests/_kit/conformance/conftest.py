import pytest

from gemini_ref.cli import main


@pytest.fixture
def conform(capsys):
    """Run `gemini-ref conform`, and return its status and all that it printed."""

    def conform(*arguments):
        status = main(["conform", *map(str, arguments)])
        output, errors = capsys.readouterr()
        return status, output + errors

    return conform
