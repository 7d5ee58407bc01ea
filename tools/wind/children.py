"""The demo's other processes. Each ends when its stdin does, and so cannot outlive the demo."""

import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from subprocess import PIPE
from typing import NamedTuple

import trio

from logbroker.client.background import plain_nursery
from logbroker.tools.failure import Failure
from logbroker.tools.terminal import note

_START_S = 60
_END_S = 10
_MAX_LINE_BYTES = 2**24


class Child:
    def __init__(self, process: trio.Process, name: str) -> None:
        assert process.stdin
        assert process.stdout
        self.stdin, self._stdout, self._name = process.stdin, process.stdout, name
        self._unread = b""

    async def line(self) -> str:
        """Raises Failure if it has ended."""
        while b"\n" not in self._unread and len(self._unread) < _MAX_LINE_BYTES:
            if not (more := await self._stdout.receive_some()):
                raise Failure(f"the demo's {self._name} stopped unexpectedly")
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode(errors="replace")


class Addresses(NamedTuple):
    bootstrap: str
    console: str


@asynccontextmanager
async def open_child(module: str, name: str, *arguments: str) -> AsyncIterator[Child]:
    # In a session of its own, Ctrl-C does not reach it. With -P, no file in the user's folder is taken for a module.
    command = [sys.executable, "-P", "-m", f"logbroker.tools.wind.{module}", *arguments]
    process = await trio.lowlevel.open_process(command, stdin=PIPE, stdout=PIPE, start_new_session=True)
    child = Child(process, name)
    try:
        yield child
    finally:
        with trio.move_on_after(_END_S, shield=True):
            await child.stdin.aclose()
            await process.wait()


@asynccontextmanager
async def temporary_broker() -> AsyncIterator[Addresses]:
    async def pass_on_trouble() -> None:
        while True:
            if " INFO " not in (line := await broker.line()):
                note(line, "broker")

    async with open_child("keeper", "broker") as broker, plain_nursery() as nursery:
        addresses = await _read_addresses(broker)
        nursery.start_soon(pass_on_trouble)
        yield addresses
        nursery.cancel_scope.cancel()


async def _read_addresses(broker: Child) -> Addresses:
    said = ""
    with trio.move_on_after(_START_S):
        while True:
            try:
                said += f"{await broker.line()} "
            except Failure:
                break
            kafka, console = re.search(r"listening on (127\S+:\d+)", said), re.search(r"http://127\S+:\d+", said)
            if kafka and console:
                return Addresses(kafka[1], console[0])
    raise Failure(f"the demo's broker did not start: {said.strip() or 'it said nothing'}")
