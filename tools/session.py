"""Runs a command's work against a broker: connects, stops cleanly on a signal, and turns errors into Failure."""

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
from logbroker.client.errors import LogbrokerError
from logbroker.client.times import parse_duration
from logbroker.tools import passwords
from logbroker.tools.advice import USUAL_ADVICE, advice_for
from logbroker.tools.failure import Failure
from logbroker.tools.terminal import note
from logbroker.tools.tls_variables import tls_from_variables

T = TypeVar("T")

_FINISH_WRITING_S = 1
_writing = trio.Lock()


class _Warnings(logging.Handler):
    """They quote names and brokers, which logging's own fallback would print raw."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage(), "warning")


def run(
    bootstrap: str, timeout: str, work: Callable[[Client], Awaitable[T]], advice: Mapping[int, str] = USUAL_ADVICE
) -> T:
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
