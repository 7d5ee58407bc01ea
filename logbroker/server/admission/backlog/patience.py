"""How long one connection's batches may be held, and which must be refused because one before them was.

A held batch holds up all that its connection has sent behind it, and the client times each request from when it sent
it. So the time is counted over the connection, not by the batch. Once it is spent, what was sent meanwhile is answered
without waiting. These rules have no I/O and no clock.
"""

import math
from typing import NamedTuple

import msgspec

from logbroker.wire.schema import Uuid

HOLD_S = 2.0
SHARED_HOLD_S = 0.05
"""On a connection that also carries other topics."""
QUIET_S = 0.05
"""Requests that were sent together come closer than this, and clients wait longer than this before a retry."""
_SHARED_FOR_S = 10
_CAUGHT_UP_S = 1
_LONGEST_REFUSING_S = 3
_REMEMBERED = 10_000


class Sent(NamedTuple):
    """What tells a batch that has no sequence number."""

    topic_id: Uuid
    partition: int
    crc: int
    first_timestamp_ms: int


class _Refused(msgspec.Struct):
    first: Sent
    first_s: float
    last_s: float


class Patience:
    def __init__(self) -> None:
        self.topic_id: Uuid | None = None
        self._shared_s = self._wait_ended_s = self._hasty_since_s = self._hasty_until_s = -math.inf
        self._waited_s = 0.0
        self._refused: dict[tuple[Uuid, int], _Refused] = {}

    def turn_to(self, topic_id: Uuid, now_s: float) -> None:
        """Call when a batch is for another topic than `topic_id`."""
        if self.topic_id is not None:
            self._shared_s = now_s
        self.topic_id = topic_id

    def left_s(self, timeout_s: float, now_s: float) -> float:
        if now_s < self._hasty_until_s:
            return 0
        if now_s - self._wait_ended_s > _CAUGHT_UP_S:
            self._waited_s = 0
        most_s = SHARED_HOLD_S if now_s - self._shared_s < _SHARED_FOR_S else HOLD_S
        return max(0, min(most_s, timeout_s / 2) - self._waited_s)

    def note_waited(self, since_s: float, now_s: float) -> None:
        self._waited_s, self._wait_ended_s = self._waited_s + now_s - since_s, now_s

    def note_refused(self, sent: Sent | None, now_s: float) -> None:
        """For a refusal that the client will retry. `sent` is None if sequence numbers will keep the order."""
        if now_s >= self._hasty_until_s:
            self._hasty_since_s = now_s
        self._hasty_until_s, self._waited_s = min(now_s + QUIET_S, self._hasty_since_s + _CAUGHT_UP_S), 0
        if sent:
            self._refused.setdefault(sent[:2], _Refused(sent, now_s, now_s)).last_s = now_s
            if len(self._refused) > _REMEMBERED:
                del self._refused[next(iter(self._refused))]

    def would_overtake(self, sent: Sent, now_s: float) -> bool:
        """Whether it seems to have been sent behind a refused batch, which has yet to be sent again."""
        if (refused := self._refused.get(sent[:2])) is None:
            return False
        quiet_s = now_s - refused.last_s
        # A client may rebuild the batch, which then still begins with the same record.
        is_rebuilt = quiet_s >= QUIET_S and sent.first_timestamp_ms <= refused.first.first_timestamp_ms
        is_given_up = quiet_s >= _CAUGHT_UP_S or now_s - refused.first_s >= _LONGEST_REFUSING_S
        if sent.crc == refused.first.crc or is_rebuilt or is_given_up:
            del self._refused[sent[:2]]
            return False
        return True
