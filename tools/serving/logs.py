"""The broker's log on stderr: a line of text, or one JSON object, for each event."""

import json
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from logbroker.tools.failure import BadFlag, Failure
from logbroker.tools.terminal import printable

FORMATS = ("text", "json")
LEVELS = ("debug", "info", "warning", "error")
FIELDS = ("topic", "partition", "group", "client", "user", "host", "broker", "why", "count", "advice")
"""Those of a logging call's `extra` that JSON shows."""

logger = logging.getLogger("logbroker.serve")


class Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z")

    def formatMessage(self, record: logging.LogRecord) -> str:
        line = record.message if getattr(record, "is_announcement", False) else super().formatMessage(record)
        return printable(line)  # Messages quote what clients sent.


class Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        try:
            message = record.getMessage()
        except Exception:  # Or logging would print a traceback of its own, in text.
            message = str(record.msg)
        event: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
        }
        event |= {name: vars(record)[name] for name in FIELDS if vars(record).get(name) is not None}
        if record.exc_info:
            event["exception"] = self.formatException(record.exc_info)
        return printable(json.dumps(event, default=str))


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            with suppress(OSError):  # The log may be on the very disk that is full.
                sys.stderr.write(f"{self.format(record)}\n")
                sys.stderr.flush()
        except Exception:
            self.handleError(record)


def announce(text: str) -> None:
    """For the lines that scripts wait for, which no level hides."""
    logger.info("%s", text, extra={"is_announcement": True})


@contextmanager
def logging_to_stderr(form: str, level: str) -> Iterator[None]:
    """For the rest of the process. In JSON, even the error that ends the block is an object."""
    for flag, given, choices in ("--log-format", form, FORMATS), ("--log-level", level, LEVELS):
        if given.lower() not in choices:
            raise BadFlag(flag, f"{given!r} is not one of {', '.join(choices)}")
    is_json, least = form.lower() == "json", logging.getLevelNamesMapping()[level.upper()]
    handler = _Stderr()
    handler.setFormatter(Json() if is_json else Text())
    # Libraries would tell of every request, and at debug of its headers, which may hold etcd's token.
    logging.basicConfig(level=max(least, logging.WARNING), handlers=[handler])
    logging.getLogger("logbroker").setLevel(least)
    logger.setLevel(logging.INFO)
    if not is_json:
        yield
        return
    _catch_strays()
    try:
        yield
    except Exception as error:
        raise SystemExit(_log_ending(error)) from None


def _catch_strays() -> None:
    """Python prints these by itself, in text."""

    def log(kind: type[BaseException], error: BaseException | None) -> None:
        logger.error("nothing caught this %s", kind.__name__, exc_info=error)

    logging.captureWarnings(True)
    sys.excepthook = lambda kind, error, _: log(kind, error)
    sys.unraisablehook = lambda stray: log(stray.exc_type, stray.exc_value)
    threading.excepthook = lambda stray: log(stray.exc_type, stray.exc_value)


def _log_ending(error: BaseException) -> int:
    """Returns the exit status."""
    match error:
        case BaseExceptionGroup() if len(error.exceptions) == 1:
            return _log_ending(error.exceptions[0])
        case Failure():
            logger.error("%s", error.cause, extra={"advice": error.advice})
            return error.exit_status
        case _:
            logger.error("the broker has stopped after an unexpected error", exc_info=error)
    return 1
