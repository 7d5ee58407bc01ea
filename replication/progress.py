"""What a leader knows of its followers in one epoch, and so whom it wants in the in-sync set. No I/O and no clock."""

import math
from collections.abc import Collection

import msgspec

from logbroker.metadata.model import PartitionState

MAX_LAG_S = 5
_CLOSE_S = 1
UNKNOWN = -1
COPYING_PAUSE_S = 30


class Progress(msgspec.Struct):
    position: int = UNKNOWN
    """It has everything before this offset."""
    log_start_offset: int = 0
    in_sync_since: float = math.inf
    _goal: int = 0
    _goal_set_at: float | None = None
    _keeps_up: bool = False

    def observe(self, log_end_offset: int, now: float) -> None:
        """A busy follower is never at the log's end, so lag is the time that it takes to get to where the end was."""
        if self.position >= log_end_offset:
            self._goal_set_at, self._keeps_up = None, True
        elif self._goal_set_at is None or self.position >= self._goal:
            self._keeps_up = self._keeps_up if self._goal_set_at is None else now - self._goal_set_at <= _CLOSE_S
            self._goal, self._goal_set_at = log_end_offset, now
        elif now - self._goal_set_at > _CLOSE_S:
            self._keeps_up = False

    @property
    def is_behind(self) -> bool:
        return self._goal_set_at is not None

    @property
    def keeps_up(self) -> bool:
        return self._keeps_up and self.position != UNKNOWN

    def lags(self, now: float, listening_since: float) -> bool:
        return self._goal_set_at is not None and now - max(self._goal_set_at, listening_since) > MAX_LAG_S


class Copiers:
    """The followers that are getting on. One that compaction overtook would have to start afresh."""

    def __init__(self) -> None:
        self._reached: dict[int, tuple[int, float]] = {}

    def note(self, node: int, offset: int, now: float) -> None:
        if self._reached.get(node, (UNKNOWN,))[0] != offset:
            self._reached[node] = offset, now

    def hindmost_offset(self, now: float) -> float:
        return min((at for at, since in self._reached.values() if now - since < COPYING_PAUSE_S), default=math.inf)


class Followers:
    def __init__(self, leader: int, state: PartitionState, now: float) -> None:
        self.progress: dict[int, Progress] = {}
        self.counted: tuple[Progress, ...] = ()
        """Those that the high watermark waits for."""
        self._leader = leader
        self._joining: set[int] = set()
        self._proposed: set[int] = set()
        self.update(state, now)

    @property
    def proposal_is_open(self) -> bool:
        """A swap that adds a follower may still be stored. Only another write to the state rules that out."""
        return bool(self._proposed)

    def is_counted(self, node: int) -> bool:
        return node in self._in_sync or node in self._joining

    def update(self, state: PartitionState, now: float) -> None:
        """Call at each write to the state, even one that leaves it the same."""
        self.progress = {n: self.progress.get(n) or Progress() for n in state.replicas if n != self._leader}
        for node, progress in self.progress.items():
            progress.in_sync_since = min(progress.in_sync_since, now) if node in state.in_sync else math.inf
        self._in_sync = self.progress.keys() & state.in_sync
        self._proposed = set()
        self._joining = (self._joining & self.progress.keys()) - self._in_sync
        self._recount()

    def review(
        self, log_end_offset: int, must_have: int, available: Collection[int], now: float, listening_since: float
    ) -> set[int]:
        """The in-sync set that the leader should now propose. A newcomer `must_have` all before that offset."""
        members = {self._leader}
        for node, progress in self.progress.items():
            progress.observe(log_end_offset, now)
            if node in self._in_sync:
                if node in available and not progress.lags(now, listening_since):
                    members.add(node)
            elif node in available and progress.keeps_up:
                # Counted before it is proposed: that holds the high watermark still, so that it can be reached.
                self._joining.add(node)
                if progress.position >= must_have:
                    members.add(node)
                    self._proposed.add(node)
            elif node not in self._proposed:
                self._joining.discard(node)
        self._recount()
        return members

    def _recount(self) -> None:
        self.counted = tuple(progress for node, progress in self.progress.items() if self.is_counted(node))
