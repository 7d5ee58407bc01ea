"""A producer with a second cluster to fall back to."""

from contextlib import asynccontextmanager

import pytest
import trio

import logbroker
from logbroker.client.client import open_client
from logbroker.wire.messages.produce import ProduceRequest
from tests.client.steps import FaultyNetwork, values_of
from tests.simulation.world import simulated
from tests.support.local import eventually
from tests.support.process import BrokerProcess


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("standby") / "data") as broker:
        yield broker


@pytest.fixture
async def standby(second):
    async with logbroker.connect(second.bootstrap) as client:
        yield client


class Site:
    """A producer's link to each cluster."""

    def __init__(self, bootstrap, second):
        self.first, self.second = FaultyNetwork(), FaultyNetwork()
        self._bootstrap, self._standby = bootstrap, second

    @asynccontextmanager
    async def producer(self, timeout_s=60, fall_back_after=0.3, **options):
        def dial(host, port):
            return (self.second if port == self._standby.port else self.first).dial(host, port)

        async with (
            open_client(self._bootstrap, dial, "site", timeout_s, offline_ok=True) as lb,
            lb.producer(standby=self._standby.bootstrap, fall_back_after=fall_back_after, **options) as producer,
        ):
            yield producer


@pytest.fixture
def site(bootstrap, second):
    return Site(bootstrap, second)


async def send_until(producer, topic, where, places):
    """Each value is its index in `places`."""
    with trio.fail_after(60):
        while True:
            places.append(await (await producer.send(topic, len(places))).wait())
            if places[-1].where == where:
                return
            await trio.sleep(0.02)


async def test_records_go_to_the_standby_and_return_and_each_receipt_is_true(lb, standby, site, name):
    places = []
    async with site.producer() as producer:
        await send_until(producer, name, "cluster", places)
        site.first.down = True
        await send_until(producer, name, "standby", places)
        site.first.down = False
        await send_until(producer, name, "cluster", places)
    held = {"cluster": await values_of(lb, name), "standby": await values_of(standby, name)}
    assert [held[place.where][place.offset] for place in places] == list(range(len(places)))
    assert producer.stored == len(places)


async def test_what_a_full_cluster_refuses_goes_to_the_standby_and_a_closed_one_is_obeyed(lb, standby, site, name):
    await lb.create_topic(name, settings={"lb.backlog.max.records": 2})
    await lb.create_topic(closed := f"{name}.closed", settings={"lb.closed": "retired"})
    async with site.producer(fall_back_after=60) as producer:
        places = [await (await producer.send(name, n)).wait() for n in range(4)]
        await producer.send(closed, "x")
        with pytest.raises(logbroker.RefusedError, match="retired"):
            await producer.flush()
    assert [place.where for place in places] == ["cluster", "cluster", "standby", "standby"]
    assert (await values_of(lb, name), await values_of(standby, name)) == ([0, 1], [2, 3])
    assert closed not in [topic.name for topic in await standby.list_topics()]


async def test_with_both_full_the_caller_is_refused(lb, standby, site, name):
    for cluster in (lb, standby):
        await cluster.create_topic(name, settings={"lb.backlog.max.records": 1})
    async with site.producer(fall_back_after=60) as producer:
        for n in range(2):
            await (await producer.send(name, n)).wait()
        await producer.send(name, "one too many")
        with pytest.raises(logbroker.RefusedError) as refused:
            await producer.flush()
    assert (refused.value.why, refused.value.in_doubt) == ("backlog", False)


async def test_a_dead_standby_costs_nothing_once_the_first_cluster_is_back(lb, site, name):
    await lb.create_topic(name)
    site.first.faults[ProduceRequest] = ["lose reply"] * 1000
    site.second.down = True
    async with site.producer() as producer:
        receipt = await producer.send(name, "in doubt for a while")
        await eventually(lambda: site.second.dials and site.first.count(ProduceRequest))
        site.first.faults.clear()
        assert await receipt.wait() == logbroker.Stored(name, 0, 0)
        await producer.send(name, "next")
    assert await values_of(lb, name) == ["in doubt for a while", "next"]


async def test_with_both_away_records_fail_after_the_time_out(site, name):
    site.first.down = site.second.down = True
    with pytest.raises(logbroker.DeliveryError, match=r"1 record was not stored: cannot reach .*gave up after 0.2 s"):
        async with site.producer(timeout_s=0.2, fall_back_after=0.05) as producer:
            await producer.send(name, "nowhere to go")


async def test_the_spool_is_the_last_resort_and_drains_to_the_first_cluster(lb, standby, site, name, tmp_path):
    site.first.down = site.second.down = True
    places = []
    async with site.producer(spool=tmp_path) as producer:
        await send_until(producer, name, "spool", places)
        site.second.down = False
        await send_until(producer, name, "standby", places)
        assert producer.spooled == len(places) - 1
        site.first.down = False
        await producer.drain()
    assert await values_of(lb, name) == list(range(len(places) - 1))
    assert (await values_of(standby, name))[-1] == len(places) - 1


async def test_the_standby_is_another_cluster(lb, bootstrap):
    with pytest.raises(ValueError, match="must be another cluster"):
        lb.producer(standby=bootstrap)


async def test_an_embedded_brokers_producer_reaches_its_standby(standby, second, name, tmp_path):
    async with (
        logbroker.embedded(tmp_path) as lb,
        lb.producer(standby=second.bootstrap, fall_back_after=60) as producer,
    ):
        await lb.create_topic(name, settings={"lb.backlog.max.records": 1})
        for n in range(2):
            await (await producer.send(name, n)).wait()
    assert await values_of(standby, name) == [1]


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@simulated(seeds=1)
async def test_a_failover_within_its_patience_diverts_and_repeats_nothing(world, fault):
    async with world.client() as lb:
        await lb.create_topic("t", partitions=3, replicas=3)
        async with lb.producer(standby="elsewhere:9092", fall_back_after=30) as producer:
            for n in range(60):
                await producer.send("t", n, partition=n % 3)
                await trio.sleep(0.01)
                if n == 30:
                    leader = world.leader_of("t")
                    leader.kill_now() if fault == "kill" else leader.freeze()
        assert [await values_of(lb, "t", partition=p) for p in range(3)] == [list(range(p, 60, 3)) for p in range(3)]
