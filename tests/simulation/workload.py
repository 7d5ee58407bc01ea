"""Our own client at work: producers, group members, a plain reader and trims. All that they learn goes in a history."""

import itertools
from contextlib import suppress
from random import Random

import trio

from logbroker.client.errors import BrokerError, DeliveryError, OffsetOutOfRangeError, UnavailableError
from logbroker.client.membership.contract import MOVED_ON
from logbroker.wire.errors import ErrorCode

HOSTS = ("client1", "client2")
STEADY_GROUP, EARLY_GROUP = "steady", "early"


class Workload:
    def __init__(self, world, history, partitions):
        self.partitions = partitions
        self.topics = list(dict.fromkeys(topic for topic, _ in partitions))
        self.acknowledged = trio.Event()
        """Set and replaced at each acknowledgement."""
        self.served_at = {}
        """When each host's producer last sent a record that was then acknowledged."""
        self.members = {}
        """The running consumers of the steady group."""
        self._world = world
        self._history = history
        self._random = Random(world.random.getrandbits(64))
        self._numbers = itertools.count()
        self._ends = dict.fromkeys(partitions, 0)
        self._hurry = trio.lowlevel.ParkingLot()
        self.protocols = self._random.choice([["consumer"], ["classic"], ["consumer", "classic"]])

    def start(self, nursery, duration_s, trimmed_topics):
        random = self._random
        for host in HOSTS:
            nursery.start_soon(self._keep, self._produce, host, host)
        for host in HOSTS[: random.randint(1, 2)]:
            nursery.start_soon(self._keep, self._consume, host, STEADY_GROUP)
        if random.random() < 0.5:
            nursery.start_soon(self._come_and_go, duration_s)
        nursery.start_soon(self._keep, self._read, HOSTS[0])
        nursery.start_soon(self._commit_early, random.uniform(0, duration_s))
        for topic in trimmed_topics:
            nursery.start_soon(self._keep, self._trim, HOSTS[1], topic)

    def hurry(self):
        """Has the producers send now, so that a fault finds writes in flight."""
        self._hurry.unpark_all()

    def note_acknowledgement(self):
        self.acknowledged.set()
        self.acknowledged = trio.Event()

    def group_has_recovered(self):
        """Whether each partition has one owner in the steady group."""
        owned = sorted(each for consumer in self.members for each in consumer.assignment)
        return owned == sorted(self.partitions)

    async def send(self, producer, name, partition):
        """Returns what waits for the outcome, and says whether it was an acknowledgement."""
        value = (b"%d " % next(self._numbers)).ljust(self._random.choice([8, 100, 700]), b".")
        receipt = await producer.send(partition[0], value, partition=partition[1], timestamp=1)
        self._history.sent(partition, name, value)
        sent_at = trio.current_time()

        async def outcome():
            try:
                stored = await receipt.wait()
            except DeliveryError as error:
                if not error.in_doubt:
                    self._history.refused(value)
                return False
            self._history.acknowledged(value, stored.offset)
            self._ends[partition] = stored.offset + 1
            self.served_at[name[0]] = sent_at
            self.note_acknowledgement()
            return True

        return outcome

    async def _keep(self, job, host, *arguments):
        """As a supervisor restarts a program that gave up. Any other error fails the run."""
        while True:
            with suppress(UnavailableError, DeliveryError):
                async with self._world.client(host, self._random.choice([3, 10, 60])) as client:
                    try:
                        await job(client, *arguments)
                    except BrokerError as error:
                        if not error.retriable and error.code not in MOVED_ON:
                            raise
            await trio.sleep(0.5)

    async def _produce(self, client, host):
        random, name = self._random, (host, next(self._numbers))
        compression = random.choice(["none", "lz4"])
        async with client.producer(compression=compression) as producer, trio.open_nursery() as outcomes:
            with suppress(DeliveryError, UnavailableError):
                while True:
                    for _ in range(random.randint(1, 3)):
                        outcomes.start_soon(await self.send(producer, name, random.choice(self.partitions)))
                    with trio.move_on_after(random.expovariate(0.7)):
                        await self._hurry.park()

    async def next_batch(self, reader):
        while True:
            try:
                batch = await reader.next_batch()
            except OffsetOutOfRangeError as error:
                self._history.out_of_range((error.topic, error.partition), error.offset)
            else:
                for record in batch:
                    self._history.read((record.topic, record.partition), record.offset, record.raw_value)
                return batch

    async def _read(self, client):
        async with client.replay(self.topics, follow=True) as reader:
            with trio.move_on_after(self._random.uniform(3, 30)):  # Then from the start again, and so from the disk.
                while True:
                    await self.next_batch(reader)

    async def _consume(self, client, group):
        protocol = self._random.choice(self.protocols)
        async with client.consumer(self.topics, group=group, protocol=protocol, session_timeout=6) as consumer:
            try:
                if group == STEADY_GROUP:
                    self.members[consumer] = None
                while True:
                    await self._handle_batch(consumer, group)
            finally:
                self.members.pop(consumer, None)

    async def _handle_batch(self, consumer, group):
        batch = await self.next_batch(consumer)
        partition = batch[0].topic, batch[0].partition
        await trio.sleep(self._random.choice([0, 0, 0.6]))  # A rebalance or a cancellation may find it in hand.
        for record in batch:
            self._history.handled(group, partition, record.offset)
        if self._random.random() < 0.7:
            acknowledged = self._history.committing(group, partition, batch[-1].offset + 1)
            await consumer.commit()
            acknowledged()
            await trio.sleep(self._random.uniform(0, 0.5))

    async def _come_and_go(self, duration_s):
        """So that faults meet rebalances."""
        with trio.move_on_after(duration_s):
            while True:
                await trio.sleep(self._random.uniform(0, 2))
                with trio.move_on_after(self._random.uniform(0, 3)):
                    await self._keep(self._consume, self._random.choice(HOSTS), STEADY_GROUP)

    async def _commit_early(self, duration_s):
        """A group that goes on committing would cover up a lost commit. This one stops."""
        with trio.move_on_after(duration_s):
            await self._keep(self._consume, HOSTS[1], EARLY_GROUP)

    async def _trim(self, client, topic):
        while True:
            await trio.sleep(self._random.uniform(1, 6))
            partition = self._random.choice([each for each in self.partitions if each[0] == topic])
            offset = max(0, self._ends[partition] - self._random.choice([0, 3, 10]))
            self._history.may_trim(partition, offset)
            try:
                await client.trim_topic(topic, offset, partition=partition[1])
            except ValueError:
                pass  # The client saw an earlier end: a deposed leader's, or what a power cut was allowed to leave.
            except BrokerError as error:
                if error.code != ErrorCode.OFFSET_OUT_OF_RANGE:
                    raise
                self._history.out_of_range(partition, offset)
