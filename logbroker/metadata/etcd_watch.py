"""Following the keys under a prefix: a listing, then a watch from there, and a new listing whenever that breaks."""

import logging
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import suppress

import httpx
import trio

from logbroker.metadata.etcd_gateway import Gateway, Json, parse
from logbroker.metadata.store import Changes, Entry, StoreError

logger = logging.getLogger(__name__)

PAGE_KEYS = 500
_PROBE_S = 1
_RETRY_S = 0.25
_MAX_SILENCE_S = 60
"""One connection can die unnoticed while its member answers on others."""
_MAX_LINE_BYTES = 64 * 2**20


class Watch:
    def __init__(self, gateway: Gateway, prefix: bytes) -> None:
        self.revision = 0
        self.is_away = False
        self._gateway = gateway
        self._prefix = prefix
        self._range = {"key": prefix, "range_end": prefix[:-1] + bytes([prefix[-1] + 1])}
        self._known: dict[str, Entry] = {}
        self._stream: _Stream | None = None
        self._broken = False

    async def load(self) -> Changes:
        await self.aclose()
        try:
            listing = await self._list()
        except StoreError as error:
            raise self._gateway.verdict or error from None
        self.revision, self._known = listing.revision, dict(listing.entries)
        return listing

    async def next_changes(self) -> Changes:
        while True:
            try:
                changes = await (self._catch_up() if self._broken else self._listen())
            except StoreError as error:
                if self._gateway.verdict:
                    raise self._gateway.verdict from None
                if self._broken and not self.is_away:
                    logger.warning("etcd is away, so nothing can be elected or created: %s", error)
                    self.is_away = True
                self._broken = True
                await trio.sleep(_RETRY_S)
                continue
            if self.is_away:
                logger.info("etcd is back")
            self.is_away = self._broken = False
            if changes.revision > self.revision:
                self._note(changes)
                return changes

    async def aclose(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            await stream.aclose()

    def _note(self, changes: Changes) -> None:
        self.revision = changes.revision
        self._gateway.saw(changes.revision)
        for key, entry in changes.entries.items():
            if entry.value is None:
                self._known.pop(key, None)
            else:
                self._known[key] = entry

    async def _list(self) -> Changes:
        entries: dict[str, Entry] = {}
        request: Json = self._range | {"limit": PAGE_KEYS}
        while True:
            page = await self._gateway.call("kv/range", request)
            request.setdefault("revision", int(page["header"]["revision"]))
            entries.update(map(self._entry, page.get("kvs", ())))
            if not page.get("more"):
                return Changes(request["revision"], entries)
            request["key"] = b64decode(page["kvs"][-1]["key"]) + b"\0"

    async def _catch_up(self) -> Changes:
        """The difference between what is known and what is there, which needs no history that may be compacted."""
        revision, entries = await self._list()
        changed = {key: entry for key, entry in entries.items() if entry != self._known.get(key)}
        gone = dict.fromkeys(self._known.keys() - entries.keys(), Entry(None, revision))
        # A restored etcd may have passed our revision again by now, but then its past is not the one that we saw.
        if any(entry.revision <= self.revision for entry in changed.values()) or (gone and await self._never_had_all()):
            raise self._gateway.condemn(f"etcd no longer holds what it held at revision {self.revision}")
        return Changes(revision, changed | gone)

    async def _never_had_all(self) -> bool:
        try:
            then = await self._gateway.call("kv/range", self._range | {"revision": self.revision, "count_only": True})
        except StoreError as error:
            if "compacted" in str(error):
                return False
            raise
        return int(then.get("count", 0)) != len(self._known)

    async def _listen(self) -> Changes:
        try:
            if self._stream is None:
                request = {"create_request": self._range | {"start_revision": self.revision + 1}}
                self._stream = _Stream(self._gateway, *await self._gateway.stream("watch", request))
            events = await self._stream.next_events()
        except BaseException:
            await self.aclose()
            raise
        entries = dict(self._entry(event["kv"], deleted=event.get("type") == "DELETE") for event in events)
        # Not the header's revision, which runs ahead of a watch that is still catching up.
        return Changes(int(events[-1]["kv"]["mod_revision"]), entries)

    def _entry(self, pair: Json, deleted: bool = False) -> tuple[str, Entry]:
        key = b64decode(pair["key"]).removeprefix(self._prefix).decode(errors="replace")
        return key, Entry(None if deleted else b64decode(pair.get("value", "")), int(pair["mod_revision"]))


class _Stream:
    def __init__(self, gateway: Gateway, member: str, response: httpx.Response) -> None:
        self._response = response
        self._gateway = gateway
        self._member = member
        self._chunks: AsyncIterator[bytes] = response.aiter_raw()
        self._buffer = bytearray()

    async def next_events(self) -> list[Json]:
        """Those of one or more whole revisions. After StoreError or cancellation the stream is of no more use."""
        events: list[Json] = []
        with trio.move_on_after(_MAX_SILENCE_S) as listening:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._cancel_once_deaf, listening)
                with suppress(StoreError, httpx.HTTPError, OSError, StopAsyncIteration):
                    while not (events or (reply := parse(self._member, await self._line())).get("canceled")):
                        events = reply.get("events", [])
                nursery.cancel_scope.cancel()
        if not events:
            raise StoreError("the watch ended")
        return events

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await self._response.aclose()

    async def _cancel_once_deaf(self, listening: trio.CancelScope) -> None:
        """A frozen member looks just like a quiet one, until it is asked something."""
        with suppress(StoreError):
            while self._gateway.member == self._member:
                await trio.sleep(_PROBE_S)
                await self._gateway.probe(_PROBE_S)
        listening.cancel()

    async def _line(self) -> bytearray:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            if (searched := len(self._buffer)) > _MAX_LINE_BYTES:
                raise StoreError("too much changed at once")
            self._buffer += await anext(self._chunks)
        line = self._buffer[:end]
        del self._buffer[: end + 1]
        return line
