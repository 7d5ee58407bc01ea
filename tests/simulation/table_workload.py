"""A compacted topic beside the others: few keys, written and deleted again and again while the faults go on."""

import itertools
from contextlib import suppress

import trio

from logbroker.client.errors import DeliveryError, UnavailableError
from tests.support.compacted import last_values

TOPIC = "table"
_KEYS = [b"k%d" % number for number in range(12)]


class TableWorkload:
    def __init__(self, random, world):
        self._random = random
        self._world = world
        self._numbers = itertools.count()
        self._acknowledged = {}
        """The offset and value of each key's last write to be acknowledged."""
        self._in_doubt = set()

    async def create(self):
        settings = {
            "cleanup.policy": "compact",
            "min.cleanable.dirty.ratio": self._random.choice(["0", "0.5"]),
            "delete.retention.ms": self._random.choice([0, 2000]),
            self._random.choice(["segment.ms", "max.compaction.lag.ms"]): 500,
        }
        async with self._world.client() as client:
            await client.create_topic(TOPIC, partitions=1, replicas=3, settings=settings)
        self._world.note(f"topic {TOPIC} is {self._world.topic(TOPIC).id.hex()}, with {settings}")

    async def write(self):
        while True:
            with suppress(DeliveryError, UnavailableError):
                async with self._world.client("client1", 3) as client, client.producer() as producer:
                    while True:
                        await self._write_one(producer)
                        await trio.sleep(self._random.expovariate(5))
            await trio.sleep(0.5)

    async def check(self, client):
        """Call once the replicas are in sync. Each must give the same table as a reader gets."""
        async with client.replay(TOPIC) as reader:
            last = {record.raw_key: (record.offset, record.raw_value) async for record in reader}
        for key, (offset, value) in self._acknowledged.items():
            found_offset, found = last.get(key, (offset, None))
            is_later_write = found_offset >= offset and (key, found) in self._in_doubt
            assert (found_offset, found) == (offset, value) or is_later_write, (
                f"lost: {key} was {value} at offset {offset} of {TOPIC}, and is {last.get(key)}"
            )

    def differs(self):
        world = self._world
        tables = [last_values(world[node], TOPIC) for node in world.state(TOPIC).replicas]
        return any(table != tables[0] for table in tables)

    async def _write_one(self, producer):
        key = self._random.choice(_KEYS)
        value = None if self._random.random() < 0.25 else b"%d" % next(self._numbers)
        is_new_doubt = (key, value) not in self._in_doubt
        self._in_doubt.add((key, value))
        stored = await (await producer.send(TOPIC, value, key=key, timestamp=1)).wait()
        self._acknowledged[key] = stored.offset, value
        if is_new_doubt:
            self._in_doubt.remove((key, value))
