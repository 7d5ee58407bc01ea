"""The `lb` app, and the one place where an error becomes a message and an exit status."""

import io
import os
import signal
import sys
from typing import NoReturn

import typer

from logbroker.tools import cluster, group, topic
from logbroker.tools.consume import consume
from logbroker.tools.failure import Failure
from logbroker.tools.produce import produce
from logbroker.tools.serve import serve
from logbroker.tools.terminal import printable

# Plain help: drawing it with rich would double the time that `lb --help` takes.
app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})


@app.callback()
def lb() -> None:
    """A durable, partitioned commit log that Kafka clients use unchanged."""


app.command()(serve)
app.command()(produce)
app.command()(consume)
app.add_typer(topic.app, name="topic")
app.add_typer(group.app, name="group")
app.add_typer(cluster.app, name="cluster")


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may be beyond the locale's characters.
    try:
        status = typer.main.get_command(app).main(sys.argv[1:] or ["--help"], "lb", standalone_mode=False)
        if sys.stdout:
            sys.stdout.flush()
    except (Exception, BaseExceptionGroup, KeyboardInterrupt) as error:
        if (status := _report(error)) is None:
            raise
    sys.exit(status)


def _report(error: BaseException) -> int | None:
    """Says what went wrong and returns the exit status, or None for a bug, whose traceback is worth seeing."""
    match error:
        case BaseExceptionGroup():
            return _report(error.exceptions[0])
        case KeyboardInterrupt():
            return 128 + signal.SIGINT
        case BrokenPipeError():
            # Python flushes stdout once more at exit, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        case Failure():
            _say(error.cause, error.advice)
        case typer.TyperException():
            context = getattr(error, "ctx", None)
            _say(error.format_message(), f"See `{context.command_path if context else 'lb'} --help`.")
            return error.exit_code
        case typer.Abort():
            _say("stopped; nothing was changed")
        case OSError():
            _say(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
        case _:
            return None
    return 1


def _say(cause: str, advice: str | None = None) -> None:
    print("error:", printable(cause), file=sys.stderr)
    if advice:
        print(printable(advice), file=sys.stderr)
