"""Reading all of one partition's files, to find what is wrong with them. It changes nothing."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from logbroker.partition.aborts import Abort, Aborts, read_shelf
from logbroker.partition.checkpoint import Checkpoint, read_checkpoint
from logbroker.partition.disk import Disk, File
from logbroker.partition.epochs import Epochs
from logbroker.partition.index import SLOT_BYTES, Point
from logbroker.partition.listing import sort_out
from logbroker.partition.scanning import Damage
from logbroker.partition.segment import Segment
from logbroker.verify.findings import CannotVerify, Finding
from logbroker.verify.indexes import Slot, entries_in, slots_in
from logbroker.verify.verdicts import Judge, Verdicts
from logbroker.verify.walking import UNKNOWN_SPAN, Extent, History, Patch, Walk
from logbroker.wire.batch import TRANSACTIONAL, BatchHeader
from logbroker.wire.markers import read_marker

MAX_PATCHES = 10_000
_MAX_DOUBTS_NAMED = 10
_CHECKPOINT_LOSS = "records that were trimmed from the first segment can be read again, if there are any"


@dataclass
class Part:
    """A segment, or the place of one that is missing."""

    segment: Segment
    mark: Point | None = None
    size: int = 0
    patches: list[Patch] = field(default_factory=list)
    needs_index: bool = False


@dataclass
class Survey:
    folder: Path
    checkpoint: Checkpoint | None = None
    parts: list[Part] = field(default_factory=list)
    torn: list[Segment] = field(default_factory=list)
    """Never synced, and cut off from the rest."""
    verdicts: Verdicts = field(default_factory=Verdicts)
    findings: list[Finding] = field(default_factory=list)
    size: int = 0


@contextmanager
def opened(disk: Disk, path: Path) -> Iterator[File | None]:
    try:
        file = disk.open(path)
    except FileNotFoundError:
        yield None
    else:
        with closing(file):
            yield file


class Surveyor:
    def __init__(
        self, disk: Disk, folder: Path, greatest_epoch: int, on_batch: Callable[[BatchHeader, memoryview], None] | None
    ) -> None:
        self._disk = disk
        self._folder = folder
        self._on_batch = on_batch
        self._survey = Survey(folder)
        self._history = History(Epochs(), 0, greatest_epoch)
        self._judge = Judge()
        self._gaps: dict[Patch, Finding] = {}
        self._names: set[str] = set()

    def run(self, must_exist: bool) -> Survey:
        """Raises OSError, NewerFormat and CannotVerify."""
        survey = self._survey
        with suppress(FileNotFoundError):
            self._names = set(self._disk.names(self._folder))
        try:
            survey.checkpoint = read_checkpoint(self._disk, self._folder)
        except ValueError:
            self._note(self._folder / "checkpoint", "is damaged", loss=_CHECKPOINT_LOSS)
        if (checkpoint := survey.checkpoint) and checkpoint.starts_afresh:
            return survey
        if checkpoint:
            self._history.checkpointed = Epochs(checkpoint.epochs)
            self._history.checkpoint_offset = checkpoint.point.offset
            self._check_shelves(checkpoint)
        if segments := self._segments():
            # Only a trim or compaction takes the first segment away, and each stores a checkpoint.
            if "checkpoint" not in self._names and (segments[0].base_offset or segments[0].generation):
                self._note(self._folder / "checkpoint", "is missing", loss=_CHECKPOINT_LOSS)
            self._check_segments(segments)
        elif must_exist:
            loss = "all of its records; it will go on from an offset far beyond any that it can have used"
            self._note(self._folder, "has lost its segments" if self._names else "is missing or empty", loss=loss)
        self._settle_transactions()
        return survey

    def _note(self, path: Path, problem: str, loss: str | None = None) -> Finding:
        finding = Finding(file=str(path.relative_to(self._folder.parent.parent)), problem=problem, loss=loss)
        self._survey.findings.append(finding)
        if len(self._survey.findings) > MAX_PATCHES:
            cause = f"{self._folder} is damaged in more than {MAX_PATCHES:,} places"
            raise CannotVerify(cause, "Restore a backup; or move that folder away, and repair what is left.")
        return finding

    def _check_shelves(self, checkpoint: Checkpoint) -> None:
        for shelf in checkpoint.transactions.shelves:
            try:
                read_shelf(self._disk, self._folder, shelf)
            except Damage:
                path = shelf.path_in(self._folder)
                finding = self._note(path, "is damaged" if path.name in self._names else "is missing")
                finding.first_offset, finding.last_offset = shelf.first_offset, shelf.stop_offset - 1

    def _segments(self) -> list[Segment]:
        """Those that count, and those that an index or the checkpoint shows to be missing."""
        checkpoint, (listing, orphans) = self._survey.checkpoint, sort_out(self._folder, self._names)
        segments = listing.segments
        start = checkpoint.log_start_offset if checkpoint else 0
        for orphan in (orphan for orphan, is_explained in orphans if not is_explained):
            if (mark := self._mark_slot(orphan).point) and mark.offset > start:
                segments.append(orphan)
        segments.sort(key=lambda segment: segment.base_offset)
        if checkpoint and all(segment.base_offset < checkpoint.segment for segment in segments):
            segments.append(Segment(self._folder, checkpoint.segment))
        first = max((segment.base_offset for segment in segments if segment.base_offset <= start), default=0)
        return [segment for segment in segments if segment.base_offset >= first]

    def _mark_slot(self, segment: Segment) -> Slot:
        return next(slots_in(self._disk, segment.index_path), Slot(0, None, is_torn=True))

    def _check_segments(self, segments: list[Segment]) -> None:
        checkpoint = self._survey.checkpoint
        may_cut = checkpoint is not None or segments[0].index_path.name in self._names

        def was_synced(segment: Segment) -> bool:
            is_checkpointed = checkpoint is not None and segment.base_offset <= checkpoint.segment
            return is_checkpointed or not may_cut or not self._mark_slot(segment).is_torn

        last_synced = next((at for at in reversed(range(len(segments))) if was_synced(segments[at])), 0)
        offset = min(segments[0].base_offset, checkpoint.log_start_offset) if checkpoint else segments[0].base_offset
        for number, segment in enumerate(segments):
            if number > last_synced and segment.base_offset != offset:
                self._survey.torn = segments[number:]
                for torn in self._survey.torn:
                    self._note(torn.path, "follows a torn write, and was never synced").state = "unsynced"
                return
            if segment.base_offset < offset:
                cause = f"{segment.path} begins before offset {offset}, where the segment before it ends"
                raise CannotVerify(cause, "Move away the one of them that was not written here.")
            if segment.base_offset > offset:
                self._note_hole(offset, segment.base_offset)
            following = segments[number + 1].base_offset if number < last_synced else None
            offset = self._check_segment(segment, following, may_cut)

    def _note_hole(self, offset: int, stop_offset: int) -> None:
        parts, history = self._survey.parts, self._history
        if not parts or parts[-1].segment.base_offset != offset:
            parts.append(Part(Segment(self._folder, offset), needs_index=True))
        size = parts[-1].size
        patch = Patch(size, size, offset, stop_offset, max(history.latest, history.at(offset)))
        self._note_patch(parts[-1], patch, "is missing, or the segment before it is cut short")

    def _check_segment(self, segment: Segment, following: int | None, may_cut: bool) -> int:
        """Returns the offset at which it ends."""
        with opened(self._disk, segment.path) as file:
            part = Part(segment, size=file.size() if file else 0)
            self._survey.parts.append(part)
            self._survey.size += part.size
            extent = self._extent(part, following, may_cut)
            walk = Walk(file, extent, entries_in(self._disk, segment.index_path), self._history)
            for step in walk:
                if isinstance(step, Patch):
                    is_short = step.position <= part.size < step.stop_position
                    self._note_patch(part, step, "is cut short" if is_short else "is damaged", is_missing=not file)
                    continue
                if step[0].attributes & TRANSACTIONAL:
                    self._judge.note(step[0], read_marker(*step))
                if self._on_batch:
                    self._on_batch(*step)
        if not (file or part.patches):
            patch = Patch(0, 0, walk.offset, walk.offset + UNKNOWN_SPAN, self._history.latest, is_open_ended=True)
            self._note_patch(part, patch, "is missing")
            return patch.stop_offset
        if walk.position < part.size:
            part.patches.append(Patch(walk.position, part.size, walk.offset, walk.offset, self._history.latest))
            finding = self._note(segment.path, "ends in a torn write, which was never synced")
            finding.state, finding.first_offset = "unsynced", walk.offset
            finding.first_byte, finding.last_byte = walk.position, part.size - 1
        self._check_index(part, walk.index_is_wrong)
        return walk.offset

    def _extent(self, part: Part, following: int | None, may_cut: bool) -> Extent:
        checkpoint, segment, slot = self._survey.checkpoint, part.segment, self._mark_slot(part.segment)
        part.mark = mark = slot.point
        lacks_mark = not slot.point and not (slot.is_torn and may_cut)
        if checkpoint and checkpoint.segment == segment.base_offset and checkpoint.point.position:
            lacks_mark |= not mark
            mark = max(mark, checkpoint.point) if mark else checkpoint.point
        synced_bytes = max(mark.position if mark else 0, part.size if lacks_mark or following is not None else 0)
        stop_offset = segment.compacted_offset or following
        return Extent(segment.base_offset, part.size, mark, synced_bytes, stop_offset, lacks_mark and not stop_offset)

    def _note_patch(self, part: Part, patch: Patch, problem: str, is_missing: bool = False) -> None:
        part.patches.append(patch)
        finding = self._note(part.segment.path, "is missing" if is_missing else problem)
        if patch.position < patch.stop_position and not is_missing:
            finding.first_byte, finding.last_byte = patch.position, patch.stop_position - 1
        if patch.offset < patch.stop_offset:
            finding.first_offset = patch.offset
            finding.last_offset = None if patch.is_open_ended else patch.stop_offset - 1
        if patch.lost_offsets:
            finding.loss = "the records at those offsets"
            if patch.is_open_ended:
                finding.loss = f"any records from there on; the next offset will be {patch.stop_offset}"
            self._gaps[patch] = finding
            self._judge.note_gap(patch)

    def _check_index(self, part: Part, is_wrong: bool) -> None:
        checkpoint, segment, synced_slots = self._survey.checkpoint, part.segment, 0
        if checkpoint and segment.base_offset < checkpoint.segment and part.size:
            synced_slots = 2**32
            is_wrong |= not part.patches and (part.mark is None or part.mark.position != part.size)
        elif checkpoint and segment.base_offset == checkpoint.segment and checkpoint.point.position:
            synced_slots = 1 + checkpoint.index_entries
            is_wrong |= part.mark is None
        first_bad = last_bad = None
        for slot in slots_in(self._disk, segment.index_path):
            if not slot.point and not (slot.is_torn and slot.position >= synced_slots * SLOT_BYTES):
                first_bad, last_bad = slot.position if first_bad is None else first_bad, slot.position + SLOT_BYTES - 1
        if is_wrong or first_bad is not None:
            part.needs_index = True
            problem = "is damaged" if last_bad else "is cut short, or is not its segment's"
            finding = self._note(
                segment.index_path, problem if segment.index_path.name in self._names else "is missing"
            )
            finding.first_byte, finding.last_byte = first_bad, last_bad

    def _settle_transactions(self) -> None:
        survey, checkpoint = self._survey, self._survey.checkpoint
        aborts = Aborts(checkpoint.transactions.shelves, checkpoint.transactions.aborts) if checkpoint else Aborts()

        def aborts_at(offset: int) -> list[Abort]:
            return aborts.within(self._disk, self._folder, offset, offset + 1)

        survey.verdicts = self._judge.decide(checkpoint, aborts_at)
        for gap, doubts in survey.verdicts.doubts.items():
            named = [f"producer {doubt.producer_id} at offset {doubt.offset}" for doubt in doubts[:_MAX_DOUBTS_NAMED]]
            more = f" and {len(doubts) - len(named)} more" if len(doubts) > len(named) else ""
            text = f"; and how these transactions ended, which may now count as aborted: {', '.join(named)}{more}"
            self._gaps[gap].loss = f"{self._gaps[gap].loss}{text}"
