"""How each transaction ends whose marker may lie in a stretch of damage.

Readers and every later recovery go by the markers in the log, so the log itself must tell the truth again. Where the
outcome is unknown, the transaction is aborted: that hides records from `read_committed` readers, and removes none.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from logbroker.partition.aborts import Abort
from logbroker.partition.checkpoint import Checkpoint
from logbroker.partition.producers import MAX_PRODUCERS
from logbroker.partition.scanning import Damage
from logbroker.verify.walking import Patch
from logbroker.wire.batch import CONTROL, TRANSACTIONAL, BatchHeader
from logbroker.wire.markers import NO_SERIAL, Marker, next_serial


class Need(IntEnum):
    """For a marker in the gap. Where there are too few offsets, the first come first."""

    ABORTED = 0
    COMMITTED = 1
    IN_DOUBT = 2
    PRECAUTION = 3
    """It committed, and so does its producer's next marker."""


@dataclass(eq=False)
class Crossing:
    """A transaction that was open where a gap begins."""

    producer_id: int
    epoch: int
    last_offset: int
    """Of its last batch before the gap."""
    serial: int
    """Of the marker before it."""
    ending: tuple[int, Marker] | None = None
    """Its producer's next surviving marker, with the offset."""
    goes_on: bool = False
    """Its producer has a batch between the gap and that marker."""


class Doubt(NamedTuple):
    producer_id: int
    offset: int
    """Of a batch of the transaction."""


@dataclass
class Verdicts:
    """Beside the markers that are put into the patches."""

    overturned: set[int] = field(default_factory=set)
    """The offsets of commit markers that become aborts, as they would otherwise commit an earlier transaction too."""
    appended: dict[int, Marker] = field(default_factory=dict)
    """By producer, for the log's end."""
    doubts: dict[Patch, list[Doubt]] = field(default_factory=dict)


class Judge:
    """Is shown each batch and each gap of a log, in order."""

    def __init__(self) -> None:
        self._open: dict[int, tuple[int, int]] = {}
        self._serials: dict[int, int] = {}
        self._waiting: dict[int, list[Crossing]] = {}
        self._crossings: dict[Patch, list[Crossing]] = {}

    def note(self, header: BatchHeader, marker: Marker | None) -> None:
        producer = header.producer_id
        if marker:
            self._open.pop(producer, None)
            self._serials.pop(producer, None)
            self._serials[producer] = marker.serial
            if len(self._serials) > MAX_PRODUCERS:
                del self._serials[next(iter(self._serials))]
            for crossing in self._waiting.pop(producer, ()):
                crossing.ending = header.base_offset, marker
        elif header.attributes & (TRANSACTIONAL | CONTROL) == TRANSACTIONAL:
            self._open[producer] = header.producer_epoch, header.base_offset
            for crossing in self._waiting.get(producer, ()):
                crossing.goes_on = True

    def note_gap(self, gap: Patch) -> None:
        self._crossings[gap] = []
        for producer, (epoch, last_offset) in self._open.items():
            crossing = Crossing(producer, epoch, last_offset, self._serials.get(producer, NO_SERIAL))
            self._crossings[gap].append(crossing)
            self._waiting.setdefault(producer, []).append(crossing)

    def decide(self, checkpoint: Checkpoint | None, aborts_at: Callable[[int], list[Abort]]) -> Verdicts:
        """`aborts_at` gives the checkpoint's aborts that reach over an offset, or raises Damage."""
        verdicts, ended = Verdicts(), set[int]()
        for gap, crossings in self._crossings.items():
            unended = [each for each in crossings if each.last_offset not in ended and gap.may_have_held_markers]
            needs = [(need, each) for each in unended if (need := _need(each, gap, checkpoint, aborts_at)) is not None]
            for need, each in sorted(needs, key=lambda pair: pair[0]):
                # The serial of the marker before, so that a true one that is still to come is not taken for a repeat.
                marker = Marker(each.producer_id, each.epoch, each.serial, need in (Need.COMMITTED, Need.PRECAUTION))
                is_in_doubt = need == Need.IN_DOUBT
                if len(gap.markers) < gap.lost_offsets:
                    gap.markers.append(marker)
                    ended.add(each.last_offset)
                elif not marker.commits or (each.ending is None and not each.goes_on):
                    is_in_doubt |= each.goes_on
                    if each.ending:
                        verdicts.overturned.add(each.ending[0])
                    else:
                        verdicts.appended[each.producer_id] = marker
                else:
                    is_in_doubt = need == Need.COMMITTED
                if is_in_doubt:
                    verdicts.doubts.setdefault(gap, []).append(Doubt(each.producer_id, each.last_offset))
        return verdicts


def _need(
    crossing: Crossing, gap: Patch, checkpoint: Checkpoint | None, aborts_at: Callable[[int], list[Abort]]
) -> Need | None:
    ending = crossing.ending[1] if crossing.ending else None
    if ending and crossing.serial != NO_SERIAL and ending.serial == next_serial(crossing.serial):
        return None  # No marker of this producer came between.
    if checkpoint is None or not checkpoint.log_start_offset <= crossing.last_offset < checkpoint.point.offset:
        return Need.IN_DOUBT
    ongoing = checkpoint.transactions.open.get(crossing.producer_id)
    if ongoing and ongoing.first_offset <= crossing.last_offset:
        return None if gap.stop_offset <= checkpoint.point.offset else Need.IN_DOUBT
    try:
        aborts = [abort for abort in aborts_at(crossing.last_offset) if abort.producer_id == crossing.producer_id]
    except Damage:
        return Need.IN_DOUBT
    if aborts:
        return Need.ABORTED if aborts[0].marker_offset < gap.stop_offset else None
    return Need.PRECAUTION if ending and ending.commits else Need.COMMITTED
