"""Handlers, calls and dead letters, against a real broker."""

import asyncio
import os
import threading
from unittest.mock import patch

import pytest
import trio

import logbroker
from logbroker.client.queues import crew, dead
from logbroker.coordinators.queues import jobs as rules
from tests.client.queue_steps import counts, letters, put_all, worked, working
from tests.client.steps import replayed
from tests.support.local import eventually


@pytest.fixture(autouse=True)
def quick_stops(monkeypatch):
    monkeypatch.setattr(crew, "PARK_S", 0.05)


async def reject_all(queue):
    async def reject(job):
        raise logbroker.Reject("no")

    await queue.work(reject, until_empty=True)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


async def test_failures_are_retried_logged_and_end_as_dead_letters(lb, name, caplog):
    await lb.create_queue(name, attempts=2, retry_after=0)
    queue, attempts = lb.queue(name), []
    errors = {
        "plain": KeyError("to"),
        "rejected": ExceptionGroup("from a nursery", [logbroker.Reject("no such user")]),
        "huge": ValueError("\udc80" + "é" * 5_000_000),
        "unprintable": Unprintable(),
        "base": asyncio.CancelledError(),
    }
    await put_all(queue, [*errors, "flaky"])
    await queue.put(b"{oops", headers={"content-type": "application/json"})

    async def handle(job):
        attempts.append((job.offset, job.attempt))
        if job.value != "flaky" or job.attempt == 1:
            raise errors.get(job.value, OSError())

    await queue.work(handle, workers=4, until_empty=True)
    assert sorted(attempts) == [(offset, n) for offset in range(7) for n in (1, 2) if (offset, n) != (1, 2)]
    found = {letter.origin.offset: letter for letter in await letters(queue)}
    assert (found[0].value, found[0].origin, found[0].attempts) == ("plain", (name, 0, 0), 2)
    assert {offset: letter.error[:23] for offset, letter in found.items()} == {
        0: "KeyError: 'to'",
        1: "Reject: no such user",
        2: "ValueError: \\udc80ééééé",
        3: "Unprintable: (its text ",
        4: "CancelledError",
        6: "DecodeError: topic clie",
    }
    assert f"job {name}:0:0 failed on attempt 1 of 2, and it will be tried again: \"KeyError: 'to'\" at" in caplog.text
    assert "lost the lock" not in caplog.text
    assert await counts(lb, name) == (0, 0, 0, 6)


async def test_plain_functions_get_a_thread_each_and_may_return_an_awaitable(lb, name):
    queue, barrier, finished = lb.queue(name), threading.Barrier(50, timeout=30), []

    async def finish(job):
        finished.append(job.attempt)

    def handle(job):
        barrier.wait()
        return finish(job)

    await queue.fan_out(None, map(str, range(50)))
    await queue.work(handle, workers=50, until_empty=True)
    assert finished == [1] * 50


async def test_a_thread_that_outlasts_the_grace_is_left_and_its_job_released(lb, name):
    await lb.create_queue(name, retry_after=0)
    queue, started, may_end = lb.queue(name), [], threading.Event()
    await queue.put("slow")
    async with working(queue, lambda job: started.append(job) or may_end.wait(30), grace=0):
        await eventually(lambda: started)
    assert [job.attempt for job in await worked(queue)] == [2]
    may_end.set()


async def test_a_handler_that_exits_ends_the_work_once_the_others_are_done(lb, name):
    await lb.create_queue(name, retry_after=0)
    queue, exited = lb.queue(name), trio.Event()
    await put_all(queue, ["exit", "other"])

    async def handle(job):
        if job.value == "exit":
            exited.set()
            raise SystemExit(3)
        await exited.wait()
        await trio.sleep(0.01)

    with pytest.raises(SystemExit):
        await queue.work(handle, workers=2)
    assert [job.value for job in await worked(queue)] == ["exit"]


async def test_bad_arguments_to_work_are_refused(lb, name):
    def generator(job):
        yield

    for handler, options, error in [
        (generator, {}, TypeError),
        ("send", {}, TypeError),
        (print, {"workers": 0}, ValueError),
        (print, {"workers": (4, 2)}, ValueError),
        (print, {"workers": "1..4"}, TypeError),
        (print, {"grace": -1}, ValueError),
    ]:
        with pytest.raises(error):
            await lb.queue(name).work(handler, **options)


async def test_each_call_gets_its_own_result_or_error(lb, bootstrap, name):
    results, runs = {}, []

    async def handle(job):
        runs.append(job.value)
        odd = {
            "opaque": object(),
            "huge": b"".join(b"%d" % hash((n, 1)) for n in range(200_000 * (job.value == "huge"))),
        }
        return odd[job.value] if job.value in odd else job.value and 100 // (job.value - 50)

    async def call(client, value):
        results[value] = await client.queue(name).call(value, timeout=30)

    async with logbroker.connect(bootstrap) as other, working(lb.queue(name), handle, workers=8):
        async with trio.open_nursery() as nursery:
            for value in (None, *range(1, 20)):
                nursery.start_soon(call, lb if value and value % 2 else other, value)
        assert results == {None: None, **{n: 100 // (n - 50) for n in range(1, 20)}}
        for value, kind, words in [
            (50, "ZeroDivisionError", "by zero"),
            ("opaque", "TypeError", "cannot be stored as CBOR"),
            ("huge", "ValueError", "too large"),
        ]:
            with pytest.raises(logbroker.JobError, match=words) as raised:
                await call(other, value)
            assert raised.value.type == kind
    assert await worked(lb.queue(name)) == []
    assert len(runs) == 23
    assert [letter.attempts for letter in await letters(lb.queue(name))] == [1, 1, 1]
    assert (await lb.describe_topic(f"{name}.replies")).settings["retention.ms"] == "600000"


async def test_only_the_queue_that_was_called_replies_and_a_late_job_still_runs(lb, name):
    await lb.create_queue(audit := f"{name}.audit", topics=[name])
    queue = lb.queue(name)
    async with working(queue, lambda job: "warm"):
        assert await queue.call(0, timeout=30) == "warm"
    with pytest.raises(logbroker.CallTimeoutError, match="may still run"):
        await queue.call(1, timeout=0.05)
    await queue.put("marker")
    async with lb.producer() as producer:
        await producer.send(name, 2, headers={"lb-call": f"{name}.elsewhere:0:id"})
    values = [job.value for job in await worked(lb.queue(audit))]
    assert values == [0, 1, "marker", 2]
    assert len(await replayed(lb, f"{name}.replies")) == 1
    assert [job.value for job in await worked(queue)] == values[1:]
    assert len(await replayed(lb, f"{name}.replies")) == 2
    assert [
        topic.name for topic in await lb.list_topics() if topic.name.startswith(name) and "replies" in topic.name
    ] == [f"{name}.replies"]


async def test_a_redrive_goes_to_its_own_queue_alone_in_steps(lb, name, monkeypatch):
    monkeypatch.setattr(dead, "_PAGE_OFFSETS", 2)
    mine, theirs = lb.queue(name), lb.queue(f"{name}.theirs")
    for each in (mine, theirs):
        await lb.create_queue(each.name, topics=[name], dead_letter=f"{name}.dead")
    await put_all(mine, range(5), key="k", headers={"h": "v"})
    originals = await replayed(lb, name)
    await reject_all(theirs)
    await reject_all(mine)
    async with lb.producer() as producer:  # As after a crash between the letter and the settling.
        twice = (await letters(mine))[-1]
        await producer.send(f"{name}.dead", twice.raw_value, key="k", headers=twice.headers)
        await producer.send(f"{name}.dead", "a stranger's record")
    await lb.trim_topic(name, 2)
    assert (await mine.redrive(limit=0), await mine.redrive(limit=3)) == (0, 3)
    assert [letter.value for letter in await letters(mine)] == [3, 4, 4]
    assert (await mine.redrive(limit=2), await mine.redrive()) == (2, 0)
    assert (await counts(lb, name), await counts(lb, theirs.name)) == ((5, 0, 0, 0), (0, 0, 0, 5))
    jobs = sorted(await worked(mine), key=lambda job: job.offset)
    assert [(j.offset, j.timestamp, j.key, j.value, list(j.headers), j.attempt) for j in jobs] == [
        (r.offset, r.timestamp, r.key, r.value, list(r.headers), 1) for r in originals
    ]
    assert len(await letters(mine, all=True)) == 6


@pytest.mark.parametrize("fate", ["deleted", "made again", "dropped"])
async def test_a_job_whose_topic_has_left_is_redriven_to_the_highest_lane(lb, name, fate):
    await lb.create_queue(name, topics=[name, bulk := f"{name}.bulk"])
    queue = lb.queue(name)
    await queue.put("orphan", key="a", topic=bulk)
    (original,) = await replayed(lb, bulk)
    await reject_all(queue)
    await (lb.configure_queue(name, topics=[name]) if fate == "dropped" else lb.delete_topic(bulk))
    if fate == "made again":
        await lb.create_topic(bulk)
    await lb.configure_queue(name, match="b")
    with pytest.raises(ValueError, match="would skip a job"):
        await queue.redrive()
    await lb.configure_queue(name, reset=["match"])
    assert await queue.redrive() == 1
    (job,) = await worked(queue)
    assert (job.topic, job.value, job.timestamp, job.headers) == (name, "orphan", original.timestamp, original.headers)


@pytest.mark.parametrize("lanes", [1, 2])
async def test_a_redrive_that_a_full_queue_stops_counts_right_and_sends_no_job_twice(tmp_path, monkeypatch, lanes):
    monkeypatch.setattr(dead, "_PAGE_OFFSETS", 4)
    async with logbroker.embedded(tmp_path) as lb, logbroker.connect(lb.bootstrap, timeout=1) as hasty:
        topics, queue = ["live", "bulk"][-lanes:], lb.queue("q")
        await lb.create_queue("q", topics=topics)
        for topic in topics * 2:
            await put_all(queue, [os.urandom(1000) for _ in range(4 // lanes)], topic=topic)
            await reject_all(queue)
        await lb.trim_topic("bulk", "latest")  # The queue must now keep those records itself, which fills it.
        with patch.object(rules, "MAX_STATE_BYTES", 1500):
            with pytest.raises(logbroker.UnavailableError, match="queue is full") as stop:
                await hasty.queue("q").redrive()
            jobs = await worked(queue)
        assert f"with {len(jobs)} jobs sent back" in stop.value.__notes__[0]
        await queue.redrive()
        jobs += await worked(queue)
        assert len({job.value for job in jobs}) == len(jobs) == 8


@pytest.mark.parametrize("is_trimmed", [False, True])
async def test_a_huge_dead_letter_is_redriven_and_holds_up_no_others(lb, name, is_trimmed):
    await lb.create_topic(name, settings={"max.message.bytes": 2**24})
    await put_all(queue := lb.queue(name), values := [b"before", os.urandom(13 * 2**20), b"after"])
    await reject_all(queue)
    if is_trimmed:
        await lb.trim_topic(name, "latest")
    assert await queue.redrive() == 3
    offsets = {values.index(job.value): job.offset for job in await worked(queue)}
    assert offsets == {0: 0, 1: 3 if is_trimmed else 1, 2: 2}


async def test_a_queue_whose_dead_letter_topic_is_gone_has_no_dead_letters(lb, name):
    await lb.create_queue(name)
    await lb.delete_topic(f"{name}.dead")
    assert (await letters(lb.queue(name)), await lb.queue(name).redrive()) == ([], 0)
    assert await counts(lb, name) == (0, 0, 0, 0)
