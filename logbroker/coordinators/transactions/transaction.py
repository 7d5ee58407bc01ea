"""The machine for one transactional id."""

import heapq
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from logbroker.coordinators.machine import Key, Stored, Turn
from logbroker.coordinators.transactions.stored import STANDING_KEY, Identity, Partition, Standing, State
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.markers import Marker, next_serial
from logbroker.wire.messages.transactions import GENERATED_ID_PREFIX

MAX_TIMEOUT_MS = 15 * 60_000
MAX_ID_CHARS = 1024
MAX_PARTITIONS = 10_000
MAX_GROUPS = 100
IDLE_EXPIRY_MS = 7 * 24 * 3_600_000
CROWDED_EXPIRY_MS = 15 * 60_000
"""For when a new id finds no room."""
LAST_EPOCH = 2**15 - 2
"""That a producer is given. The one above is left for the marker that fences it."""
GRACE_S = 5.0
"""For a producer whose time ran out while no coordinator was listening."""

_DECIDED = {True: State.COMMITTING, False: State.ABORTING}
_FINISHED = {True: State.COMMITTED, False: State.ABORTED}


class Decision(NamedTuple):
    marker: Marker
    partitions: tuple[Partition, ...]
    groups: tuple[str, ...]
    revision: int


class Transaction:
    """A `spare_id` is a producer id that was never used, for when there is none yet or its epochs have run out."""

    def __init__(self, records: Mapping[Key, Stored], now_s: float) -> None:
        standing = records.get(STANDING_KEY)
        self.standing = standing if isinstance(standing, Standing) else None
        self.deadline_s = now_s if self.standing else math.inf
        self._is_timed = False  # Until the first turn tells the time of day.

    @property
    def exists(self) -> bool:
        return self.standing is not None

    @property
    def is_decided(self) -> bool:
        """Its markers are not known to be written."""
        return self.standing is not None and self.standing.signer is not None

    def tick(self, turn: Turn) -> None:
        if (standing := self.standing) is None or self.is_decided:
            self.deadline_s = math.inf
        elif not self._is_timed:
            self._set_deadline(turn, standing)
            self.resume(turn)
        elif self.deadline_s > turn.now_s:
            return
        elif standing.state is State.ONGOING:
            self._decide(turn, standing, commits=False, holder=_next_epoch(standing.holder), former=standing.holder)
        else:
            self.forget(turn)

    def forget(self, turn: Turn) -> None:
        """Call only while no transaction is open or decided."""
        self.standing = turn.records[STANDING_KEY] = None

    def resume(self, turn: Turn) -> None:
        if self.standing and self._is_timed:
            self.deadline_s = max(self.deadline_s, turn.now_s + min(GRACE_S, self.standing.timeout_ms / 1000))

    def take_over(self, turn: Turn, timeout_ms: int, known_as: Identity | None, spare_id: int) -> Identity | None:
        """Fences every earlier producer. None means that an open transaction is being aborted first: ask again."""
        if not 0 < timeout_ms <= MAX_TIMEOUT_MS:
            message = f"a transaction's time-out is 1 to {MAX_TIMEOUT_MS} ms, not {timeout_ms}"
            raise KafkaError(ErrorCode.INVALID_TRANSACTION_TIMEOUT, message)
        if (standing := self.standing) is None:
            return self._store(turn, Standing(Identity(spare_id, 0), timeout_ms, turn.wall_ms)).holder
        if known_as not in (None, standing.holder, standing.former):
            raise _fenced()
        self._check_finished()
        if standing.state is State.ONGOING:
            self._decide(turn, standing, commits=False, holder=_next_epoch(standing.holder), former=known_as)
            return None
        is_repeat = known_as is not None and known_as == standing.former and standing.holder.epoch <= LAST_EPOCH
        holder = standing.holder if is_repeat else _successor(standing.holder, spare_id)
        fresh = Standing(holder, timeout_ms, turn.wall_ms, former=known_as, serial=standing.serial)
        return self._store(turn, fresh).holder

    def add(
        self, turn: Turn, sender: Identity, partitions: Collection[Partition], groups: Collection[str], revision: int
    ) -> int:
        """Begins a transaction if none is open. Returns its serial."""
        standing = self._held_by(sender)
        self._check_finished()
        if standing.state is not State.ONGOING:
            serial = next_serial(standing.serial)
            standing = replace(standing, state=State.ONGOING, former=None, serial=serial, began_ms=turn.wall_ms)
        elif _has_all(standing, partitions, groups):
            return self.confirm(turn, sender, partitions, groups)
        standing = replace(
            standing,
            partitions=tuple(dict.fromkeys((*standing.partitions, *partitions))),
            groups=tuple(dict.fromkeys((*standing.groups, *groups))),
            revision=max(standing.revision, revision),
        )
        if len(standing.partitions) > MAX_PARTITIONS or len(standing.groups) > MAX_GROUPS:
            message = f"a transaction spans at most {MAX_PARTITIONS} partitions and {MAX_GROUPS} groups"
            raise KafkaError(ErrorCode.POLICY_VIOLATION, message)
        return self._store(turn, standing).serial

    def confirm(self, turn: Turn, sender: Identity, partitions: Collection[Partition], groups: Collection[str]) -> int:
        """Raises unless the open transaction has them all. Returns its serial."""
        standing = self._held_by(sender)
        self._check_finished()
        if not (standing.state is State.ONGOING and _has_all(standing, partitions, groups)):
            raise KafkaError(ErrorCode.INVALID_TXN_STATE, "it was not added to the producer's open transaction")
        if groups:
            self.vouch(turn)  # A group does not remember its markers as a partition does.
        return standing.serial

    def end(self, turn: Turn, sender: Identity, commits: bool) -> Identity:
        """In the older flow, where the epoch stays. It is safe to repeat until the next transaction begins."""
        standing = self._held_by(sender)
        if standing.state is State.ONGOING:
            self._decide(turn, standing, commits, holder=sender, former=None)
        else:
            _check_same_end(standing, commits)
            self.vouch(turn)  # Or it could be meant for a transaction that began at another coordinator.
        return sender

    def end_and_bump(self, turn: Turn, sender: Identity, commits: bool, spare_id: int) -> Identity:
        """Returns the identity for the next transaction, which nothing that is late from this one can have."""
        standing = self.standing
        if standing and sender == standing.former and standing.state is not State.EMPTY:
            _check_same_end(standing, commits)
            if standing.holder.epoch > LAST_EPOCH:  # It timed out in its last epoch.
                standing = self._store(turn, replace(standing, holder=Identity(spare_id, 0)))
            return standing.holder
        standing = self._held_by(sender)
        self._check_finished()
        if standing.state is not State.ONGOING:
            if commits:
                raise KafkaError(ErrorCode.INVALID_TXN_STATE, "no transaction is open")
            # The producer cannot know whether a write got through, and one may still be on its way.
            standing = replace(standing, serial=next_serial(standing.serial), began_ms=turn.wall_ms)
        self._decide(turn, standing, commits, holder=(holder := _successor(sender, spare_id)), former=sender)
        return holder

    def vouch(self, turn: Turn) -> None:
        """Makes the turn's reply wait for a write, which a coordinator that has been deposed cannot get committed."""
        turn.records[STANDING_KEY] = self.standing

    def decision(self, turn: Turn) -> Decision | None:
        if (standing := self.standing) is None or standing.signer is None:
            return None
        marker = Marker(*standing.signer, standing.serial, commits=standing.state is State.COMMITTING)
        return Decision(marker, standing.partitions, standing.groups, standing.revision)

    def finish(self, turn: Turn, serial: int) -> None:
        """Call once that transaction's markers are all committed."""
        if (standing := self.standing) and self.is_decided and standing.serial == serial:
            state = _FINISHED[standing.state is State.COMMITTING]
            self._store(turn, replace(standing, state=state, partitions=(), groups=(), revision=0, signer=None))

    def _held_by(self, sender: Identity) -> Standing:
        standing = self.standing
        if standing is None or sender.producer_id not in (standing.holder.producer_id, *(standing.former or ())[:1]):
            raise KafkaError(ErrorCode.INVALID_PRODUCER_ID_MAPPING, "that is not this transactional id's producer")
        if sender != standing.holder or sender.epoch > LAST_EPOCH:
            raise _fenced()
        return standing

    def _check_finished(self) -> None:
        if self.is_decided:
            raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS, "the last transaction's markers are being written")

    def _decide(self, turn: Turn, standing: Standing, commits: bool, holder: Identity, former: Identity | None) -> None:
        signer = holder if holder == standing.holder else _next_epoch(standing.holder)
        self._store(turn, replace(standing, state=_DECIDED[commits], holder=holder, former=former, signer=signer))

    def _store(self, turn: Turn, standing: Standing) -> Standing:
        goes_on = self._is_timed and self.standing and self.standing.state is standing.state is State.ONGOING
        self.standing = turn.records[STANDING_KEY] = standing = replace(standing, changed_ms=turn.wall_ms)
        if not goes_on:
            self._set_deadline(turn, standing)
        return standing

    def _set_deadline(self, turn: Turn, standing: Standing) -> None:
        is_open = standing.state is State.ONGOING
        since_ms, span_ms = (
            (standing.began_ms, standing.timeout_ms) if is_open else (standing.changed_ms, IDLE_EXPIRY_MS)
        )
        left_ms = min(span_ms, since_ms + span_ms - turn.wall_ms)  # Another broker's clock may have been ahead.
        self.deadline_s, self._is_timed = math.inf if self.is_decided else turn.now_s + left_ms / 1000, True


def least_missed(transactions: Mapping[str, Transaction], wall_ms: int) -> list[str]:
    """The ids to forget to make room: a hundredth of them, if so many are idle. A generated one fences nobody."""
    idle = [
        (not name.startswith(GENERATED_ID_PREFIX), standing.changed_ms, name)
        for name, transaction in transactions.items()
        if (standing := transaction.standing)
        and not (standing.state is State.ONGOING or transaction.is_decided)
        and wall_ms - standing.changed_ms >= CROWDED_EXPIRY_MS
    ]
    return [name for _, _, name in heapq.nsmallest(len(transactions) // 100 + 1, idle)]


def _has_all(standing: Standing, partitions: Collection[Partition], groups: Collection[str]) -> bool:
    return set(partitions) <= set(standing.partitions) and set(groups) <= set(standing.groups)


def _check_same_end(standing: Standing, commits: bool) -> None:
    if standing.state not in (_DECIDED[commits], _FINISHED[commits]):
        verb = "committed" if commits else "aborted"
        raise KafkaError(ErrorCode.INVALID_TXN_STATE, f"a transaction in state {standing.state} cannot be {verb}")


def _next_epoch(identity: Identity) -> Identity:
    return Identity(identity.producer_id, identity.epoch + 1)


def _successor(identity: Identity, spare_id: int) -> Identity:
    return _next_epoch(identity) if identity.epoch < LAST_EPOCH else Identity(spare_id, 0)


def _fenced() -> KafkaError:
    return KafkaError(ErrorCode.PRODUCER_FENCED, "a newer producer has this id, or the transaction timed out")
