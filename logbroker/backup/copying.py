"""Bringing the copy of one partition up to a cut."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from logbroker.backup.cutting import Cut
from logbroker.backup.destination import NEW_FOLDER, Destination
from logbroker.backup.layout import BackupError, Copy, piece_path
from logbroker.backup.pieces import Frame, Gap, Notes, PieceWriter, read_piece
from logbroker.client.brokers import answer_to
from logbroker.client.errors import BrokerError, LogbrokerError, UnavailableError, is_transient
from logbroker.partition.scanning import checked_headers
from logbroker.wire.backup_calls import CompareTip, Edge, ReadCut, Stretch, Tip
from logbroker.wire.batch import COMPACTED, HEADER_BYTES, read_header
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.own import OwnCall, OwnRequest, OwnResponse
from logbroker.wire.schema import Spliced

T = TypeVar("T")
Send = Callable[[OwnRequest], Awaitable[OwnResponse]]

PIECE_BYTES = 64 * 2**20
FOLD_PIECES = 16
FOLD_BYTES = 16 * 2**20
"""So many pieces at a copy's end, if together they are less than this, become one. Else each run would add a file."""
_SLACK_BYTES = 2**20


class Copier:
    def __init__(
        self, destination: Destination, send: Send, cut: Cut, edge: Edge, copy: Copy, on_bytes: Callable[[int], None]
    ) -> None:
        self.kept = copy
        """What a later cut can go on from, even once `run` has raised LogbrokerError."""
        self._copy = copy
        self._destination = destination
        self._offload = destination.disk.offload
        self._send = send
        self._token = cut.token
        self._edge = edge
        self._on_bytes = on_bytes
        self._title = f"topic {cut.topics[edge.topic_id].name}, partition {edge.index}"
        self._writer: PieceWriter | None = None

    async def run(self) -> None:
        """Raises LogbrokerError, BackupError and OSError."""
        try:
            await self._choose_start()
            while frame := await self._next_frame():
                await self._offload(partial(self._write, frame))
                self._on_bytes(len(frame.batches))
            await self._offload(self._finish_piece)
        except LogbrokerError:
            await self._offload(self._finish_piece)
            raise
        finally:
            if self._writer:
                self._writer.close()

    async def _choose_start(self) -> None:
        copy, edge = self._copy, self._edge
        if edge.end_offset < copy.end_offset or (
            copy.tip and not (await self._ask(CompareTip(self._token, *copy.partition, copy.tip)))[0]
        ):
            cause = f"{self._title} no longer has the records that {self._destination.path} has of it"
            raise BackupError(f"{cause}, which end at offset {copy.end_offset - 1}", NEW_FOLDER)
        # Even if the log now starts past them all, since a repair that finds nothing left moves the start there.
        if copy.pieces and edge.repaired_ms != copy.repaired_ms:
            cause = f"{self._title} has lost records in a repair, and {self._destination.path} may have them"
            raise BackupError(cause, NEW_FOLDER)
        start = max(copy.start_offset, edge.start_offset)
        copy = self._copy = replace(
            copy,
            start_offset=start,
            pieces=tuple(piece for piece in copy.pieces if piece.stop_offset > start),
            blank_offsets=edge.blank_offsets if start == edge.start_offset else copy.blank_offsets,
            dropped_records=edge.dropped_records,
            repaired_ms=edge.repaired_ms,
        )
        # Going on from inside what is compacted could miss a tombstone or a marker for what the copy has.
        is_overtaken = copy.end_offset < max(start, edge.compacted_offset)
        is_bloated = edge.compacted_offset > start and copy.size > 2 * edge.size + _SLACK_BYTES
        if is_overtaken or is_bloated or not await self._offload(partial(self._destination.has_all_of, copy)):
            self._start_afresh(start)

    def _start_afresh(self, offset: int) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
        blank_offsets = self._copy.blank_offsets if offset == self._copy.start_offset else 0
        self._copy = replace(
            self._copy, start_offset=offset, end_offset=offset, pieces=(), tip=None, blank_offsets=blank_offsets
        )

    async def _next_frame(self) -> Frame | None:
        while True:
            stretch, batches = await self._ask(ReadCut(self._token, *self._copy.partition, self._copy.end_offset))
            if self._copy.end_offset >= self._edge.end_offset:
                return None
            if stretch.trimmed_to is None or stretch.trimmed_to <= self._copy.end_offset:
                return self._checked(stretch, batches)
            self._start_afresh(min(stretch.trimmed_to, self._edge.end_offset))

    def _checked(self, stretch: Stretch, batches: memoryview) -> Frame:
        copy, edge = self._copy, self._edge
        first = offset = copy.end_offset
        if offset == copy.start_offset and len(batches) >= HEADER_BYTES:  # A log can start inside a batch.
            first = min(offset, read_header(batches).base_offset)
        try:
            headers = checked_headers(batches, first, copy.tip.leader_epoch if copy.tip else 0, edge.leader_epoch)
        except KafkaError as error:
            raise UnavailableError(f"{self._title}: {error.message}") from None
        if not (headers and stretch.arrivals and offset < (last := headers[-1]).next_offset <= edge.end_offset):
            raise UnavailableError(f"{self._title}: the broker did not send offset {offset}")
        crc = None if last.attributes & COMPACTED else last.crc
        tip = Tip(last.base_offset, last.next_offset, last.leader_epoch, crc)
        self._copy = replace(copy, end_offset=last.next_offset, tip=tip)
        return Frame(Notes(first, last.next_offset, stretch.arrivals, stretch.starts_segment), batches)

    async def _ask(self, call: OwnCall[T]) -> tuple[T, memoryview]:
        batches = memoryview(b"")

        async def send(request: OwnRequest) -> OwnResponse:
            nonlocal batches
            response = await self._send(request)
            if response.batches and not isinstance(response.batches[0], Spliced):
                batches = memoryview(response.batches[0])
            return response

        try:
            return await answer_to(call, send), batches
        except BrokerError as error:
            if is_transient(error) and error.code != ErrorCode.UNKNOWN_TOPIC_ID:
                raise UnavailableError(f"{self._title}: {error.message}") from None
            raise

    def _write(self, frame: Frame) -> None:
        writer = self._writer or self._begin_piece(frame.notes.first_offset)
        writer.add(frame)
        if writer.piece.size >= PIECE_BYTES:
            self._finish_piece()

    def _begin_piece(self, first_offset: int) -> PieceWriter:
        disk, folder, copy = self._destination.disk, self._destination.path, self._copy
        small, frames = copy.pieces[-FOLD_PIECES:], []
        if len(small) == FOLD_PIECES and sum(piece.size for piece in small) < FOLD_BYTES:
            found = [
                each for piece in small for each in read_piece(disk, piece_path(folder, copy.partition, piece), piece)
            ]
            if not any(isinstance(each, Gap) for each in found):  # Damage stays where `lb verify` can name it.
                frames = [each for each in found if isinstance(each, Frame)]
                first_offset, self._copy = small[0].first_offset, replace(copy, pieces=copy.pieces[:-FOLD_PIECES])
        writer = self._writer = PieceWriter(disk, folder, copy.partition, first_offset)
        for frame in frames:
            writer.add(frame)
        return writer

    def _finish_piece(self) -> None:
        if self._writer:
            self._copy = replace(self._copy, pieces=(*self._copy.pieces, self._writer.finish()))
            self._writer.close()
            self._writer = None
        # Another cut may find other compacted batches, which would not join up with these.
        if self._copy.end_offset >= self._edge.compacted_offset:
            self.kept = self._copy
