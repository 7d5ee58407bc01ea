"""A whole cluster in one process: real brokers and clients, on a simulated network, disks, clocks and store.

Write `async def test_x(world)` under the `@simulated()` decorator. Time is trio's mock clock, so waiting is free.
"""

import functools
import inspect
import logging
import os
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from random import Random

import trio

from logbroker.broker import Config, Seams, open_broker
from logbroker.client.client import open_client
from logbroker.metadata import model
from logbroker.server.network import Address
from logbroker.wire import cbor
from logbroker.wire.batch import read_records, split_batches
from tests.simulation.network import Interface, Network
from tests.simulation.scheduler import PROCESS, Freezer, run_seeded
from tests.simulation.store import MemoryStore, StoreServer
from tests.support.disk import SimulatedDisk
from tests.support.local import Wire

PORT = 9092
START_MS = 1_800_000_000_000


class Machine:
    """A host with a disk, on which a broker can be started again and again."""

    def __init__(self, world, node_id, rack=None):
        self.id = node_id
        self.host = f"broker{node_id}"
        self.rack = rack
        self.clock_offset_ms = 0
        self.max_disk_delay_s = 0.003
        self.disk = SimulatedDisk()
        self.broker = None
        """Set while a broker here has finished starting and has not stopped."""
        self.lost_power = self.lost_disk = False
        """Since a broker last finished starting here. The metadata may not show it yet."""
        self._world = world
        self._process = None

    def __repr__(self):
        return self.host

    @property
    def running(self):
        return self._process is not None

    @property
    def is_ending(self):
        return self.running and (self._process.interface.dead or self._process.asked_to_stop.is_set())

    def launch(self):
        """Starts a broker without waiting for it."""
        assert not self.running
        self._world.network.dark.discard(self.host)
        self._world.network.notify()
        self._process = _Process(Interface(self._world.network, self.host))
        self._world.nursery.start_soon(self._run, self._process, name=self.host)

    async def start(self):
        self.launch()
        await self._world.until(lambda: self.broker)

    async def stop(self):
        """SIGTERM."""
        process = self._process
        process.asked_to_stop.set()
        await process.ended.wait()

    async def kill(self):
        """`kill -9`: the page cache survives, and the kernel closes the connections."""
        self.kill_now()
        await self.until_down()

    async def cut_power(self):
        self.cut_power_now()
        await self.until_down()

    async def wipe(self):
        self.wipe_now()
        await self.until_down()

    async def until_down(self):
        if self._process:
            await self._process.ended.wait()

    def kill_now(self):
        if process := self._process:
            self.broker = None
            process.scope.cancel()
            process.interface.die()
            self._world.freezer.thaw(process)

    def cut_power_now(self):
        """Even in the middle of a disk step: what the process still does goes to a disk that nobody will read."""
        self.disk, self.lost_power = self.disk.after_power_cut(self._world.random), True
        self._world.network.dark.add(self.host)
        self.kill_now()

    def wipe_now(self):
        self.cut_power_now()
        self.disk, self.lost_disk = SimulatedDisk(), True

    def freeze(self):
        if self._process:
            self._world.freezer.freeze(self._process)

    def thaw(self):
        self._world.freezer.thaw(self._process)

    def segments(self, topic, partition=0, suffix=".log"):
        """The bytes of each segment, or of each index, by name."""
        return {name: bytes(inode.cached) for name, inode in self.files(topic, partition, suffix).items()}

    def folder(self, topic, partition=0):
        return Path(f"/data/partitions/{self._world.topic(topic).id.hex()}-{partition}")

    def files(self, topic, partition=0, suffix=".log"):
        folder = self.folder(topic, partition)
        return {path.name: inode for path, inode in self.disk.files(suffix).items() if path.parent == folder}

    def values(self, topic, partition=0):
        """All that its segments hold, committed or not."""
        data = b"".join(self.segments(topic, partition).values())
        return [record[3] for header, batch in split_batches(data) for record in read_records(header, batch)]

    async def _run(self, process):
        PROCESS.set(process)
        world = self._world
        self.disk.delay = lambda: world.random.uniform(0, self.max_disk_delay_s)
        seams = Seams(
            self.disk,
            process.interface,
            lambda: world.now_ms() + self.clock_offset_ms,
            open_shared_store=lambda: MemoryStore(world.store, self.host),
            random=Random(world.random.getrandbits(64)),
        )
        config = Config(Path("/data"), Address(self.host, PORT), None, self.id, self.rack, max_descriptors=1024)
        try:
            with process.scope:
                async with open_broker(config, seams) as broker:
                    if not process.interface.dead:
                        self.broker, self.lost_power, self.lost_disk = broker, False, False
                    await process.asked_to_stop.wait()
        finally:
            for inode in self.disk.files("").values():
                inode.locked = False
            process.interface.die()
            self.broker = self._process = None
            process.ended.set()


class _Process:
    def __init__(self, interface):
        self.interface = interface
        self.scope = trio.CancelScope()
        self.asked_to_stop = trio.Event()
        self.ended = trio.Event()


class World:
    def __init__(self, seed, nursery):
        self.random = Random(seed)
        self.nursery = nursery
        self.network = Network(Random(self.random.getrandbits(64)))
        self.store = StoreServer(self.network, nursery)
        self.freezer = Freezer()
        self.machines = {}
        trio.lowlevel.add_instrument(self.freezer)

    def __getitem__(self, node_id):
        return self.machines[node_id]

    def now_ms(self):
        return START_MS + int(trio.current_time() * 1000)

    async def add_broker(self, rack=None):
        machine = self.machines[len(self.machines) + 1] = Machine(self, len(self.machines) + 1, rack)
        await machine.start()
        return machine

    async def until(self, condition, timeout_s=60):
        """Returns the condition's first true value."""
        with trio.fail_after(timeout_s):
            while not (value := condition()):  # noqa: ASYNC110 - it is any expression, with no event behind it.
                await trio.sleep(0.02)
            return value

    def client(self, host="client", timeout_s=60):
        bootstrap = ",".join(f"{machine.host}:{PORT}" for machine in self.machines.values())
        return open_client(bootstrap, Interface(self.network, host).connect, host, timeout_s)

    @asynccontextmanager
    async def wire(self, machine, host="client"):
        """A connection that sends exactly the requests that it is given."""
        async with await Interface(self.network, host).connect(machine.host, PORT) as stream:
            yield Wire(stream)

    def cut(self, hosts, others, both_ways=True):
        self.network.cut |= {
            pair for a in hosts for b in others for pair in [(a, b), (b, a)][: 1 + both_ways] if a != b
        }

    def isolate(self, machine, from_store=True):
        """Cuts it off from the other brokers, but not from clients."""
        self.cut([machine.host], [other.host for other in self.machines.values()] + ["store"] * from_store)

    def note(self, words):
        """Puts a line of the test's own in the journal."""
        logging.getLogger("logbroker.simulation").info("== %s", words)

    def heal(self):
        self.network.cut.clear()
        self.network.dark.discard("store")
        self.network.notify()

    def stored(self, key):
        """What the metadata store holds now, which a broker's view may trail."""
        entry = self.store.entries.get(key)
        return entry and _decoded(key, entry.value)

    def topic(self, name):
        return self.stored(model.topic_key(name))

    def state(self, topic, partition=0):
        return self.stored(model.partition_key(self.topic(topic).id, partition))

    def leader_of(self, topic, partition=0):
        """The machine that the store names, once it has taken up that epoch."""
        state = self.state(topic, partition)
        machine = self.machines.get(state.leader)
        replica = machine and machine.broker and machine.broker.replicas.hosted.get((self.topic(topic).id, partition))
        return machine if replica and replica.leader and replica.leader.leader_epoch == state.leader_epoch else None

    def partitions(self):
        """Pairs of a topic's name and a number, with those of internal topics."""
        topics = [self.stored(key) for key in self.store.entries if key.startswith("topics/")]
        return [(topic.name, number) for topic in topics for number in range(topic.partitions)]

    def is_healthy(self):
        """Whether every partition is led, with every replica in sync and no move under way."""
        for partition in self.partitions():
            state = self.state(*partition)
            if state.in_sync != state.replicas or state.adding or state.removing or not self.leader_of(*partition):
                return False
        return True


@functools.lru_cache(256)
def _decoded(key, value):
    return cbor.unpack(value, model.KINDS[key.partition("/")[0]], model.MODEL_VERSION)


class _Journal(logging.Handler):
    """Keeps what was logged, with the simulated time and host. A traceback in it is a bug."""

    def __init__(self):
        super().__init__()
        self.lines, self.bugs = [], []

    def emit(self, record):
        process = PROCESS.get()
        self.lines.append(
            f"{trio.current_time():8.3f} {process.interface.host if process else '':8} {self.format(record)}"
        )
        self.bugs += [self.lines[-1]] if record.exc_info else []


@contextmanager
def _journal():
    logger, journal = logging.getLogger("logbroker"), _Journal()
    level, logger.propagate = logger.level, False
    logger.setLevel(logging.INFO)
    logger.addHandler(journal)
    try:
        yield journal
    except BaseException as error:
        error.add_note("\n".join(journal.lines[-int(os.environ.get("JOURNAL_LINES", 60)) :]))
        raise
    finally:
        logger.removeHandler(journal)
        logger.setLevel(level)
        logger.propagate = True


def simulate(seed, story, brokers=3):
    """Returns what `await story(world)` does. A failure comes with the end of the brokers' logs."""

    async def main():
        async with trio.open_nursery() as nursery:
            world = World(seed, nursery)
            world.journal = journal.lines
            try:
                with trio.fail_after(3600):
                    for _ in range(brokers):
                        await world.add_broker()
                    await world.until(
                        lambda: all(len(m.broker.cluster.nodes) == brokers for m in world.machines.values())
                    )
                    return await story(world)
            finally:
                nursery.cancel_scope.cancel()
                for machine in world.machines.values():
                    machine.thaw()

    with _journal() as journal:
        try:
            result = run_seeded(seed, main)
        except BaseExceptionGroup as group:
            while isinstance(group, BaseExceptionGroup) and len(group.exceptions) == 1:
                group = group.exceptions[0]
            raise group from None
        assert not journal.bugs, journal.bugs[0]
        return result


def simulated(brokers=3, seeds=3):
    """Makes a test of `async def test(world, ...)`, and runs it under several seeds."""

    def decorate(story):
        def test(**arguments):
            for seed in range(int(os.environ.get("STORY_SEEDS", seeds))):
                simulate(seed, functools.partial(story, **arguments), brokers)

        signature = inspect.signature(story)
        test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        test.__name__, test.__doc__ = story.__name__, story.__doc__
        return test

    return decorate
