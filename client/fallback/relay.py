"""What stands behind a `Producer` that has a standby or a spool."""

import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from operator import index

import trio

from logbroker.client import values
from logbroker.client.background import Backstage, log, plain_nursery
from logbroker.client.cluster import Cluster
from logbroker.client.errors import DeliveryError, UnavailableError
from logbroker.client.fallback.courier import Courier
from logbroker.client.fallback.course import Course
from logbroker.client.fallback.drain import Drain
from logbroker.client.fallback.parcel import Parcel
from logbroker.client.fallback.plan import Plan, checked_topic
from logbroker.client.fallback.spool import Spool, open_spool
from logbroker.client.fallback.way import Way
from logbroker.client.intake import Defer, Intake
from logbroker.client.outbox import MAX_BATCH_BYTES, Receipt
from logbroker.client.record import SetAside
from logbroker.client.tally import Tally
from logbroker.wire.compression import Codec
from logbroker.wire.schema import NewRecord


class Relay(Tally):
    def __init__(self, cluster: Cluster, codec: Codec, plan: Plan) -> None:
        super().__init__()
        self.courses: dict[str, Course] = {}
        self.parcel_bytes = min(MAX_BATCH_BYTES, plan.spool_bytes // 8)
        """The spool takes a parcel whole or not at all."""
        self._cluster = cluster
        self._standby = cluster.another(plan.standby) if plan.standby else None
        self._codec = codec
        self._plan = plan
        self._drains: list[Drain] = []
        self._spool: Spool | None = None
        self._backstage: Backstage

    @property
    def spooled(self) -> int:
        return self._spool.waiting.total() if self._spool else 0

    @property
    def set_aside(self) -> int:
        return self._spool.set_aside if self._spool else 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if self._standby:
                stack.push_async_callback(self._standby.close)
            if self._plan.spool:
                self._spool = await stack.enter_async_context(open_spool(self._plan.spool, self._plan.spool_bytes))
            async with plain_nursery() as nursery:
                with closing(Backstage(nursery)) as self._backstage:
                    for topic in +self._spool.waiting if self._spool else ():
                        self.add_course(topic)
                    if self.set_aside:
                        log.warning("%s", self._about_set_aside())
                    yield

    def add_course(self, topic: str) -> None:
        def courier_to(destination: str) -> Courier:
            return Courier(self._cluster, destination, self._codec, "cluster", wraps=destination != topic)

        plan, backstage = self._plan, self._backstage
        ways = [Way(courier_to(topic), "the cluster", plan.patience_s, backstage)]
        if self._standby:
            courier = Courier(self._standby, topic, self._codec, "standby", wraps=True)
            ways.append(Way(courier, "the standby", plan.patience_s, backstage))
        spool = self._spool
        spooling = (spool, Drain(spool, topic, plan.destination(topic), courier_to, self)) if spool else None
        course = self.courses[topic] = Course(topic, plan, ways, spooling, self)
        backstage.start(course.run)
        if spooling:
            self._drains.append(spooling[1])
            backstage.start(partial(spooling[1].run, course.on_spool_empty))

    async def drain(self) -> None:
        for parcel in [course.parcels[-1] for course in self.courses.values() if course.parcels]:
            await parcel.settled.wait()

    def abandon(self) -> DeliveryError | None:
        return self.take_failure()  # Each course has settled its own.

    async def until_spool_is_empty(self, deadline: float = math.inf) -> None:
        with trio.move_on_at(deadline):
            while self._spool and self.spooled:
                if self.closed:
                    raise trio.ClosedResourceError("the producer's block has ended")
                await self._spool.changed.park()
        if count := self.spooled:
            why = next((f": {drain.trouble}" for drain in self._drains if drain.trouble), "")
            raise UnavailableError(f"the spool still holds {count:,} record{'s' * (count > 1)}{why}")
        if self.set_aside:
            raise DeliveryError(self._about_set_aside())

    async def take_set_aside(self) -> AsyncIterator[SetAside]:
        if (spool := self._spool) is None:
            return
        row, last = 0, await spool.last_row()  # What is sent again may be set aside again.
        while aside := await spool.next_aside(row, last):
            if aside.part is None:
                log.warning("dropped damaged records of topic %s from the spool in %s", aside.topic, spool.folder)
            for record, named, _ in aside.part.entries if aside.part else ():
                yield SetAside(aside.topic, -1 if named is None else named, -1, *record, aside.reason)
            await self.flush()
            await spool.remove_aside(aside)
            row = aside.row

    def _about_set_aside(self) -> str:
        records = f"{self.set_aside:,} record{'s' * (self.set_aside > 1)}"
        return f"the spool in {self._plan.spool} has set aside {records} that cannot be stored; see `take_set_aside`"


class RelayIntake(Intake):
    """It asks no broker anything, so a record is given its partition only when it leaves."""

    def __init__(self, relay: Relay, encoding: values.Encoding, buffer_bytes: int) -> None:
        super().__init__(relay, encoding)
        self._relay = relay
        self._buffer_bytes = buffer_bytes

    def try_queue(
        self, topic: str, record: NewRecord, size: int, partition: int | None, defer: Defer | None = None
    ) -> Receipt | None:
        relay = self._relay
        course = relay.courses.get(topic)
        is_full = relay.buffered_bytes + size > self._buffer_bytes and relay.buffered_bytes
        if course is None or is_full or relay.unheard or relay.closed:
            return None
        if partition is not None:
            partition, count = index(partition), course.first.courier.partitions
            if not 0 <= partition < (count or 2**31):
                known = f"partitions 0 to {count - 1}" if count else "partitions from 0 up"
                raise ValueError(f"topic {topic} has {known}, not {partition}")
        parcel = course.open
        if parcel is None or parcel.size_bytes + size > relay.parcel_bytes:
            # Ctrl-C can strike a blocking caller after any call. In this order, it leaves no parcel that is never sent.
            defer(course.wake) if defer else course.wake()
            parcel = Parcel()
            parcel.entries, parcel.size_bytes = [(record, partition, 0)], size
            relay.buffered_bytes += size
            course.open = parcel
            course.parcels.append(parcel)
            return Receipt(parcel, 0)
        number = len(parcel.entries)
        parcel.size_bytes += size
        relay.buffered_bytes += size
        parcel.entries.append((record, partition, number))
        return Receipt(parcel, number)

    async def _make_ready(self, topic: str) -> None:
        if topic in self._relay.courses:
            await self._relay.room.park()
        else:
            self._relay.add_course(checked_topic(topic))
