"""--token-command: gets Vertex's access token from another program, and again when it expires."""

import os
import shutil
import subprocess

from .._errors import InvalidRequest, NetworkError, printable
from . import _shell as shell

_SECONDS = 60


class TokenCommand:
    """A token function for `Client.vertex`. It runs its command now, and again after a 401.

    No shell takes part. The command's output is a credential, so no error repeats it (SECRET-2).
    """

    def __init__(self, command: str) -> None:
        words = shell.split(command, "--token-command")
        if not words or not words[0]:
            raise InvalidRequest("--token-command is empty")
        # On Windows, only this look-up finds gcloud.cmd under the name gcloud.
        program = shutil.which(os.path.expanduser(words[0]))
        if program is None:
            raise InvalidRequest(f"--token-command: there is no program {words[0]!r}")
        self._words = [program, *words[1:]]
        try:
            self._token: str | None = self._run()
        except NetworkError as error:  # Nothing has worked yet, so the command is the mistake.
            raise InvalidRequest(error.problem) from None

    def __call__(self) -> str:
        """Return the token. The client never calls this from two threads at once."""
        if self._token is None:
            self._token = self._run()
        return self._token

    def refused(self, token: str) -> None:
        """Forget a token that got a 401. Requests that were refused together renew it once."""
        if token == self._token:
            self._token = None

    def _run(self) -> str:
        try:
            # Standard input is ours: it may hold the prompt or the rows.
            done = subprocess.run(
                self._words, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise NetworkError(f"--token-command did not end in {_SECONDS} seconds") from None
        except OSError as error:
            raise NetworkError(f"--token-command cannot be run: {error.strerror}") from None
        if done.returncode:
            said = printable(" ".join(done.stderr.decode(errors="replace").split())[:500])
            raise NetworkError(f"--token-command ended with status {done.returncode}: {said}")
        words = done.stdout.decode("utf-8-sig", "replace").split()
        if len(words) != 1 or not (words[0].isascii() and words[0].isprintable()):
            raise NetworkError("--token-command must print a token, and nothing else")
        return words[0]
