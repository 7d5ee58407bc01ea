"""Where a consumer begins and ends in each partition, as the log's leaders tell it."""

from collections.abc import Collection

import trio

from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.errors import OffsetOutOfRangeError, UnavailableError
from logbroker.client.fetcher import NO_END
from logbroker.client.membership.contract import Membership, Share
from logbroker.client.offsets import Offsets, find_offsets
from logbroker.client.retry import gave_up
from logbroker.client.times import Place


class Bounds:
    def __init__(self, cluster: Cluster, session_s: float, uncommitted: bool) -> None:
        self._cluster = cluster
        self._session_s = session_s
        self._uncommitted = uncommitted
        # Where the log's partitions began for us, and ended, on entry.
        self._at_entry: Share = {}
        self._starts: Offsets = {}
        self._ends: Offsets | None = None
        self._first_seen: Offsets | None = None
        self._entered_at = trio.current_time()
        self._stuck_since: float | None = None
        """Since when new partitions have waited for a leader to say where they begin."""

    @property
    def has_end(self) -> bool:
        return self._ends is not None

    async def survey(self, partitions: Share, since: Place, follow: bool) -> None:
        self._at_entry = partitions
        ends = await self._find(partitions, "latest") if not follow or since != "earliest" else {}
        self._ends = None if follow else ends
        if since != "earliest":
            # Found once, now: "latest" must not move on while the group rebalances.
            starts = ends if since == "latest" else await self._find(partitions, since)
            # A start gets committed, and one beyond the end would skip records that are yet to be written.
            self._starts = {each: min(start, ends[each]) for each, start in starts.items()}

    async def starts(self, new: Share, committed: Offsets) -> Offsets:
        """Some are left out if a leader is missing for so long that a heartbeat is due. The next step asks again."""
        starts = {each: at for each, at in self._starts.items() if self._at_entry[each] == new.get(each)} | committed
        unknown = [each for each in new if each not in starts]
        since = trio.current_time() if self._stuck_since is None else self._stuck_since
        self._stuck_since = None
        with trio.move_on_after(self._session_s / 3):
            return starts | await self._find(unknown, "earliest")
        if trio.current_time() - since >= (timeout_s := self._cluster.timeout_s):
            topics = " or ".join(sorted({each.topic for each in unknown}))
            raise gave_up(UnavailableError(f"no leader answers for a partition of topic {topics}"), timeout_s)
        self._stuck_since = since
        return starts

    def note_none_wanted(self) -> None:
        self._stuck_since = None

    def end(self, partition: TopicPartition, share: Share) -> int:
        if self._ends is None:
            return NO_END
        return self._ends[partition] if self._at_entry.get(partition) == share[partition] else 0

    async def may_inherit(self, held: Share, membership: Membership) -> bool:
        """Whether unread records lie with a member that shows no sign of life, and whose session may yet run out."""
        ends = {each: end for each, end in (self._ends or {}).items() if each not in held}
        if not ends or trio.current_time() - self._entered_at >= self._session_s + 1:
            return False
        committed = await membership.committed()
        first = self._first_seen = committed if self._first_seen is None else self._first_seen
        return any(first.get(each, 0) == committed.get(each, 0) < end for each, end in ends.items())

    async def find_within_log(self, partitions: Share, place: Place) -> Offsets:
        offsets = await self._find(partitions, place)
        if isinstance(place, int):
            starts = await self._find(partitions, "earliest")
            for each, end in (await self._find(partitions, "latest")).items():
                if not starts[each] <= place <= end:
                    raise OffsetOutOfRangeError(*each, place, f"the log runs from offset {starts[each]} to {end}")
        return offsets

    async def _find(self, partitions: Collection[TopicPartition], place: Place) -> Offsets:
        return await find_offsets(self._cluster, partitions, place, self._uncommitted)
