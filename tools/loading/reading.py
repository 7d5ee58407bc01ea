"""Reading a source in a thread, because a pipe can block for ever. It parses one run while the last is being stored."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeAlias

import trio

from logbroker.client.background import in_background
from logbroker.tools.loading.entries import Entry, read_entries
from logbroker.tools.loading.hints import BadInput, Hints
from logbroker.tools.loading.source import Source
from logbroker.tools.terminal import note

Runs: TypeAlias = trio.MemoryReceiveChannel[list[Entry] | Exception]

_RUN_ENTRIES = 5000
_RUN_BYTES = 2**20


@asynccontextmanager
async def reading(source: Source, hints: Hints) -> AsyncIterator[Runs]:
    """The entries in runs, and last the error that stopped them, if any."""
    to_loop, runs = trio.open_memory_channel[list[Entry] | Exception](0)
    token = trio.lowlevel.current_trio_token()

    def hand_over(item: list[Entry] | Exception) -> None:
        trio.from_thread.run(to_loop.send, item, trio_token=token)

    async def read() -> None:
        with to_loop:
            await trio.to_thread.run_sync(_read, source, hints, hand_over, abandon_on_cancel=True)

    async with in_background(read):
        with runs:
            yield runs


def _read(source: Source, hints: Hints, hand_over: Callable[[list[Entry] | Exception], None]) -> None:
    run: list[Entry] = []
    size = 0

    def flush() -> None:
        nonlocal run, size
        if run:
            full, run, size = run, [], 0
            hand_over(full)

    source.before_waiting = flush
    # These three say that the other side has stopped listening, and it reports why.
    with suppress(trio.BrokenResourceError, trio.ClosedResourceError, trio.RunFinishedError):
        try:
            with source:
                for entry in read_entries(source, hints, note):
                    run.append(entry)
                    size += len(entry.value)
                    if len(run) >= _RUN_ENTRIES or size >= _RUN_BYTES:
                        flush()
            flush()
        except (BadInput, OSError) as error:
            flush()
            hand_over(error)
