"""Making queues and putting jobs on them, against a real broker."""

import itertools
from datetime import timedelta

import pytest
import trio

import logbroker
from logbroker.wire.messages.produce import ProduceRequest
from tests.client.queue_steps import counts, put_all, worked
from tests.client.steps import FaultyNetwork, replayed, values_of


async def test_a_queue_is_created_configured_listed_and_deleted(lb, name):
    lanes = [f"{name}.live", f"{name}.bulk"]
    await lb.create_queue(name, topics=lanes, attempts=2, retry_after="250ms", visibility=timedelta(minutes=1), rate=9)
    with pytest.raises(logbroker.BrokerError, match="already exists"):
        await lb.create_queue(name)
    await lb.create_queue(name, attempts=7, exist_ok=True)
    await lb.configure_queue(name, match="a.#", combine=1.5, reset=["rate"])
    (info,) = [each for each in await lb.list_queues() if each.name == name]
    assert (info.topics, info.attempts, info.retry_after_s, info.visibility_s) == (lanes, 2, 0.25, 60)
    assert (info.match, info.combine_s, info.rate, info.dead_letter) == ("a.#", 1.5, None, f"{name}.dead")
    await lb.delete_queue(name)
    for call in (lb.describe_queue, lb.configure_queue, lb.delete_queue):
        with pytest.raises(logbroker.BrokerError, match="does not exist"):
            await call(name)


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"attempts": "3"}, TypeError, "`attempts` is an int"),
        ({"attempts": 0}, logbroker.BrokerError, "from 1 to"),
        ({"visibility": "soon"}, ValueError, "not a duration"),
        ({"retry_after": float("nan")}, ValueError, "`retry_after` cannot be nan"),
        ({"combine": -1}, ValueError, "`combine` cannot be -1"),
        ({"match": "\udc80"}, ValueError, "pattern"),
        ({"topics": []}, ValueError, "at least one topic"),
        ({"reset": ["colour"]}, ValueError, "no setting 'colour'"),
        ({"rate": 1, "reset": ["rate"]}, ValueError, "both set and reset"),
    ],
)
async def test_a_bad_setting_is_refused(lb, settings, error, words):
    await lb.create_queue("settled-in-its-ways", exist_ok=True)
    with pytest.raises(error, match=words):
        await lb.configure_queue("settled-in-its-ways", **settings)


async def test_a_put_creates_its_queue_and_its_ticket_tells_its_place(lb, name):
    queue = lb.queue(name, encoding="json")
    *_, last = await put_all(queue, [{"n": 0}, {"n": 1}, {"n": 2}], key="k", headers={"h": "v"})
    assert last.id == f"{name}:0:2"
    assert await queue.ticket(last.id).position() == logbroker.Place("waiting", 2, None)
    job = (await worked(queue))[0]
    assert (job.raw_value, job.value, job.key, dict(job.headers)["h"]) == (b'{"n":0}', {"n": 0}, "k", b"v")
    assert (job.attempt, job.max_attempts, job.count, job.target) == (1, 5, 1, None)
    assert (await last.position()).state == "settled"
    later = await (await queue.put("later", delay="1h")).position()
    assert (later.state, round(later.wait_s / 600)) == ("delayed", 6)
    with pytest.raises(ValueError, match="not a ticket's id"):
        queue.ticket("emails:42")


async def test_puts_share_requests_and_connections_but_not_failures(bootstrap, name):
    network, failures = FaultyNetwork(), []

    async def put(value):
        try:
            await queue.put(value)
        except logbroker.DeliveryError:
            failures.append(value)

    async with network.connect(bootstrap) as lb:
        await lb.create_topic(name, settings={"max.message.bytes": 10_000})
        queue, huge = lb.queue(name), b"".join(b"%d" % hash((n, 1)) for n in range(5000))
        async with trio.open_nursery() as nursery:
            for value in range(300):
                nursery.start_soon(put, value)
        assert network.count(ProduceRequest) < 10
        assert len(network.dials) < 10
        async with trio.open_nursery() as nursery:
            for value in (300, huge, 301):
                nursery.start_soon(put, value)
        await queue.put(302)
        assert failures == [huge]
        assert sorted(await values_of(lb, name)) == list(range(303))


async def test_a_put_that_the_queue_would_not_get_is_refused(lb, name):
    await lb.create_queue(name, topics=[name, f"{name}.bulk"], match="farm.*")
    queue = lb.queue(name)
    for options, words in [
        ({}, "skip a job with no key"),
        ({"key": "town.1"}, r"only keys that match 'farm\.\*'"),
        ({"key": "farm.1", "topic": "other"}, "'other' is no lane"),
        ({"key": "farm.1", "headers": {"lb-count": "9"}}, "the queue's own"),
    ]:
        with pytest.raises(ValueError, match=words):
            await queue.put("refused", **options)
    await queue.put("low", key="farm.1", topic=f"{name}.bulk")
    await lb.configure_queue(name, reset=["match"])
    await queue.put("high")
    assert [job.value for job in await worked(queue)] == ["high", "low"]


async def test_a_put_after_the_block_is_refused(bootstrap, name):
    async with logbroker.connect(bootstrap) as lb:
        await lb.queue(name).put(1)
    with pytest.raises(trio.ClosedResourceError):
        await lb.queue(name).put(2)


async def test_a_heavy_fan_out_goes_to_the_lowest_lane(lb, name):
    await lb.create_queue(name, topics=[name, bulk := f"{name}.bulk"], heavy_fan_out=600)
    queue = lb.queue(name)
    assert await queue.fan_out({"post": 1}, map(str, range(601)), key="star") == 601
    assert await queue.fan_out({"post": 2}, map(str, range(600))) == 600
    assert await queue.fan_out({"post": 3}, []) == 0
    jobs = sorted(await worked(queue, workers=200), key=lambda job: (job.topic, job.offset))
    assert [(job.topic, job.value["post"], job.key, job.target) for job in jobs] == [
        *((name, 2, str(n), str(n)) for n in range(600)),
        *((bulk, 1, "star", str(n)) for n in range(601)),
    ]


async def test_a_fan_out_is_refused_where_jobs_would_be_combined(lb, name):
    await lb.create_queue(name, combine="1s")
    with pytest.raises(ValueError, match="combines the jobs of one key"):
        await lb.queue(name).fan_out("news", ["a"])
    with pytest.raises(TypeError, match="not a single one"):
        await lb.queue(name).fan_out("news", "alice")
    assert await counts(lb, name) == (0, 0, 0, 0)


async def test_a_fan_out_that_fails_says_how_many_were_stored(lb, name):
    await lb.create_topic(name, settings={"max.message.bytes": 10_000})
    queue, huge = lb.queue(name), b"".join(b"%d" % hash((n, 1)) for n in range(2000))
    with pytest.raises(TypeError, match=r"not int\nthe fan-out stopped with 2 of its jobs stored"):
        await queue.fan_out("news", ["a", "b", 3])
    with pytest.raises(logbroker.DeliveryError) as raised:  # It would never end if it read all the keys first.
        await queue.fan_out("x" * 1000, itertools.chain(["a", huge], itertools.repeat("b")))
    assert f"stopped with {len(await replayed(lb, name)) - 2:,} of its jobs stored" in str(raised.value)


async def test_a_setting_out_of_range_is_named_as_the_caller_named_it(lb, name):
    with pytest.raises(logbroker.BrokerError, match=r"^visibility, in milliseconds, must be a whole number from 100 "):
        await lb.create_queue(name, visibility="1ms")
    await lb.create_queue(name)
    with pytest.raises(logbroker.BrokerError, match=r"^attempts must be"):
        await lb.configure_queue(name, attempts=0)


async def test_a_queue_cannot_take_a_consumer_groups_name(lb, name):
    await lb.create_topic(name)
    await lb.reset_group(name, "earliest", topic=name)
    with pytest.raises(logbroker.BrokerError, match="is a consumer group; a queue needs another name"):
        await lb.queue(name).put("job")
    await lb.delete_group(name)
    assert (await lb.queue(name).put("job")).id == f"{name}:0:0"
