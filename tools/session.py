"""Runs a command's work against a broker: connects, stops cleanly on a signal, and adds advice to the errors."""

import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TextIO, TypeVar

import trio
import typer

from logbroker.client.background import in_background, log
from logbroker.client.client import Client, connect
from logbroker.client.connection import HAS_NO_LOGINS, MAY_WANT_TLS, WANTS_LOGIN
from logbroker.client.errors import BrokerError, DeniedError, LogbrokerError, LoginError, RefusedError, UnavailableError
from logbroker.client.times import parse_duration
from logbroker.client.tls import FAILED as TLS_FAILED
from logbroker.tools import passwords
from logbroker.tools.failure import Failure
from logbroker.tools.terminal import note
from logbroker.tools.tls_variables import tls_from_variables
from logbroker.wire.errors import ErrorCode

T = TypeVar("T")

_FINISH_WRITING_S = 1
_LIST_TOPICS = "See `lb topic list`, or make it with `lb topic create`."
_ADVICE: dict[int, str] = {
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION: _LIST_TOPICS,
    ErrorCode.UNKNOWN_TOPIC_ID: _LIST_TOPICS,
    ErrorCode.TOPIC_ALREADY_EXISTS: "Choose another name, or look at it with `lb topic describe`.",
    ErrorCode.INVALID_TOPIC_EXCEPTION: "A topic's name is 1 to 249 letters, digits, dots, underscores and hyphens.",
    ErrorCode.GROUP_ID_NOT_FOUND: "See `lb group list`.",
    ErrorCode.NON_EMPTY_GROUP: "Stop them first; `lb group describe` lists them.",
    ErrorCode.MESSAGE_TOO_LARGE: "Raise the limit with `lb topic set TOPIC max.message.bytes=SIZE`.",
    ErrorCode.INCONSISTENT_GROUP_PROTOCOL: "Its members must allow the range or the roundrobin assignor.",
}
QUEUE_ADVICE = _ADVICE | {
    ErrorCode.TOPIC_ALREADY_EXISTS: "Choose another name, or change it with `lb queue set`.",
    ErrorCode.INVALID_TOPIC_EXCEPTION: "A name is made of letters, digits, dots, underscores and hyphens.",
    ErrorCode.GROUP_ID_NOT_FOUND: "See `lb queue list`, or make it with `lb queue create`.",
    ErrorCode.NON_EMPTY_GROUP: "Stop them first.",
    ErrorCode.OFFSET_OUT_OF_RANGE: "A ticket is what `lb queue put` printed.",
}
USER_ADVICE = _ADVICE | {
    ErrorCode.DUPLICATE_RESOURCE: "Choose another name, or change the password with `lb user passwd`.",
    ErrorCode.RESOURCE_NOT_FOUND: "See `lb user list`.",
}
_WHEN_NOT_LOGGED_IN = {
    WANTS_LOGIN: "Set LB_USER and LB_PASSWORD.",
    HAS_NO_LOGINS: "Unset LB_USER and LB_PASSWORD, or start the broker with --auth.",
}
_WHEN_REFUSED = {
    "backlog": "Send the rest once the consumers have caught up; `lb lag` shows how far behind they are.",
    "closed": "Send the rest once it is open again, after `lb topic open`.",
    "quota": "Send the rest later or more slowly; `lb quota list` shows the limits.",
    "overload": "Send the rest later or more slowly.",
}

_writing = trio.Lock()


class _Warnings(logging.Handler):
    """They quote names and brokers, which logging's own fallback would print raw."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage(), "warning")


def run(bootstrap: str, timeout: str, work: Callable[[Client], Awaitable[T]], advice: Mapping[int, str] = _ADVICE) -> T:
    """SIGINT, SIGTERM or SIGHUP cancels `work`, which lets a producer flush and a consumer commit."""

    async def until_signalled() -> T:
        with trio.open_signal_receiver(*stop_signals()) as signals, trio.CancelScope() as scope:
            received: list[int] = []

            async def watch() -> None:
                received.append(await anext(signals))
                with trio.move_on_after(_FINISH_WRITING_S):
                    await _writing.acquire()
                scope.cancel()

            async with in_background(watch), connected(bootstrap, timeout) as client:
                return await work(client)
        raise typer.Exit(128 + received[0])

    return run_loop(until_signalled, advice)


def run_loop(main: Callable[[], Awaitable[T]], advice: Mapping[int, str]) -> T:
    """`trio.run`, with the client's warnings and errors put as a command puts them."""
    if sys.stdout is None:
        raise Failure("stdout is closed")
    log.addHandler(warnings := _Warnings(logging.WARNING))
    try:
        return trio.run(main)
    except LogbrokerError as error:
        raise Failure(_with_notes(error), advice_for(error, advice)) from error
    except ValueError as error:  # The client's word for a bad argument.
        raise typer.BadParameter(_with_notes(error)) from error
    finally:
        log.removeHandler(warnings)


def connected(bootstrap: str, timeout: str) -> AbstractAsyncContextManager[Client]:
    timeout_s, (user, password) = parse_duration(timeout).total_seconds(), passwords.login()
    return connect(bootstrap, client_id="lb", timeout=timeout_s, tls=tls_from_variables(), user=user, password=password)


def stop_signals() -> list[signal.Signals]:
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]  # As under nohup.
    return [signal.SIGINT, signal.SIGTERM, *hang_up]


def advice_for(error: BaseException | None, advice: Mapping[int, str] = _ADVICE) -> str | None:
    if isinstance(error, RefusedError):
        return _WHEN_REFUSED[error.why]
    if isinstance(error, DeniedError):
        return "An admin can give that right with `lb acl grant`; `lb acl list USER` shows what applies now."
    if isinstance(error, LoginError):
        fitting = (text for sign, text in _WHEN_NOT_LOGGED_IN.items() if str(error).endswith(sign))
        return next(fitting, "Check LB_USER and LB_PASSWORD.")
    if isinstance(error, UnavailableError) and TLS_FAILED in str(error):
        return "Check LB_TLS, LB_TLS_CA, LB_TLS_CERT and LB_TLS_KEY, and that the broker's certificate has that name."
    if isinstance(error, UnavailableError) and MAY_WANT_TLS in str(error):
        return "Check --bootstrap or LB_BOOTSTRAP. For TLS, set LB_TLS=true, or LB_TLS_CA to the authority's file."
    if isinstance(error, UnavailableError):
        return "Start a broker with `lb serve`, or say where one is with --bootstrap or LB_BOOTSTRAP."
    if isinstance(error, BrokerError):
        return advice.get(error.code)
    return advice_for(error.__cause__, advice) if error else None


def _with_notes(error: Exception) -> str:
    return "; ".join([str(error), *getattr(error, "__notes__", ())])


async def write_out(data: bytes, stream: TextIO | None = None) -> None:
    """Writes to `stream` or stdout from a thread, so that a slow reader stops no heartbeat.

    A signal lets the write end first; else records could be printed but not committed.
    """

    def write(rest: memoryview) -> None:
        while rest:
            rest = rest[os.write((stream or sys.stdout).fileno(), rest) :]

    async with _writing:
        await trio.to_thread.run_sync(write, memoryview(data), abandon_on_cancel=True)
