"""Sending a source's entries to a topic, and saying how many were stored if that stops short."""

import sys
from pathlib import Path

import trio

from logbroker.client import values
from logbroker.client.client import Client, cluster_of
from logbroker.client.errors import MISSING_TOPIC, BrokerError, DeliveryError, LogbrokerError
from logbroker.client.outbox import Receipt
from logbroker.client.producer import Producer
from logbroker.tools.advice import advice_for
from logbroker.tools.failure import Failure
from logbroker.tools.loading.entries import Entry
from logbroker.tools.loading.hints import BadInput, Hints
from logbroker.tools.loading.reading import Runs, reading
from logbroker.tools.loading.source import Source
from logbroker.tools.terminal import counted, note

_CLEAR_LINE = "\r\x1b[K"


async def load(client: Client, topic: str, path: Path | None, hints: Hints) -> int:
    """Returns the count of records stored, which is all of them, or raises Failure."""
    source = Source(path, hints.encoding)

    def tally() -> str:
        return f"{counted(producer.stored, 'record')} {'was' if producer.stored == 1 else 'were'} stored"

    try:
        async with client.producer() as producer, reading(source, hints) as runs:
            await _store(client, producer, topic, runs)
    except (BadInput, LogbrokerError) as error:
        if isinstance(error, BadInput):
            raise Failure(f"{source.name}: {error} ({tally()})", error.advice) from error
        raise Failure(f"{error} ({tally()})", advice_for(error)) from error
    except trio.Cancelled:
        note(f"interrupted ({tally()})")
        raise
    return producer.stored


async def _store(client: Client, producer: Producer, topic: str, runs: Runs) -> None:
    shows_progress = False
    try:
        async for run in runs:
            if isinstance(run, Exception):
                raise run
            if not producer.stored:
                await _create_if_missing(client, topic)
            await _store_run(producer, topic, run)
            if len(run) > 1 and sys.stderr.isatty():  # Not under the fingers of someone who is typing lines.
                shows_progress = True
                print(f"{_CLEAR_LINE}{counted(producer.stored, 'record')} stored", end="", file=sys.stderr, flush=True)
    finally:
        if shows_progress:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
    if not producer.stored:
        await _create_if_missing(client, topic)


async def _store_run(producer: Producer, topic: str, run: list[Entry]) -> None:
    receipts: list[Receipt] = []
    try:
        for _, value, key, timestamp_ms in run:
            headers = None if isinstance(value, str) else values.JSON
            receipts.append(await producer.send(topic, value, key=key, headers=headers, timestamp=timestamp_ms))
        await producer.flush()
    except DeliveryError:
        for entry, receipt in zip(run, receipts, strict=False):
            try:
                await receipt.wait()
            except DeliveryError as error:
                raise BadInput(entry.line, str(error), advice_for(error)) from error
        raise


async def _create_if_missing(client: Client, topic: str) -> None:
    try:
        await cluster_of(client).partitions([topic])  # To describe it would take a right that producers lack.
    except BrokerError as error:
        if error.code not in MISSING_TOPIC:
            raise
        await client.create_topic(topic, exist_ok=True)
        note(f"created topic {topic}")
