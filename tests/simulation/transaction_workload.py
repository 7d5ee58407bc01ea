"""Transactional writers, and a loop that copies what they commit. Their processes are killed, frozen and stopped."""

import itertools
from collections import Counter
from contextlib import suppress
from functools import partial

import trio

from logbroker import FencedError, TransactionAbortedError, TransactionInDoubtError
from logbroker.client.client import cluster_of, open_client
from logbroker.client.cluster import TopicPartition
from logbroker.client.coordinator import Coordinator
from logbroker.client.errors import BrokerError, UnavailableError
from logbroker.client.membership.contract import MOVED_ON
from tests.simulation.network import Interface
from tests.simulation.scheduler import PROCESS
from tests.simulation.workload import HOSTS
from tests.simulation.world import PORT
from tests.support.transaction_history import Entry, TransactionHistory, Write

INPUT, OUTPUT, LATEST = "txn-in", "txn-out", "txn-latest"
_GROUP = "loop"


class _ChangeOfMind(Exception):
    pass


class _Program:
    """One process of a client."""

    def __init__(self, world, host, transactional_id):
        self.interface = Interface(world.network, host)
        self.transactional_id = transactional_id
        self.scope = trio.CancelScope()
        self.due = trio.Event()
        """Set when it has ended, or has reached the moment for its mishap."""


class TransactionWorkload:
    def __init__(self, random, world, invite_fault, has_table):
        self._random = random
        self._world = world
        self._invite_fault = invite_fault
        self._numbers = itertools.count()
        self._counts = {INPUT: 2, OUTPUT: random.choice([1, 2])} | ({LATEST: 1} if has_table else {})
        self._partitions = [(topic, index) for topic, count in self._counts.items() for index in range(count)]
        self._older_share = random.choice([0, 0.5, 1])
        self._protocol = random.choice(["consumer", "classic", None])
        """With none, each worker picks a partition, and only its transactional id fences."""
        self._mishap_rate = random.choice([0.05, 0.15, 0.3])
        self._writers, self._others = trio.CancelScope(), trio.CancelScope()
        self._has_committed = set()
        self.history = TransactionHistory(compacted=[LATEST])

    async def start(self, nursery):
        random = self._random
        async with self._world.client() as client:
            for topic, count in self._counts.items():
                settings = {"segment.ms": random.choice([300, 2000, 60_000])}
                if topic == LATEST:
                    settings = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": 500}
                    settings["delete.retention.ms"] = random.choice([0, 2000])
                await client.create_topic(topic, partitions=count, replicas=3, settings=settings)
                self._world.note(f"topic {topic} is {self._world.topic(topic).id.hex()}, with {settings}")
        self._world.note(f"{self._older_share:.0%} keep to the older flow, and the loop speaks {self._protocol}")
        writers = [partial(self._supervise, self._write, index) for index in range(2)]
        workers = [partial(self._supervise, self._copy, index) for index in range(2)]
        nursery.start_soon(_run_all, self._writers, writers)
        nursery.start_soon(_run_all, self._others, [*workers, self._read])

    async def check(self, client, within_s):
        """Call once the faults have ended. It kills the programs, so that some transaction is left to time out."""
        self._mishap_rate, self._has_committed = 0, set()
        recovered = await _comes_true(within_s, self._have_writers_recovered)
        with suppress(trio.TooSlowError):
            await self._world.until(partial(self._unstable, INPUT), timeout_s=2)
        self._writers.cancel()
        if await _comes_true(within_s, partial(self._is_stable, INPUT)):
            await _comes_true(within_s, partial(self._is_copied, client))
        self._others.cancel()
        await trio.sleep(1)  # For what the dead had sent.
        is_stable = await _comes_true(within_s, self._is_stable)
        assert is_stable, f"stable offset stuck: {self._unstable()}"
        assert await _comes_true(within_s, partial(self._has_no_pending, client)), "pending offset stuck: in the loop"
        logs = await self._read_all(client)
        outcomes = Counter(each.outcome for each in self.history.transactions)
        self._world.note(f"transactions: {dict(outcomes)}, leaving {sum(map(len, logs.values()))} records")
        problems = list(self.history.problems(logs, INPUT))
        assert not problems, "\n".join([*problems[:10], f"({len(problems)} in all)"])
        assert recovered, "no progress: a writer has committed nothing since the faults ended"

    async def _have_writers_recovered(self):
        return len(self._has_committed) == 2

    def _unstable(self, topic=None):
        found = {}
        for each in self._partitions:
            if topic in (None, each[0]):
                if (machine := self._world.leader_of(*each)) is None:
                    found[each] = "no leader"
                    continue
                leader = machine.broker.replicas.hosted[self._world.topic(each[0]).id, each[1]].leader
                if leader.stable_offset < leader.log_end_offset:
                    found[each] = leader.stable_offset, leader.log_end_offset, leader.log.transactions.open
        return found

    async def _is_stable(self, topic=None):
        return not self._unstable(topic)

    async def _has_no_pending(self, client):
        partitions = [TopicPartition(*each) for each in self._partitions if each[0] == INPUT]
        return len(await Coordinator(cluster_of(client), _GROUP).resume_points(partitions)) == len(partitions)

    async def _is_copied(self, client):
        async with client.replay([INPUT, OUTPUT]) as reader:
            counts = Counter([record.topic async for record in reader])
        return counts[OUTPUT] >= counts[INPUT]

    async def _read_all(self, client):
        logs = {each: [] for each in self._partitions}
        async with client.replay(list(self._counts)) as reader:
            async for record in reader:
                logs[record.topic, record.partition].append(Entry(record.offset, record.raw_value, record.raw_key))
        return logs

    async def _read(self):
        while True:
            notes = {each: self.history.reader(each) for each in self._partitions}
            with suppress(UnavailableError), trio.move_on_after(self._random.uniform(3, 20)):
                async with (
                    self._world.client(HOSTS[1]) as client,
                    client.replay(list(self._counts), follow=True) as reader,
                ):
                    async for record in reader:
                        notes[record.topic, record.partition](Entry(record.offset, record.raw_value, record.raw_key))

    async def _supervise(self, job, index):
        """A successor with the same id fences. One with another leaves the open transaction to time out."""
        random, name = self._random, None
        async with trio.open_nursery() as nursery:
            while True:
                if name is None or (random.random() < 0.4 and (self._protocol or job == self._write)):
                    name = f"{job.__name__[1:]}-{index}-{next(self._numbers)}"
                program = _Program(self._world, random.choice(HOSTS), name)
                nursery.start_soon(self._run, program, partial(job, index))
                try:
                    await program.due.wait()
                except trio.Cancelled:
                    program.interface.die()
                    raise
                await trio.sleep(random.uniform(0, random.choice([0.005, 0.05])))
                mishap = random.choice(["kill", "freeze", "stop"])
                self._world.note(f"{mishap} the holder of {name}")
                if mishap == "freeze":
                    nursery.start_soon(self._freeze, program, random.choice([0.5, 3, 8]))
                else:
                    program.scope.cancel()
                if mishap == "kill":
                    program.interface.die()
                await trio.sleep(random.uniform(0.05, 0.5))

    async def _freeze(self, program, duration_s):
        """It wakes as a zombie, and goes on for a while."""
        self._world.freezer.freeze(program)
        try:
            await trio.sleep(duration_s)
        finally:
            self._world.freezer.thaw(program)
        program.scope.deadline = trio.current_time() + 1

    async def _run(self, program, job):
        PROCESS.set(program)
        random, interface = self._random, program.interface
        bootstrap = ",".join(f"{machine.host}:{PORT}" for machine in self._world.machines.values())
        options = {"transactional_id": program.transactional_id, "transaction_timeout": random.choice([1, 3, 8])}
        with program.scope, suppress(UnavailableError, FencedError, TransactionInDoubtError):
            try:
                async with open_client(bootstrap, interface.connect, interface.host, random.choice([3, 10])) as client:
                    cluster_of(client).keeps_to_older_flow = random.random() < self._older_share
                    async with client.producer(**options) as producer:
                        await job(program, client, producer)
            except BrokerError as error:
                if not error.retriable and error.code not in MOVED_ON:
                    raise
        program.due.set()

    async def _write(self, index, program, client, producer):
        random = self._random
        while True:
            writes = [Write((INPUT, random.randrange(2))) for _ in range(random.randint(1, 4))]
            if LATEST in self._counts:
                writes.insert(random.randint(0, len(writes)), Write((LATEST, 0), key=b"k%d" % random.randrange(5)))
            if await self._transact(program, producer, writes):
                self._has_committed.add(index)
            await trio.sleep(random.choice([0, random.expovariate(1.5)]))

    async def _copy(self, index, program, client, producer):
        reading = {"topic": INPUT, "protocol": self._protocol} if self._protocol else {"assign": [(INPUT, index)]}
        async with client.consumer(**reading, group=_GROUP, session_timeout=6, transactional=True) as consumer:
            while True:
                places = [(OUTPUT, number) for number in range(self._counts[OUTPUT])]
                writes = [Write(self._random.choice(places), source=r.raw_value) for r in await consumer.next_batch()]
                await self._transact(program, producer, writes, consumer)

    async def _transact(self, program, producer, writes, consumer=None):
        """Returns whether it is known to be committed."""
        random, transaction, receipts = self._random, self.history.begin(), []
        try:
            async with producer.transaction(consumer):
                for write in writes:
                    self.history.write(transaction, value := b"%d" % next(self._numbers), write)
                    topic, index = write.partition
                    receipts.append(await producer.send(topic, value, key=write.key, partition=index, timestamp=1))
                    if random.random() < 0.3:
                        await producer.flush()
                if random.random() < 0.7:
                    for write, receipt in zip(writes, receipts, strict=True):
                        write.offset = (await receipt.wait()).offset
                if random.random() < self._mishap_rate:
                    program.due.set()
                if self._mishap_rate:
                    await trio.sleep(random.choice([0] * 8 + [0.3, 1.2]))
                    if random.random() < 0.2:
                        raise _ChangeOfMind
                if random.random() < 0.5:
                    self._invite_fault()  # So that faults meet commits under way.
                transaction.outcome = "in doubt"
        except TransactionInDoubtError:
            if program.scope.cancel_called or program.interface.dead:
                raise
        except (_ChangeOfMind, TransactionAbortedError):
            transaction.outcome = "aborted"
        except (FencedError, trio.Cancelled):
            transaction.outcome = "aborted"
            raise
        else:
            transaction.outcome = "committed"
            self._invite_fault()
        return transaction.outcome == "committed"


async def _run_all(scope, jobs):
    with scope:
        async with trio.open_nursery() as nursery:
            for job in jobs:
                nursery.start_soon(job)


async def _comes_true(within_s, condition):
    with trio.move_on_after(within_s):
        while not await condition():  # noqa: ASYNC110 - only asking shows it.
            await trio.sleep(0.5)
        return True
    return False
