"""One connection's records, in and out: its quotas, its weight, and how long it must wait before it sends more."""

import math
from typing import NamedTuple

import trio

from logbroker.metadata.quotas import Limit, limit_for
from logbroker.replication.leader import Leader
from logbroker.server.admission.debts import BURST_S, account_of
from logbroker.server.admission.pressure import HOLD_S, Level
from logbroker.server.admission.traffic import Traffic
from logbroker.server.admission.weights import BATCH_COST_BYTES, Weight
from logbroker.wire.batch import BatchHeader
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.quotas import CONSUMER_BYTE_RATE, PRODUCER_BYTE_RATE, PRODUCER_RECORD_RATE
from logbroker.wire.refusal import Refusal

# The one code that Java and librdkafka both retry, take as "not stored", and do not look for a new leader after.
_OVERLOADED = ErrorCode.NOT_ENOUGH_REPLICAS


class _Meter(NamedTuple):
    limit: Limit
    account: bytes


class Flow:
    """Call `identify` first for each request, and `throttle` last."""

    def __init__(self, traffic: Traffic) -> None:
        self.is_muted = False
        self._traffic = traffic
        self._debts = traffic.sharing.debts
        self._muted_until = self._paced_until = -math.inf
        self._client = "", ""
        self._revision = -1
        self._writes: list[_Meter] = []
        self._reads: list[_Meter] = []
        self._muted_under = self._writes, self._reads
        self._read_was_throttled = False
        self._weight = Weight()
        self._is_light = self._can_be_told = self._is_retry = False
        self._wait_s = 0.0

    def close(self) -> None:
        self._traffic.turns.forget(self)

    def identify(self, user: str, client_id: str) -> None:
        if (self._revision, self._client) != (self._traffic.cluster.revision, (user, client_id)):
            self._revision, self._client = self._traffic.cluster.revision, (user, client_id)
            self._writes = self._meters(PRODUCER_BYTE_RATE, PRODUCER_RECORD_RATE)
            self._reads = self._meters(CONSUMER_BYTE_RATE)

    def throttle(self) -> int:
        """Mutes the connection for as long as this request has earned, and returns that in milliseconds."""
        wait_s, self._wait_s = self._wait_s, 0.0
        if wait_s <= 0:
            return 0
        self.is_muted, self._muted_until = True, trio.current_time() + wait_s
        self._muted_under = self._writes, self._reads
        self._traffic.throttled_s += wait_s
        return math.ceil(wait_s * 1000)

    async def unmuted(self) -> None:
        """Waits out the throttle, or until the client's quotas change."""
        if self.is_muted:
            with trio.move_on_at(self._muted_until):
                self.identify(*self._client)
                while self._muted_under == (self._writes, self._reads):
                    await self._traffic.cluster.changed()
                    self.identify(*self._client)
            self.is_muted = False

    def begin_produce(self, batches: int, size: int, can_be_told: bool) -> None:
        """A producer that gets no reply is only ever throttled: it would never learn of a refusal."""
        scale = self._traffic.scale
        scale.add(self._weight, size + batches * BATCH_COST_BYTES, trio.current_time())
        self._is_light, self._can_be_told = scale.is_light(self._weight), can_be_told
        if not self._is_light:
            self._traffic.turns.forget(self)

    async def admit(self, replica: Leader, header: BatchHeader, size: int) -> None:
        """Waits for this batch's turn. Raises Refusal, but never for the retry of a stored batch."""
        traffic, now = self._traffic, trio.current_time()
        if not self._is_light and traffic.turns.are_needed(now):
            await traffic.turns.take(replica.log, size + BATCH_COST_BYTES)
            now = trio.current_time()
        if not ((refusal := self._brake(replica, size, now)) or self._writes):
            return
        self._is_retry = replica.log.producers.find_duplicate(header) is not None
        if self._can_be_told and not self._is_retry and (refusal := self._refusal_by_quota(now) or refusal):
            traffic.shed_batches += refusal.why == "overload"
            raise refusal

    def note_stored(self, replica: Leader, records: int, size: int) -> None:
        if self._is_light:
            self._traffic.turns.note_light(self, replica.log, trio.current_time())
        for meter in () if self._is_retry else self._writes:
            wait_s = self._charge(meter, records if meter.limit.key == PRODUCER_RECORD_RATE else size)
            if not (meter.limit.refuses and self._can_be_told):
                self._wait_s = max(self._wait_s, wait_s)

    def read_allowance(self, max_bytes: int) -> int | None:
        """None if the reply must be empty. A connection that has just waited is served, so that none is starved."""
        for limit, account in self._reads:
            if not self._read_was_throttled and (wait_s := self._debts.wait_s(account, trio.current_time())):
                self._wait_s, self._read_was_throttled = wait_s, True
                return None
            max_bytes = min(max_bytes, math.ceil(limit.per_s * BURST_S))
        return max_bytes

    def note_read(self, size: int) -> None:
        """For a read that had an allowance."""
        for meter in self._reads if size else ():
            self._wait_s = self._charge(meter, size)
        self._read_was_throttled = self._wait_s > 0

    def _meters(self, *keys: str) -> list[_Meter]:
        limits = (limit_for(self._traffic.cluster.quotas, key, *self._client) for key in keys)
        return [_Meter(limit, account_of(limit)) for limit in limits if limit]

    def _charge(self, meter: _Meter, amount: int) -> float:
        now = trio.current_time()
        self._traffic.sharing.charge(meter.account, amount / meter.limit.per_s, now)
        return self._debts.wait_s(meter.account, now)

    def _refusal_by_quota(self, now: float) -> Refusal | None:
        waits_s = {limit: self._debts.wait_s(account, now) for limit, account in self._writes if limit.refuses}
        if not any(waits_s.values()):
            return None
        limit = max(waits_s, key=waits_s.__getitem__)
        return Refusal(ErrorCode.POLICY_VIOLATION, "quota", _describe(limit), math.ceil(waits_s[limit] * 100) / 100)

    def _brake(self, replica: Leader, size: int, now: float) -> Refusal | None:
        """Slows this connection if the partition's brokers need that, and says if the batch is to be shed as well."""
        if not (found := self._traffic.pressure_on(replica.state.in_sync, now)):
            return None
        (node, pressure), scale = found, self._traffic.scale
        if not scale.is_among_heaviest(self._weight, pressure.slowing_for_s):
            return None
        self._paced_until = min(max(self._paced_until, now) + pressure.pause_s(size + BATCH_COST_BYTES), now + HOLD_S)
        self._wait_s = max(self._wait_s, self._paced_until - now)
        if pressure.level == Level.SHED and scale.is_among_heaviest(self._weight, pressure.shedding_for_s):
            detail = f"broker {node} is shedding its heaviest producers, as {pressure.cause}"
            return Refusal(_OVERLOADED, "overload", detail, HOLD_S)
        return None


def _describe(limit: Limit) -> str:
    names = [f"{kind} {name[:255]!r}" for kind, name in (("user", limit.user), ("client", limit.client_id)) if name]
    unit = "records" if limit.key == PRODUCER_RECORD_RATE else "bytes"
    return f"{' with '.join(names) or 'this client'} may write {limit.per_s:,.15g} {unit} a second"
