"""Each job takes one or two grants, and a denial is a typed error that names what is missing."""

import pytest
import trio

from logbroker import Acl, BrokerError, DeliveryError, DeniedError, TransactionAbortedError, connect
from logbroker.client.fallback import drain
from tests.access.steps import PASSWORD, put, read
from tests.support.local import eventually
from tests.support.ports import free_ports


async def test_a_producer_a_group_and_a_monitor_take_one_grant_each(world):
    writer = await world.user("produce", topic="shop.*")
    reader = await world.user("consume", topic="shop.orders", group="billing")
    watcher = await world.user("monitor")
    async with world.client(writer) as lb:
        await put(lb, "shop.orders", 1, 2)
    async with world.client(reader) as lb:
        assert await read(lb.consumer("shop.orders", group="billing", follow=False)) == [1, 2]
        assert [(row.group, row.depth) for row in await lb.lag()] == [("billing", 0)]
    async with world.client(watcher) as lb:
        assert [row.topic for row in await lb.lag()] == ["shop.orders"]
        assert (await lb.describe_topic("shop.orders")).partitions[0].end_offset == 2
        assert (await lb.describe_group("billing")).offsets[0].committed == 2
        assert len((await lb.cluster_status()).brokers) == 1
        with pytest.raises(DeniedError, match=r"shop\.orders.* lacks read"):
            await read(lb.replay("shop.orders"))


async def test_a_transaction_needs_its_id_its_group_and_both_topics(world):
    await put(world.admin, "in", 1)
    user = await world.user("consume", topic="in", group="loop")
    await world.admin.grant(user, "produce", topic="out")

    async def run(topic="out"):
        async with (
            world.client(user) as lb,
            lb.producer(transactional_id="loop-1") as producer,
            lb.consumer("in", group="loop", transactional=True, follow=False) as consumer,
        ):
            async for record in consumer:
                async with producer.transaction(consumer):
                    await producer.send(topic, record.value)

    with pytest.raises(DeniedError, match="lacks describe on transactional-id 'loop-1'"):
        await run()
    await world.admin.grant(user, "produce", transactional_id="loop-*")
    with pytest.raises(TransactionAbortedError, match="lacks write on topic 'in'"):
        await run("in")
    await run()
    assert await read(world.admin.replay("out")) == [1]


async def test_callers_and_workers_take_one_grant_each(world):
    await world.admin.create_queue("quotes", topics=["urgent", "later"])
    putter, caller, worker = [await world.user(right, queue="quotes") for right in ("produce", "call", "consume")]
    async with world.client(worker) as working, trio.open_nursery() as nursery:
        async with world.client(putter) as lb:
            assert (await (await lb.queue("quotes").put(1, topic="later")).position()).state == "waiting"
            with pytest.raises(DeniedError, match=r"quotes\.replies"):
                await lb.queue("quotes").call(2, timeout=20)
        nursery.start_soon(working.queue("quotes").work, lambda job: job.value * 2)
        async with world.client(caller) as lb:
            assert await lb.queue("quotes").call(21, timeout=20) == 42
        assert [info.name for info in await working.list_queues()] == ["quotes"]
        nursery.cancel_scope.cancel()


async def test_each_denial_is_prompt_typed_and_names_the_right(world):
    await put(world.admin, "t", 1)
    await world.admin.create_queue("q")
    await read(world.admin.consumer("t", group="g", follow=False))
    user = await world.user("describe", topic=["t", "q*", "new"], group=["g", "q"])
    async with world.client(user) as lb:
        attempts = {
            "lacks describe on topic hidden": lambda: read(lb.replay("hidden")),
            "topic new, or create if it is new": lambda: put(lb, "new", 1),
            "partition 0: this user lacks read on the topic": lambda: read(lb.replay("t")),
            "lacks read on (the group|group 'g')": lambda: read(lb.consumer("t", group="g")),
            "group g: this user lacks read": lambda: read(lb.consumer("t", group="g", protocol="classic")),
            "lacks describe on group 'other'": lambda: read(lb.consumer("t", group="other")),
            "group g: this user lacks read on the group": lambda: lb.reset_group("g", "earliest"),
            "group g: this user lacks delete on the group": lambda: lb.delete_group("g"),
            "lacks read on group 'q'": lambda: lb.queue("q").work(print),
            "lacks describe on group 'p'": lambda: lb.queue("p").put(1),
            "lacks alter-configs on group 'q'": lambda: lb.configure_queue("q", attempts=2),
            "lacks create on topic 'new'": lambda: lb.create_topic("new"),
            "lacks alter on topic 't'": lambda: lb.grow_topic("t", 2),
            "lacks alter-configs on topic 't'": lambda: lb.close_topic("t", "why"),
            "lacks describe-configs on topic 't'": lambda: lb.describe_topic("t"),
            "topic t: this user lacks delete on the topic": lambda: lb.trim_topic("t", "latest"),
            "lacks delete on topic 't'": lambda: lb.delete_topic("t"),
            "lacks describe on the cluster": lb.cluster_status,
            "lacks describe-configs on the cluster": lb.list_quotas,
            "lacks alter on the cluster": lambda: lb.grant(user, "admin"),
        }
        for words, attempt in attempts.items():
            with trio.fail_after(10), pytest.raises(DeniedError, match=words):  # Half of what a retry would take.
                await attempt()
        for words in "lacks write on every topic", "lacks write on topic 't'":
            with trio.fail_after(10), pytest.raises(DeliveryError, match=words) as caught:
                await put(lb, "t", 2)
            assert isinstance(caught.value.__cause__, DeniedError)
            assert not caught.value.in_doubt
            await world.admin.grant(user, "produce", topic="another")
    assert await read(world.admin.replay("t")) == [1]


async def test_a_spooling_producer_is_told_of_a_denial(world, tmp_path):
    await put(world.admin, "t", 1)
    async with world.client(await world.user("consume", topic="t")) as lb:
        with trio.fail_after(10), pytest.raises(DeliveryError, match="lacks write"):
            async with lb.producer(spool=tmp_path / "spool") as producer:
                await producer.send("t", 2)


async def test_spooled_records_keep_their_place_until_the_grant_comes(world, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(drain, "DENIED_REST_S", 0.01)
    await put(world.admin, "t", 0)
    user, (down,) = await world.user(), free_ports(1)
    async with (
        connect(f"127.0.0.1:{down}", user=user, password=PASSWORD, offline_ok=True) as lb,
        lb.producer(spool=tmp_path / "spool", fall_back_after=0.05) as producer,
    ):
        await producer.send("t", 1)
    async with world.client(user) as lb, lb.producer(spool=tmp_path / "spool") as producer:
        for lacked, right, topic in [
            ("describe on topic t", "describe", "t"),
            ("write on every topic", "write", "another"),
            ("write on topic 't'", "write", "t"),
        ]:
            await eventually(lambda lacked=lacked: any(f"lacks {lacked}" in each for each in warnings_of(caplog)))
            assert (producer.spooled, producer.set_aside) == (1, 0)
            if (right, topic) == ("write", "t"):
                await (await producer.send("t", 2)).wait()
            await world.admin.grant(user, right, topic=topic)
        await producer.drain(20)
    assert await read(world.admin.replay("t")) == [0, 1, 2]


def warnings_of(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "logbroker.client"]


async def test_revoking_undoes_granting_and_tells_what_still_applies(world, caplog):
    admin = world.admin
    granted = await admin.grant("ann", "consume", topic="a.*", group="g", host="::1")
    assert granted == [
        Acl("ann", "allow", "read", "topic", "a.", True, "::1"),
        Acl("ann", "allow", "read", "group", "g", False, "::1"),
    ]
    everyone = await admin.grant("*", "admin", topic="*")
    others = await admin.grant("bob", "write", topic="b", deny=True)
    assert await admin.list_acls("ann") == everyone + granted
    with pytest.raises(BrokerError, match="ann has no such ACLs"):
        await admin.revoke("ann", "consume", topic="a.*")
    assert await admin.revoke("ann", "consume", topic="a.*", group="g", host="::1") == granted
    assert "still applies: allow 'User:*' to all topic '*'" in caplog.text
    assert await admin.revoke_all("bob") == others
    assert await admin.list_acls() == everyone


async def test_a_grant_that_would_give_less_than_it_says_is_refused(world):
    for words, rights, names in [
        ("name a right", (), {"topic": "t"}),
        ("not a right", ("eat",), {"topic": "t"}),
        ("to produce takes a topic or a queue", ("produce",), {}),
        ("no meaning for the group g", ("produce",), {"topic": "t", "group": "g"}),
        ("cannot be the name of a topic", ("admin",), {"topic": ""}),
        ("no names", ("admin",), {"topic": []}),
        ("one by one", ("consume",), {"queue": "q*"}),
        ("queue 'q' does not exist", ("consume",), {"queue": "q"}),
        ("a host is an IP address", ("consume",), {"topic": "t", "host": "example.org"}),
    ]:
        with pytest.raises((ValueError, BrokerError), match=words):
            await world.admin.grant("ann", *rights, **names)
    assert await world.admin.list_acls() == []
