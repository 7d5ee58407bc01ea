"""One call of `work`: it takes jobs from every broker that leads a part of the queue, and runs them."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from logbroker.client.background import GRACE_S, in_background, log
from logbroker.client.cluster import TopicPartition
from logbroker.client.connection import Address
from logbroker.client.errors import BrokerError, LogbrokerError, is_transient
from logbroker.client.queues.directory import ask, is_missing, topics_of
from logbroker.client.queues.handling import STOPPED, Handling, NotStarted
from logbroker.client.queues.ids import new_id
from logbroker.client.queues.link import Link
from logbroker.client.queues.locks import Lock, Locks
from logbroker.client.queues.shared import Shared
from logbroker.client.queues.sizing import Sizing
from logbroker.client.queues.turns import Seat, Turns
from logbroker.client.retry import FIRST_PAUSE_S, Backoff
from logbroker.wire.jobs import Verdict
from logbroker.wire.queue_calls import MeasureQueue

PARK_S = 1.0
"""A request for jobs is never cancelled, as that would close its connection. So this is how long stopping can take."""
PARK_UNTIL_EMPTY_S = 0.1
WAIT_FOR_SLOT_S = 1.0
FOLLOW_EVERY_S = 1.0
SHRINK_EVERY_S = 2.0
_TICK_S = 0.25
_MAX_UNSETTLED = 1000
"""Jobs that are done, but that a crash would have run again."""


class Crew:
    def __init__(self, shared: Shared, queue: str, handling: Handling, sizing: Sizing, until_empty: bool) -> None:
        self._shared = shared
        self._cluster = shared.cluster
        self._queue = queue
        self._handling = handling
        self._sizing = sizing
        self._until_empty = until_empty
        self._id = new_id()
        self._locks = Locks(shared.cluster, queue, self._id, self._advance)
        self._turns = Turns(self._room, PARK_UNTIL_EMPTY_S if until_empty else PARK_S)
        self._seats: dict[Address, Seat] = {}
        self._leaders: dict[Address, None] = {}
        self._lanes: dict[str, int] = {}
        self._waiting: dict[Lock, float] = {}
        """The jobs that have no slot yet, highest lane first, each with when it is given back."""
        self._running: dict[Lock, trio.CancelScope] = {}
        self._taking = self._full_takes = self._ended_in_tick = 0
        self._changed = trio.lowlevel.ParkingLot()
        self._trouble = trio.Event()
        self._working = trio.CancelScope()
        self._failure: BaseException | None = None
        self._nursery: trio.Nursery

    @trio.lowlevel.enable_ki_protection
    async def work(self, grace_s: float) -> None:
        await self._find_leaders()
        async with in_background(self._run):
            try:
                with self._working:
                    await self._follow()
            finally:
                await self._wind_down(grace_s)
        if self._failure:
            raise self._failure

    @trio.lowlevel.enable_ki_protection
    async def _run(self) -> None:
        shrink_at, told = trio.current_time() + SHRINK_EVERY_S, self._sizing.size
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._locks.run)
            self._link_up()
            if self._until_empty:
                self._nursery.start_soon(self._stop_when_empty)
            while True:
                await trio.sleep(_TICK_S)
                now = trio.current_time()
                self._sizing.note_pace(self._ended_in_tick / _TICK_S)
                self._ended_in_tick = 0
                self._give_back([lock for lock, until in self._waiting.items() if now >= until])
                if now >= shrink_at:
                    self._sizing.shrink(self._busy)
                    shrink_at = now + SHRINK_EVERY_S
                if self._sizing.size != told:
                    log.info("queue %r: running up to %d jobs at once", self._queue, told := self._sizing.size)
                self._advance()

    async def _follow(self) -> None:
        while True:
            with trio.move_on_after(FOLLOW_EVERY_S):
                await self._trouble.wait()
                self._cluster.change_informant()
                await trio.sleep(_TICK_S)
            self._trouble = trio.Event()
            await self._find_leaders()
            self._link_up()

    async def _find_leaders(self) -> None:
        cluster, spec = self._cluster, await self._shared.directory.get(self._queue)
        self._lanes = {topic: lane for lane, topic in enumerate(spec.lanes)}
        topics = await cluster.retry(partial(cluster.refresh, topics_of(spec)))
        partitions = [TopicPartition(t.name or "", each.partition_index) for t in topics for each in t.partitions]
        # A leader that is cut off does not know that it was replaced, and goes on saying that it has no jobs.
        await cluster.check_leaders(cluster.others(None, 1) if not cluster.is_one_broker else [], partitions)
        self._leaders = {}
        for partition in partitions:
            with suppress(BrokerError):
                self._leaders[cluster.leader(partition)] = None

    def _link_up(self) -> None:
        for address, seat in self._seats.items():
            seat.leads = address in self._leaders
        for address in self._leaders:
            if address not in self._seats and not self._turns.is_closed:
                self._seats[address] = seat = Seat()
                self._turns.seats.append(seat)
                self._nursery.start_soon(self._take_from, address, seat)

    @trio.lowlevel.enable_ki_protection
    async def _take_from(self, address: Address, seat: Seat) -> None:
        def is_needed() -> bool:
            return seat.leads or any(lock.broker == address for lock in self._locks.held.values())

        link, backoff = Link(self._shared.pool, address, self._queue, self._id), None
        try:
            while is_needed():
                try:
                    await link.connect()
                    if asked := await self._turns.next_ask(seat, is_needed):
                        await self._take(link, seat, *asked)
                    backoff = None
                except LogbrokerError as error:
                    self._turns.note_failure(seat)
                    if not is_transient(error) and not is_missing(error):
                        self._fail(error)
                        return
                    if backoff is None and not is_missing(error):
                        log.warning("queue %r: no jobs from %s for now: %s", self._queue, address, error)
                        self._locks.doubt_those_from(address)
                    self._trouble.set()
                    await trio.sleep((backoff := backoff or Backoff()).next_pause_s())
        finally:
            self._turns.seats.remove(self._seats.pop(address))
            await link.close()

    async def _take(self, link: Link, seat: Seat, count: int, wait_s: float) -> None:
        asked_at = trio.current_time()
        self._taking += bool(count)
        try:
            locks = await link.take(count, wait_s)
        finally:
            self._taking -= bool(count)
            self._changed.unpark_all()
        if not count:
            return
        self._turns.note_answer(seat, has_backlog=len(locks) >= count)
        if not wait_s:
            self._sizing.note_take(trio.current_time() - asked_at)
        self._full_takes = self._full_takes + 1 if seat.has_backlog else 0
        give_back_at = trio.current_time() + WAIT_FOR_SLOT_S
        for lock in locks:
            self._locks.add(lock, asked_at)
            self._waiting[lock] = give_back_at
        self._waiting = {lock: self._waiting[lock] for lock in sorted(self._waiting, key=self._lane_of)}
        self._sizing.note_arrival(self._busy, has_backlog=self._full_takes > 1)
        self._advance()
        if not locks and trio.current_time() < asked_at + wait_s / 2:
            await trio.sleep(FIRST_PAUSE_S)  # A broker that is stopping does not wait.

    @property
    def _busy(self) -> int:
        return len(self._running) + len(self._waiting)

    def _room(self, on_their_way: int, has_backlog: bool) -> int:
        is_behind = len(self._locks.held) - self._busy >= max(_MAX_UNSETTLED, self._sizing.size)
        return 0 if is_behind else self._sizing.room(self._busy + on_their_way, has_backlog)

    def _advance(self) -> None:
        """Starts what can start, and tells whoever waits that something has changed."""
        if self._turns.is_closed:
            self._give_back(list(self._waiting))
        if self._waiting:
            self._fill_slots()
        self._turns.wake()
        if self._changed:
            self._changed.unpark_all()

    def _fill_slots(self) -> None:
        """It runs as each job ends, so it looks no further than it must."""
        leaving = []
        for lock in self._waiting:
            if len(self._running) >= self._sizing.size:
                break
            if lock.is_over:
                leaving.append(lock)
            elif lock.is_sure:
                leaving.append(lock)
                self._running[lock] = self._handling.scope_for(lock)
                self._nursery.start_soon(self._handle, lock, name="job")
        for lock in leaving:
            del self._waiting[lock]

    def _lane_of(self, lock: Lock) -> int:
        return self._lanes.get(lock.job.topic, len(self._lanes))

    def _give_back(self, locks: list[Lock]) -> None:
        for lock in locks:
            del self._waiting[lock]
            self._locks.settle(lock, Verdict.RETURN)

    @trio.lowlevel.enable_ki_protection
    async def _handle(self, lock: Lock) -> None:
        outcome = STOPPED
        try:
            with self._running[lock]:
                outcome = await self._handling.run(lock, self._confirm)
        except* (KeyboardInterrupt, SystemExit) as group:
            self._fail(group.exceptions[0])
            outcome = (Verdict.RETURN, "") if group.subgroup(NotStarted) else outcome
        del self._running[lock]
        self._ended_in_tick += 1
        self._locks.settle(lock, *outcome)
        self._advance()

    async def _confirm(self, lock: Lock) -> bool:
        if not lock.is_over:
            self._locks.doubt(lock)
        await self._until(lambda: lock.is_sure or lock.is_over)
        return not lock.is_over

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._turns.is_closed = True
        self._working.cancel()

    @trio.lowlevel.enable_ki_protection
    async def _stop_when_empty(self) -> None:
        """It takes two looks in a row, as a job may put another while the partitions are being counted."""
        backoff, empty_looks = Backoff(), 0
        while empty_looks < 2:
            if self._locks.held or self._running:
                backoff, empty_looks = Backoff(), 0
                await self._until(lambda: not self._locks.held and not self._running)
            if not empty_looks:
                await trio.sleep(backoff.next_pause_s())
            try:
                load = await ask(self._cluster, MeasureQueue(self._queue))
            except LogbrokerError as error:
                self._fail(error)
                return
            has_jobs = any(each.waiting or each.delayed or each.running or each.dying for each in load.partitions)
            empty_looks = 0 if has_jobs or load.unavailable else empty_looks + 1
        self._working.cancel()

    async def _wind_down(self, grace_s: float) -> None:
        self._turns.is_closed = True
        self._advance()
        with trio.move_on_after(grace_s, shield=True):
            await self._until(lambda: not self._running)
        for scope in self._running.values():
            scope.cancel()
        with trio.move_on_after(GRACE_S, shield=True):
            await self._until(lambda: not (self._running or self._taking or self._locks.held))
        if count := len(self._locks.held):
            log.warning("queue %r: stopped with %d jobs not settled, which may run again", self._queue, count)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.park()
