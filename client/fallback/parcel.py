"""Records of one topic that were queued together, and what has become of each."""

from typing import TYPE_CHECKING

import trio

from logbroker.client.errors import DeliveryError
from logbroker.client.fallback.parts import Entry, Part
from logbroker.client.outbox import Stored

if TYPE_CHECKING:
    from logbroker.client.fallback.courier import Courier


class Parcel:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.size_bytes = 0
        self.watched = False
        self.settled = trio.Event()
        self.doubts: dict[Courier, list[Part]] = {}
        """The parts whose next batch each cluster may have stored. It must be offered them unchanged, or not at all."""
        self._outcomes: dict[int, Stored | DeliveryError] = {}

    @property
    def is_done(self) -> bool:
        return len(self._outcomes) == len(self.entries)

    def outcome(self, index: int) -> Stored | DeliveryError:
        return self._outcomes[index]

    def unsettled(self, entries: list[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry[2] not in self._outcomes]

    def parts_for(self, courier: "Courier") -> list[Part]:
        """All that is left to do. Of a part in doubt, another cluster may have stored some."""
        parts = [part for part in self.doubts.get(courier, ()) if self.unsettled(part.entries)]
        covered = {entry[2] for part in parts for entry in part.entries}
        rest = [entry for entry in self.unsettled(self.entries) if entry[2] not in covered]
        return [*parts, Part(rest)] if rest else parts

    def split_by_doubt(self, entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
        """Those that no cluster has, and those that one may have."""
        unsure = {entry[2] for parts in self.doubts.values() for part in parts for entry in part.next_batch}
        return [each for each in entries if each[2] not in unsure], [each for each in entries if each[2] in unsure]

    def settle(self, entries: list[Entry], first: Stored | DeliveryError) -> int:
        """Returns how many had no outcome yet."""
        outcomes, before = self._outcomes, len(self._outcomes)
        if isinstance(first, Stored) and first.offset >= 0:
            for offset, (_, _, number) in enumerate(entries, first.offset):
                outcomes.setdefault(number, Stored(first.topic, first.partition, offset, first.where))
        else:
            for _, _, number in entries:
                outcomes.setdefault(number, first)
        return len(outcomes) - before

    def finish(self) -> None:
        self.entries, self.doubts = [], {}  # Receipts may outlive it by far.
        self.settled.set()
