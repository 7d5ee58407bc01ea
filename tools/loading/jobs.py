"""What `lb queue put` stores, and the tickets that it prints."""

import os
from dataclasses import dataclass

import msgspec
import trio

from logbroker.client import values
from logbroker.client.client import Client
from logbroker.client.errors import DeliveryError
from logbroker.client.producer import Producer
from logbroker.client.queues.job import id_of
from logbroker.client.queues.putting import with_delay
from logbroker.client.times import now_ms, to_seconds
from logbroker.tools.advice import advice_for
from logbroker.tools.failure import Failure
from logbroker.tools.loading.entries import Entry
from logbroker.tools.loading.hints import BadInput, Hints
from logbroker.tools.loading.reading import reading
from logbroker.tools.loading.source import Source
from logbroker.tools.session import write_out
from logbroker.tools.terminal import counted, note
from logbroker.wire.schema import Headers


@dataclass
class Putting:
    queue: str
    key: bytes | None
    delay: str | None
    topic: str | None
    as_text: bool
    stored: int = 0

    async def put_one(self, text: str, client: Client) -> None:
        try:
            await self._put(client, self._encode(text, None))
        except BadInput as error:
            raise Failure(str(error), error.advice) from error

    async def put_lines(self, client: Client) -> None:
        """Jobs are stored in the order of their lines."""
        try:
            async with client.producer() as producer, reading(Source(None, None), Hints(format="lines")) as runs:
                async for run in runs:
                    if isinstance(run, Exception):
                        raise run
                    if not self.stored:
                        # One `put` creates the queue, checks the key and finds the lane. The rest go in batches.
                        first = run.pop(0)
                        try:
                            self.topic = await self._put(client, self._encode(str(first.value), first.line))
                        except DeliveryError as error:
                            raise BadInput(first.line, str(error), advice_for(error)) from error
                    await self._put_run(producer, run)
        except BadInput as error:
            raise Failure(f"stdin: {error} ({counted(self.stored, 'job')} stored)", error.advice) from error
        except trio.Cancelled:
            note("interrupted; some lines after the last ticket may be stored too")
            raise

    async def _put(self, client: Client, job: tuple[bytes, Headers]) -> str:
        """Returns the lane."""
        queue = client.queue(self.queue)
        ticket = await queue.put(job[0], key=self.key, headers=job[1], delay=self.delay, topic=self.topic)
        await self._print([ticket.id])
        return ticket.id.partition(":")[0]

    async def _put_run(self, producer: Producer, run: list[Entry]) -> None:
        assert self.topic
        delay = with_delay((), to_seconds(self.delay or 0, "delay"), now_ms())
        receipts, tickets, problems = [], [], {}
        try:
            for line, text, _, _ in run:
                value, headers = self._encode(str(text), line)
                receipts.append(await producer.send(self.topic, value, key=self.key, headers=(*headers, *delay)))
        except BadInput as error:
            problems[line] = error
        except DeliveryError as error:
            problems[line] = BadInput(line, str(error), advice_for(error))
        for entry, receipt in zip(run, receipts, strict=False):
            try:
                tickets.append(id_of(await receipt.wait()))
            except DeliveryError as error:
                problems[entry.line] = BadInput(entry.line, str(error), advice_for(error))
        await self._print(tickets)
        if problems:
            raise problems[min(problems)]

    async def _print(self, tickets: list[str]) -> None:
        self.stored += len(tickets)
        await write_out("".join(f"{ticket}\n" for ticket in tickets).encode())

    def _encode(self, text: str, line: int | None) -> tuple[bytes, Headers]:
        """JSON is checked but not rewritten, so its numbers keep every digit."""
        try:
            raw = text.encode()
        except UnicodeEncodeError:  # An argument may hold any bytes.
            return os.fsencode(text), ()
        if not self.as_text and (opening := text.lstrip()[:1]) in ("{", "["):
            try:
                msgspec.json.decode(raw, type=msgspec.Raw)
                return raw, values.JSON
            except (msgspec.DecodeError, RecursionError) as error:
                if opening == "{":  # Much plain text begins with `[`.
                    raise BadInput(line, str(error), "Mend it, or pass --text to store it as text.") from None
        return raw, values.TEXT
