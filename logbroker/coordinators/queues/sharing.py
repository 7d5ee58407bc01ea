"""What a queue's desks on different brokers must agree on: which lane is being served, and how fast."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress

import trio

from logbroker.coordinators.queues.peer_calls import Peers, Permit, TopLane
from logbroker.wire.errors import KafkaError
from logbroker.wire.schema import Uuid

_ASK_EVERY_S = 0.25
_ASK_AGAIN_S = 0.005
_ANSWER_WITHIN_S = 0.4
_BELIEVE_FOR_S = 0.5
"""With the time that an answer may take, under a second."""


class OtherLanes:
    """Asks the brokers that lead a queue's higher lanes, but only while this one has lower jobs to hand out."""

    def __init__(
        self,
        queue: str,
        peers: Peers,
        leaders: Callable[[], Collection[int]],
        nursery: trio.Nursery,
        wake: Callable[[], None],
    ) -> None:
        self._call = TopLane(queue)
        self._peers = peers
        self._leaders = leaders
        self._nursery = nursery
        self._wake = wake
        self._top = math.inf
        self._heard_s = -math.inf
        self._asking = False
        self._refusals = 0

    def allow(self, lane: int) -> bool:
        """If not, the desk is woken when it is worth asking again."""
        age_s = trio.current_time() - self._heard_s
        if not self._asking and (age_s >= _ASK_EVERY_S or lane > self._top):
            if not (nodes := self._leaders()):
                self._top, self._heard_s = math.inf, trio.current_time()
                return True
            self._asking = True
            self._nursery.start_soon(self._ask_all, nodes, lane)
        return age_s < _BELIEVE_FOR_S and lane <= self._top

    async def _ask_all(self, nodes: Collection[int], wanted: int) -> None:
        lanes: list[float] = [math.inf]

        async def ask(node: int) -> None:
            with suppress(KafkaError):  # A lane that cannot be served holds up no other.
                if (lane := await self._peers.ask(node, self._call)) is not None:
                    lanes.append(lane)

        with trio.move_on_after(_ANSWER_WITHIN_S):
            async with trio.open_nursery() as nursery:
                for node in nodes:
                    nursery.start_soon(ask, node)
        self._top, self._heard_s = min(lanes), trio.current_time()
        # The higher job may be gone in a moment, so a first refusal is soon asked about again.
        self._refusals = min(self._refusals + 1, 8) if self._top < wanted else 0
        pause_s = min(_ASK_AGAIN_S * 2**self._refusals, _ASK_EVERY_S) if self._refusals else _ASK_EVERY_S
        self._wake()
        await trio.sleep(pause_s)
        self._asking = False
        self._wake()


class Permits:
    """Leave from the queue's home to hand out jobs. It is good only for the moment at which it falls due."""

    def __init__(self, queue_id: Uuid, peers: Peers, nursery: trio.Nursery, wake: Callable[[], None]) -> None:
        self.in_hand = 0
        self.promised = 0
        """Granted, and not yet due."""
        self._queue_id = queue_id
        self._peers = peers
        self._nursery = nursery
        self._wake = wake
        self._asking = False

    def ask_for(self, wanted: int, rate: int) -> None:
        if not self._asking:
            self._asking = True
            self._nursery.start_soon(self._ask, wanted, rate)

    async def _ask(self, wanted: int, rate: int) -> None:
        try:
            count, wait_s = await self._peers.ask_home(self._queue_id, Permit(self._queue_id, wanted, rate))
        except KafkaError:
            count, wait_s = 0, _ASK_EVERY_S
        self.promised = count
        await trio.sleep(wait_s)
        self.in_hand, self.promised, self._asking = count, 0, False
        self._wake()
