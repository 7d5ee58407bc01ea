"""Steps that the backlog stories share, in the simulated cluster. Their topic is "t"."""

import trio

from logbroker.wire.errors import ErrorCode
from logbroker.wire.refusal import read_refusal
from tests.support.local import batch_of, produce_request

RECORDS, BYTES, POLICY, GROUPS = (f"lb.backlog.{name}" for name in ("max.records", "max.bytes", "policy", "groups"))
FINAL, TRY_AGAIN = ErrorCode.POLICY_VIOLATION, ErrorCode.NOT_ENOUGH_REPLICAS


async def create(world, settings, partitions=1, topic="t"):
    async with world.client() as lb:
        await lb.create_topic(topic, partitions=partitions, settings=settings)
    await world.until(world.is_healthy)
    await trio.sleep(0.2)  # For the other brokers to hear of it.


def records(count, value=b"v", timestamp=1, **producer):
    return batch_of(*[value] * count, timestamp=timestamp, **producer)


async def write(world, count, partition=0, topic="t", **how):
    """One batch, on a connection of its own."""
    async with world.wire(await world.until(lambda: world.leader_of(topic, partition))) as wire:
        return await wire.produce(topic, records(count, **how), partition)


async def send(wire, count, topic="t", **how):
    return await wire.send(produce_request(topic, records(count, **how)))


def refusal_in(answer, code=FINAL):
    assert answer.error_code == code, answer
    return read_refusal(answer.error_code, answer.error_message)


async def commit(world, offset, group="writers", partition=None):
    async with world.client() as lb:
        await lb.reset_group(group, offset, topic="t", partition=partition)


async def describe(world, topic="t"):
    async with world.client() as lb:
        return await lb.describe_topic(topic)


async def spans(world, topic="t"):
    return [(each.start_offset, each.end_offset) for each in (await describe(world, topic)).partitions]


async def until_held(world, count, topic="t"):
    """Waits until the topic holds just that many records."""
    with trio.fail_after(60):
        while sum(end - start for start, end in await spans(world, topic)) != count:  # noqa: ASYNC110 - no event.
            await trio.sleep(0.2)
