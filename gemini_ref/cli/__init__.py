"""The `gemini-ref` command. Each subcommand is the file of its name; the rest is what they share.

Only results go to standard output. A subcommand raises what goes wrong, and `main` turns that into
one line on standard error, an object if --json was given, and an exit status: 0 for done, 1 for
failed, 2 for a mistake in the command, and 128 plus its number for a signal.
"""

import contextlib
import itertools
import signal
import sys
import threading
from collections.abc import Iterator, Sequence

from .._errors import GeminiError
from . import _failures as failures
from . import _terminal as terminal
from ._parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    terminal.prepare_streams()
    with terminal.waiting_streams():
        return _run(list(sys.argv[1:] if argv is None else argv))


def _run(words: list[str]) -> int:
    command = words[0] if words else None
    # If the arguments cannot be parsed, this guess stands.
    wants_json = "--json" in itertools.takewhile(lambda word: word != "--", words)
    try:
        with _ending_signals_raised():
            args = build_parser(only=command).parse_args(words)
            wants_json = getattr(args, "json", False) is True
            terminal.quiet = getattr(args, "quiet", False)
            status: int = args.run(args)
            terminal.end_output()  # Whatever is still buffered must fail here, not at exit.
            return status
    except (GeminiError, OSError, KeyboardInterrupt) as error:
        if not isinstance(error, (KeyboardInterrupt, BrokenPipeError)):
            terminal.complain(failures.message(error))
        if wants_json and not terminal.has_written:
            _print_failure(command, error)
        with contextlib.suppress(OSError):
            terminal.end_output()
        return failures.exit_status(error)


def _print_failure(command: str | None, error: BaseException) -> None:
    shown = failures.as_json(error)
    if command == "ask":  # Its object has the same fields however early it fails.
        from .ask import OWN_FIELDS

        shown = {**failures.answer_json(None, error), **OWN_FIELDS}
    with contextlib.suppress(OSError):
        terminal.write_json(shown)


@contextlib.contextmanager
def _ending_signals_raised() -> Iterator[None]:
    """During the block, SIGTERM and SIGHUP raise an exception as Ctrl-C does."""

    def raise_terminated(number: int, frame: object) -> None:
        raise failures.Terminated(number)

    taken = []
    if threading.current_thread() is threading.main_thread():
        for number in signal.Signals:
            # A signal that is ignored stays so, as `nohup` intends.
            if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, raise_terminated)
                taken.append(number)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
