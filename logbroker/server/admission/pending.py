"""The memory of requests between their decoding and their reply. It can be hundreds of times that of their frames."""

from collections.abc import Callable
from typing import Any

import trio

from logbroker.server.admission.memory import ByteBudget
from logbroker.wire.cbor_cost import MAX_ITEMS
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.frames import RequestHeader, read_counted_request
from logbroker.wire.messages.configs import DescribeConfigsRequest
from logbroker.wire.messages.produce import ProduceRequest
from logbroker.wire.messages.topics import CreateTopicsRequest
from logbroker.wire.own import OwnRequest
from logbroker.wire.schema import Request

PENDING_BUDGET_BYTES = 128 * 2**20
PENDING_PATIENCE_S = 10
MAX_WAIT_S = 20
ELEMENT_BYTES = 512
"""About what an array element of a request costs, with its part of the reply."""
_DEARER: dict[type, int] = {CreateTopicsRequest: 2**12, DescribeConfigsRequest: 2**14}
"""Each of their answers lists every setting."""
_CBOR_GROWTH = 16
LIGHT_ELEMENTS = 64
LIGHT_BYTES = 16 * 1024
"""A request within both never waits, unless its connection has more than this pending already."""


class PendingRequests:
    """What a request costs is known only once it is decoded, so the last one to be let in passes the budget."""

    def __init__(self) -> None:
        self.budget = ByteBudget(PENDING_BUDGET_BYTES)
        self.waiting = 0
        self.accounts: dict[Account, None] = {}

    def close_overdue(self) -> None:
        """A long wait is welcome until others wait for its memory. Then the largest go first."""
        if not self.waiting:
            return
        began_by = trio.current_time() - PENDING_PATIENCE_S
        overdue = [account for account in self.accounts if account.bytes and account.since <= began_by]
        # While half is left to those who are answered in time, the queue moves, and closing the rest would not help.
        overdue_bytes, total = sum(account.bytes for account in overdue), self.budget.total
        excess = min(self.budget.used - total, overdue_bytes - total // 2)
        for account in sorted(overdue, key=lambda account: -account.bytes):
            if excess <= 0:
                return
            held = f"{account.bytes} bytes for over {PENDING_PATIENCE_S} s"
            account.give_up(f"its unanswered requests have held {held}, and others wait for that memory")
            excess -= account.bytes


class Account:
    """One connection's share. `give_up` closes the connection, for the reason given."""

    def __init__(self, pending: PendingRequests, give_up: Callable[[str], None]) -> None:
        self.give_up = give_up
        self.bytes = 0
        self.since = 0.0
        """When it was last answered, or began to wait."""
        self._pending, self._budget = pending, pending.budget
        pending.accounts[self] = None

    async def wait_for_room(self, request_type: type[Request[Any]], header: RequestHeader, frame: memoryview) -> bool:
        """False if there was none in time. Meanwhile the frame holds memory that others may need."""
        if self._is_light(request_type, header, frame):
            return True
        self._pending.waiting += 1
        with trio.move_on_after(MAX_WAIT_S) as patience:
            try:
                await self._budget.take(0)
            finally:
                self._pending.waiting -= 1
        return not patience.cancelled_caught

    def read(
        self, request_type: type[Request[Any]], header: RequestHeader, frame: memoryview, now: float
    ) -> tuple[Request[Any], int]:
        """The request, and what it was charged."""
        request, elements = read_counted_request(request_type, header, frame)
        if request_type is ProduceRequest:  # Batches stay in their frame, which has a budget of its own.
            size = elements * ELEMENT_BYTES
        else:
            size = len(frame) + elements * _DEARER.get(request_type, ELEMENT_BYTES)
            size += min(len(frame), MAX_ITEMS) * _CBOR_GROWTH if request_type is OwnRequest else 0
        if not self.bytes and now > self.since:
            self.since = now
        self.bytes += size
        self._budget.used += size
        return request, size

    def charge(self, size: int) -> int:
        self.bytes += size
        self._budget.used += size
        return size

    def refund(self, size: int, now: float) -> None:
        self.bytes -= size
        self.since = now
        if self._pending.waiting:
            self._budget.give_back(size)
        else:
            self._budget.used -= size

    def close(self) -> None:
        self.refund(self.bytes, self.since)
        del self._pending.accounts[self]

    def _is_light(self, request_type: type[Request[Any]], header: RequestHeader, frame: memoryview) -> bool:
        if self.bytes > LIGHT_BYTES or (len(frame) > LIGHT_BYTES and request_type is not ProduceRequest):
            return False
        try:
            read_counted_request(request_type, header, frame, LIGHT_ELEMENTS)
        except MalformedMessage:
            return False
        return True
