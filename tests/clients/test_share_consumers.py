"""Stock share consumers as a queue's workers. tests/interop runs these stories with the Java client."""

import pytest

from logbroker import blocking
from logbroker.wire import jobs
from logbroker.wire import queue_calls as calls
from tests.clients.crew import CONFLUENT, Crew
from tests.support.waiting import wait_until


@pytest.fixture
def program():
    return CONFLUENT


@pytest.fixture
def crew(bootstrap, tmp_path, program):
    with Crew(bootstrap, tmp_path, program) as crew:
        yield crew


def dead_letters(crew):
    with blocking.connect(crew.bootstrap) as lb, lb.replay(f"{crew.queue}.dead") as letters:
        return {letter.raw_value: dict(letter.headers) for letter in letters}


def test_jobs_are_accepted_retried_after_a_wait_and_dead_lettered(crew):
    crew.create({calls.ATTEMPTS: 2, calls.RETRY_AFTER_MS: 500})
    crew.put("release:", "reject:", "fail:", "accept:")
    crew.hire("a")
    crew.await_settled()
    crew.dismiss_all()
    assert [(each.value, each.attempt) for each in crew.entries("accepted")] == [("accept:", 1), ("release:", 2)]
    first, second = (each.time_ms for each in crew.entries("took") if each.value == "release:")
    assert second - first >= 500
    attempts = {value: int(headers[jobs.DEAD_ATTEMPTS]) for value, headers in dead_letters(crew).items()}
    assert attempts == {b"reject:": 1, b"fail:": 2}


def test_competing_consumers_share_compressed_batches_and_accept_each_job_once(crew):
    crew.create()
    for name in "abc":
        crew.hire(name)
    crew.await_workers(3)
    values = []
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        values += (batch := [f"slow:{codec}-{number}" for number in range(40)])
        crew.put(*batch, settings={"compression.type": codec, "linger.ms": 1000})
    accepted = crew.await_entries("accepted", len(values))
    crew.dismiss_all()
    assert (
        sorted(each.value for each in crew.entries("took")) == sorted(each.value for each in accepted) == sorted(values)
    )
    assert {each.worker for each in accepted} == set("abc")


def test_a_killed_consumer_frees_its_jobs_without_waiting_for_their_locks(crew):
    crew.create({calls.VISIBILITY_MS: 3_600_000})
    crew.put("hang:")
    victim = crew.hire("victim")
    crew.await_entries("took", 1)
    crew.hire("heir")
    crew.await_workers(2)
    assert len(crew.entries("took")) == 1
    victim.kill()
    assert [(each.worker, each.attempt) for each in crew.await_entries("accepted", 1)] == [("heir", 2)]


def test_lanes_and_a_pattern_hold_for_a_stock_consumer(crew):
    live, backfill = f"{crew.queue}-live", f"{crew.queue}-backfill"
    crew.create({calls.MATCH: "farm.*.alarm"}, lanes=[live, backfill])
    old, new = ([f"{age}:{number}" for number in range(10)] for age in ("old", "new"))
    crew.put(*old, topic=backfill, key="farm.1.alarm")
    crew.put("other:", topic=live, key="farm.1.reading")
    crew.put(*new, topic=live, key="farm.2.alarm")
    crew.hire("a")
    crew.await_settled()
    assert [each.value for each in crew.entries("took")] == new + old


def test_combined_writes_reach_a_stock_consumer_as_one_job_with_a_count(crew):
    crew.create({calls.COMBINE_MS: 300})
    crew.put("save:1", "save:2", "save:3", key="page", settings={"linger.ms": 1000})
    crew.hire("a")
    crew.await_settled()
    assert [(each.value, each.count) for each in crew.entries("took")] == [("save:3", 3)]


def test_a_consumer_makes_its_queue_which_starts_at_the_end(crew, topic):
    crew.topics = [topic]
    crew.put("before:")
    crew.hire("a")
    wait_until(lambda: crew.queue in [each.name for each in crew.ask(calls.FindQueues())], "the queue")
    crew.await_workers(1)
    crew.put("after:")
    crew.await_settled()
    assert [each.value for each in crew.entries("took")] == ["after:"]
