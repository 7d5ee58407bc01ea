"""One seed's run: a cluster, its topics, clients and faults, and then the checks."""

import hashlib
from functools import partial
from random import Random
from unittest.mock import patch

import trio
from msgspec.structs import replace

from logbroker.client.errors import BrokerError
from logbroker.wire.batch import split_batches
from logbroker.wire.errors import ErrorCode
from logbroker.wire.topic_names import INTERNAL_TOPICS
from tests.simulation.copies import Copies
from tests.simulation.faults import Faults, change_state
from tests.simulation.queue_workload import QueueWorkload
from tests.simulation.table_workload import TOPIC as TABLE
from tests.simulation.table_workload import TableWorkload
from tests.simulation.transaction_workload import LATEST, TransactionWorkload
from tests.simulation.workload import EARLY_GROUP, HOSTS, STEADY_GROUP, Workload
from tests.simulation.world import simulate
from tests.support.history import History

FAULTS_S = 10
RECOVERY_S = 30
"""The bound on each step of progress once the faults have ended."""
_SMALL_STATE_LOGS = {"segment.ms": "1000", "delete.retention.ms": "0"}


def run(seed, only_fault=None):
    """Raises if a check fails. Returns the journal, and a digest of all that happened.

    Odd seeds have a queue too, and every third a compacted topic and internal ones that are compacted often.
    Those that end in 4 or 9 have transactions.
    """
    transaction_random = Random(f"transactions {seed}") if seed % 5 == 4 else None
    table_random = Random(f"table {seed}") if seed % 3 == 1 else None
    random, queue_random = Random(f"shape {seed}"), Random(f"queue {seed}") if seed % 2 else None
    with (
        patch("logbroker.coordinators.groups.coordinator.PARTITIONS", 1),
        patch("logbroker.coordinators.queues.home.PARTITIONS", 1),
        patch("logbroker.coordinators.transactions.service.PARTITIONS", 1),
        patch("logbroker.coordinators.queues.runs.PAGE_OFFSETS", 8),
        # Or a client whose broker lost power would sit out the rest of the faults.
        patch("logbroker.client.pool.REQUEST_TIMEOUT_S", random.choice([1, 3])),
        patch("logbroker.partition.log.CHECKPOINT_EVERY_S", random.choice([1, 4, 15])),
        patch("logbroker.partition.log.KEEP_REPLACED_S", 1),
        patch("logbroker.replication.progress.COPYING_PAUSE_S", 1),
        patch.dict("logbroker.metadata.topics._INTERNAL_SETTINGS", _SMALL_STATE_LOGS if table_random else {}),
    ):
        return simulate(
            seed,
            partial(_story, random, queue_random, table_random, transaction_random, only_fault),
            brokers=random.choice([3, 3, 3, 4, 5]),
        )


async def _story(random, queue_random, table_random, transaction_random, only_fault, world):
    history = History()
    topics = await _create_topics(random, world)
    partitions = [each for each in world.partitions() if each[0] in topics]
    workload, copies = Workload(world, history, partitions), Copies(world, history)
    world.note(f"group members speak {' and '.join(workload.protocols)}")
    for machine in world.machines.values():
        machine.max_disk_delay_s = random.choice([0.002, 0.002, 0.02, 0.06])
    if queue := queue_random and QueueWorkload(queue_random, world, workload):
        await queue.start(world.nursery)
    if table := table_random and TableWorkload(table_random, world):
        await table.create()
    transactions = None
    if transaction_random:
        transactions = TransactionWorkload(transaction_random, world, workload.note_acknowledgement, bool(table))
        await transactions.start(world.nursery)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(copies.watch)
        if table:
            nursery.start_soon(table.write)
        workload.start(nursery, FAULTS_S, [name for name, upkeep in topics.items() if upkeep == "trims"])
        await trio.sleep(0.3)
        await Faults(random, world, workload, copies).run(FAULTS_S, only_fault)
        ended_at, served_at = trio.current_time(), workload.served_at
        await _within_bound(world, "every partition is healthy", lambda: _is_settled(world))
        workload.hurry()
        await _within_bound(world, "producers recover", lambda: all(served_at.get(h, 0) > ended_at for h in HOSTS))
        await _within_bound(world, "each partition has one owner in the group", workload.group_has_recovered)
        nursery.cancel_scope.cancel()
    async with world.client(timeout_s=RECOVERY_S) as client:
        await _write_to_each(client, workload)
        await _uncover_damage(world, client, workload, copies)
        logs, offsets = await _read_all(client, workload), await _committed_offsets(client)
        if table:
            await table.check(client)
        if transactions:
            await transactions.check(client, RECOVERY_S)
        if queue:
            await queue.drain(RECOVERY_S)
            jobs = history.stored(logs)  # So far only admins' trims are noted: retention is no excuse for losing a job.
            trimmed = {value for value, place in jobs.items() if history.is_trimmed(*place)}
            await queue.check(client, jobs, history.excused, trimmed)
    await _within_bound(world, "the replicas are identical", lambda: _is_settled(world) and not _differing(world))
    if table:
        await _within_bound(world, "the compacted replicas agree", lambda: _is_settled(world) and not table.differs())
    for partition in partitions:
        if topics[partition[0]] == "retention":
            history.may_trim(partition, max(_log_starts(world, partition)))
    history.check(logs, offsets)
    attempts = queue and [
        (job, each.number, each.got_s) for job, seen in queue.history.attempts.items() for each in seen
    ]
    everything = history.events, attempts, transactions and transactions.history.transactions, world.journal, logs
    return world.journal, hashlib.sha256(repr(everything).encode()).hexdigest()


async def _create_topics(random, world):
    """Returns what removes the old records of each. The first has no retention, which could cover up a loss."""
    topics = {"a": random.choice(["nothing", "trims"]), "b": random.choice(["nothing", "trims", "retention"])}
    async with world.client() as client:
        for name, upkeep in topics.items():
            replicas = min(random.choice([2, 3, 3, 3, 4, 5]), len(world.machines))
            settings = {"segment.ms": random.choice([300, 2000, 60_000])}
            if minimum := random.choice([None, None, 1, 2, replicas]):
                settings["min.insync.replicas"] = minimum
            if upkeep == "retention":
                settings |= random.choice([{"retention.ms": 3000}, {"retention.bytes": 2000}])
            if name == "b" and random.random() < 0.4:
                settings |= {"lb.sync": "interval", "flush.ms": random.choice([50, 1000])}
            await client.create_topic(name, partitions=random.choice([1, 1, 2]), replicas=replicas, settings=settings)
            world.note(f"topic {name} is {world.topic(name).id.hex()}, with {replicas} replicas, {upkeep}, {settings}")
    return topics


async def _within_bound(world, words, condition):
    with trio.move_on_after(RECOVERY_S):
        while not condition():  # noqa: ASYNC110 - it is any expression, with no event behind it.
            await trio.sleep(0.2)
        return
    states = "".join(f"\n{each}: {world.state(*each)}" for each in world.partitions())
    details = _differing(world) if _is_settled(world) else ""
    raise AssertionError(f"no progress: it is not so after {RECOVERY_S} s that {words} {details}{states}")


def _is_settled(world):
    return all(machine.broker for machine in world.machines.values()) and world.is_healthy()


async def _write_to_each(client, workload):
    async with client.producer() as producer:
        for outcome in [await workload.send(producer, ("last", 0), partition) for partition in workload.partitions]:
            assert await outcome(), "no progress: a write failed after the faults had ended"


async def _uncover_damage(world, client, workload, copies):
    """Only a read finds a flipped byte, and only a leader reads."""
    for partition in world.partitions():
        if (machine := copies.damaged(partition)) and machine.id in world.state(*partition).replicas:
            world.note(f"let {machine} lead {partition}, to find its damage")
            with trio.move_on_after(RECOVERY_S):
                while copies.damaged(partition) and not await _read_from(world, client, workload, machine, partition):
                    await change_state(world, machine, partition, partial(_prefer, machine.id))
                    await trio.sleep(0.5)


async def _read_from(world, client, workload, machine, partition):
    """Returns whether that machine led throughout: it may be just about to hand over to the preferred leader."""
    if world.leader_of(*partition) is not machine:
        return False
    epoch = world.state(*partition).leader_epoch
    if partition[0] in INTERNAL_TOPICS:
        await trio.sleep(0.5)  # Its coordinator reads it.
    else:
        async with client.replay(partition[0], partition=partition[1]) as reader:
            while await (workload.next_batch(reader) if partition in workload.partitions else reader.next_batch()):
                pass
    return world.state(*partition).leader_epoch == epoch


def _prefer(node, state):
    return replace(state, successor=node)


async def _read_all(client, workload):
    logs = {partition: {} for partition in workload.partitions}
    with trio.fail_after(RECOVERY_S):
        async with client.consumer(workload.topics, group="last", follow=False) as consumer:
            while batch := await workload.next_batch(consumer):
                logs[batch[0].topic, batch[0].partition] |= {record.offset: record.raw_value for record in batch}
    return logs


async def _committed_offsets(client):
    groups = []
    for name in (STEADY_GROUP, EARLY_GROUP):
        try:
            groups.append(await client.describe_group(name))
        except BrokerError as error:
            if error.code != ErrorCode.GROUP_ID_NOT_FOUND:  # The history knows whether it ever committed.
                raise
    return {(g.name, (each.topic, each.partition)): each.committed for g in groups for each in g.offsets}


def _log_starts(world, partition):
    key = world.topic(partition[0]).id, partition[1]
    hosted = [world[node].broker.replicas.hosted.get(key) for node in world.state(*partition).replicas]
    return [replica.log.start_offset for replica in hosted if replica]


def _differing(world):
    """The partitions whose replicas do not have the same bytes in the same segments, from the latest log start."""
    differing = []
    for partition in world.partitions():
        if partition[0] in (TABLE, LATEST) or world.topic(partition[0]).settings.items() >= _SMALL_STATE_LOGS.items():
            continue  # Each copy is compacted alone.
        start = max(_log_starts(world, partition))
        contents = [_segments_from(world[node], partition, start) for node in world.state(*partition).replicas]
        if any(content != contents[0] for content in contents):
            differing.append((partition, start, [{name: len(data) for name, data in c.items()} for c in contents]))
    return differing


def _segments_from(machine, partition, start):
    """By base offset. The one that holds `start` is cut there, as a replica that was copied later begins there."""
    segments = {int(name.partition(".")[0]): data for name, data in machine.segments(*partition).items()}
    first = max((base for base in segments if base <= start), default=None)
    kept = {base: data for base, data in segments.items() if base > start}
    if first is not None:
        data, position = segments[first], 0
        for header, batch in split_batches(data):
            if header.next_offset > start:
                break
            position += len(batch)
        kept = {start: data[position:]} | kept
    return {base: data for base, data in kept.items() if data}
