"""Where `lb` begins, and the one place where an error becomes a message and an exit status."""

import io
import os
import signal
import sys
from typing import NoReturn

from logbroker.tools import passwords
from logbroker.tools.failure import Failure, first_cause
from logbroker.tools.serving.reading import read_plain
from logbroker.tools.terminal import printable


def main() -> NoReturn:
    passwords.hide()
    if sys.stderr is None:  # It is closed, and `print` would send the notes to stdout, among the data.
        sys.stderr = open(os.devnull, "w", errors="backslashreplace")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may be beyond the locale's characters.
    try:
        status = _run(sys.argv[1:])
        if sys.stdout:
            sys.stdout.flush()
    except (Exception, BaseExceptionGroup, KeyboardInterrupt) as error:
        if (status := _report(first_cause(error))) is None:
            raise
    sys.exit(status)


def _run(arguments: list[str]) -> int | None:
    if arguments[:1] == ["serve"] and (flags := read_plain(arguments[1:], os.environ)):
        from logbroker.tools.serving import launching

        launching.launch(flags)
        return 0
    from logbroker.tools import commands

    return commands.run(arguments)


def _report(error: BaseException) -> int | None:
    """Says what went wrong and returns the exit status, or None for a bug, whose traceback is worth seeing."""
    match error:
        case KeyboardInterrupt():
            return 128 + signal.SIGINT
        case BrokenPipeError():
            # Python flushes stdout once more at exit, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        case Failure():
            _say(error.cause, error.advice)
            return error.exit_status
        case OSError():
            _say(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
        case _:
            return None
    return 1


def _say(cause: str, advice: str | None = None) -> None:
    print("error:", printable(cause), file=sys.stderr)
    if advice:
        print(printable(advice), file=sys.stderr)
