"""`make golden`: writes a data folder with every kind of stored state, its backup, and a spool.

They go into an archive named for this version, since git would keep neither empty folders nor modes.
"""

import tarfile
import tempfile
from contextlib import AsyncExitStack, suppress
from functools import partial
from importlib import metadata
from pathlib import Path

import trio

import logbroker
from logbroker.backup.taking import take_backup
from logbroker.client.client import cluster_of
from logbroker.client.times import now_ms
from logbroker.partition.aborts import ABORTS_PER_SHELF
from logbroker.verify.folder import Verification
from logbroker.wire.compression import Codec
from logbroker.wire.messages.configs import IncrementalAlterConfigsRequest as Alter
from logbroker.wire.messages.groups import FindCoordinatorRequest
from logbroker.wire.messages.produce import InitProducerIdRequest
from logbroker.wire.messages.share_groups import ShareGroupHeartbeatRequest
from logbroker.wire.messages.transactions import TxnOffsetCommitRequest
from tests.golden.contents import AWAY, PASSWORD, as_admin, idempotent_batch
from tests.support.local import batch_of, eventually, local_broker
from tests.support.logins import add_user, logged_in

BROKER_RESOURCE, TRANSACTION_KEY = 4, 1


async def write_repaired(data):
    async with local_broker(data, auth=True) as broker, logged_in(broker) as wire:
        topic_id = (await wire.create("repaired")).topic_id
        for value in (b"before", b"damaged", b"after"):
            assert not (await wire.produce("repaired", batch_of(value))).error_code
    (segment,) = data.glob(f"partitions/{topic_id.hex()}-0/*.log")
    segment.write_bytes(segment.read_bytes().replace(b"damaged", b"DAMAGED"))
    assert list(Verification(data, True, now_ms).run())


async def write_settings(wire, broker):
    for node, config in (
        ("", ("num.partitions", 0, "3")),
        (str(broker.cluster.node_id), ("max.connections", 0, "900")),
    ):
        (answer,) = (await wire.call(Alter([Alter.Resource(BROKER_RESOURCE, node, [Alter.Config(*config)])]))).responses
        assert not answer.error_code


async def write_records(lb, wire, broker):
    await lb.create_topic("codecs", settings={"segment.ms": 1})
    for codec in Codec:
        assert not (await wire.produce("codecs", batch_of(b"first", codec.name.encode(), codec=codec))).error_code
        await trio.sleep(0.01)
    await lb.trim_topic("codecs", 1)
    await lb.close_topic("codecs", "sold out")
    await lb.create_topic("idempotent", partitions=2, settings={"retention.ms": 86_400_000, "lb.sync": "interval"})
    assert not (await wire.produce("idempotent", idempotent_batch())).error_code
    compacting = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": "0"}
    await lb.create_topic("compacted", settings=compacting)
    for key, value in [(b"a", b"old"), (b"b", b"old"), (b"a", b"new"), (b"b", None), (b"c", b"last")]:
        assert not (await wire.produce("compacted", batch_of(value, key=key))).error_code
        await trio.sleep(0.01)
    log = broker.replicas.leader(broker.cluster.topics["compacted"], 0).log
    await eventually(lambda: log.cleaning.clean_offset >= 4)
    await lb.create_topic("deleted")
    await lb.delete_topic("deleted")


async def write_groups(lb):
    for protocol, count in (("classic", 3), ("consumer", 5)):
        async with lb.consumer("codecs", group=protocol, protocol=protocol) as consumer:
            for _ in range(count):
                await anext(consumer)
            await consumer.commit()


async def write_queue(lb):
    await lb.create_queue("jobs", attempts=3, retry_after="30m", max_retry_after="1h")
    queue, seen = lb.queue("jobs"), []

    async def handle(job):
        seen.append(job.value)
        if job.value != "done":
            raise logbroker.Reject("hopeless") if job.value == "dead" else ValueError("later")

    await queue.put("delayed", delay="1d")
    for value in ("done", "retried", "dead"):
        await queue.put(value)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(queue.work, handle)
        while len(seen) < 3 or not [letter async for letter in queue.dead()]:  # noqa: ASYNC110 - only asking shows it.
            await trio.sleep(0.1)
        nursery.cancel_scope.cancel()
    await queue.put("waiting")


async def write_unsettled(lb, nursery):
    """Jobs that only their ledgers have whole: one redriven after a trim, one combined, and one that a worker holds."""
    await lb.create_queue("carried")
    await (queue := lb.queue("carried")).put("redriven")

    async def reject(job):
        raise logbroker.Reject("not yet")

    await queue.work(reject, until_empty=True)
    while not [letter async for letter in queue.dead()]:  # noqa: ASYNC110 - only asking shows it.
        await trio.sleep(0.1)
    await lb.trim_topic("carried", 1)
    assert await queue.redrive() == 1

    taken = trio.Event()

    async def hold(job):
        taken.set()
        await trio.sleep_forever()

    await lb.create_queue("held", visibility="1h", combine="1d")
    for value, key in (("old", "k"), ("new", "k"), ("running", None)):
        await lb.queue("held").put(value, key=key)
    nursery.start_soon(partial(lb.queue("held").work, hold, grace=0))
    await taken.wait()


async def write_aborts(lb):
    await lb.create_topic("aborts")
    async with lb.producer(transactional_id="doubter") as producer:
        for _ in range(ABORTS_PER_SHELF + 1):
            with suppress(ZeroDivisionError):
                async with producer.transaction():
                    await (await producer.send("aborts", b"")).wait()
                    raise ZeroDivisionError
        async with producer.transaction():
            await producer.send("aborts", "committed")


async def write_pending_offset(wire):
    await wire.call(FindCoordinatorRequest(key_type=TRANSACTION_KEY, coordinator_keys=["copier"]))
    holder = await wire.call(InitProducerIdRequest("copier", 900_000))
    offsets = [TxnOffsetCommitRequest.Topic("codecs", partitions=[TxnOffsetCommitRequest.Partition(0, 7)])]
    request = TxnOffsetCommitRequest("copier", "pending", holder.producer_id, holder.producer_epoch, topics=offsets)
    assert not (await wire.call(request, 5)).topics[0].partitions[0].error_code


async def write_transactions(lb, stack):
    await lb.create_topic("transactions")
    producer = await stack.enter_async_context(lb.producer(transactional_id="teller", transaction_timeout="15m"))
    async with producer.transaction():
        await producer.send("transactions", "committed")
    with suppress(ZeroDivisionError):
        async with producer.transaction():
            await (await producer.send("transactions", "aborted")).wait()
            raise ZeroDivisionError
    for group, protocol in (("live", "consumer"), ("live-classic", "classic")):
        await anext(await stack.enter_async_context(lb.consumer("codecs", group=group, protocol=protocol)))
    await stack.enter_async_context(producer.transaction())
    await (await producer.send("transactions", "open")).wait()


async def write(folder):
    """The broker stops under its clients, so that members and transactions are left."""
    await write_repaired(folder / "data")
    with trio.CancelScope() as scope:
        async with trio.open_nursery() as nursery, AsyncExitStack() as stack:
            stop, stopped = trio.Event(), trio.Event()

            async def serve(task_status):
                async with local_broker(folder / "data", auth=True) as running:
                    task_status.started(running)
                    await stop.wait()
                stopped.set()

            lb = await stack.enter_async_context(as_admin(broker := await nursery.start(serve)))
            async with logged_in(broker) as wire:
                await write_records(lb, wire, broker)
                await add_user(wire, "reader", PASSWORD)
            await lb.grant("reader", "consume", topic="code*", group="classic")
            await lb.set_quota(user="reader", consumer_byte_rate=1e6)
            await write_groups(lb)
            await write_queue(lb)
            await write_aborts(lb)
            await write_unsettled(lb, nursery)
            await write_transactions(lb, stack)
            async with logged_in(broker) as wire:
                assert not (await wire.call(ShareGroupHeartbeatRequest("held", "sharer", 0, None, ["held"]))).error_code
                await write_pending_offset(wire)
                await write_settings(wire, broker)
            await take_backup(cluster_of(lb), folder / "backup")
            stop.set()
            await stopped.wait()
            scope.cancel()
    async with (
        logbroker.connect(str(broker.listening), offline_ok=True) as lb,
        lb.producer(spool=folder / "spool", fall_back_after=0.1) as producer,
    ):
        for value in AWAY:
            await producer.send("spooled", value, key="turbine-7")
    (folder / "written-ms").write_text(str(now_ms()))


def _anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


with tempfile.TemporaryDirectory() as scratch:
    trio.run(write, Path(scratch))
    with tarfile.open(Path(__file__).with_name(f"{metadata.version('logbroker')}.tar.gz"), "w:gz") as archive:
        archive.add(scratch, ".", filter=_anonymous)
