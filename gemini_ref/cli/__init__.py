"""The `gemini-ref` command. Exit status: 0 done, 1 failed, 2 a mistake in the command."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from .._errors import GeminiError, InvalidRequest
from . import _terminal as terminal
from ._parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    terminal.prepare_streams()
    words = sys.argv[1:] if argv is None else list(argv)
    args = build_parser(only=words[0] if words else None).parse_args(words)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes standard output once more on its way out, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (GeminiError, OSError) as error:
        terminal.complain(str(error))
        return 2 if isinstance(error, InvalidRequest) else 1
