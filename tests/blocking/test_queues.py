"""Queues without `async`."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import logbroker
from logbroker import blocking
from tests.support.programs import program


def test_threads_put_and_handlers_use_the_same_client(tmp_path):
    with blocking.embedded(tmp_path) as lb, ThreadPoolExecutor(8) as pool:
        queue, results = lb.queue("numbers"), lb.queue("doubles")
        tickets = list(pool.map(queue.put, range(20)))
        assert sorted(queue.ticket(each.id).position().ahead for each in tickets) == list(range(20))

        def double(job):
            if job.value == 7:
                raise logbroker.Reject("unlucky")
            results.put(2 * job.value)

        queue.work(double, workers=4, until_empty=True)
        assert [(letter.value, letter.error) for letter in queue.dead()] == [(7, "Reject: unlucky")]
        assert queue.redrive() == 1
        assert [(info.name, info.waiting) for info in lb.list_queues()] == [("doubles", 19), ("numbers", 1)]


def test_a_fan_out_reads_its_keys_in_the_callers_thread(lb):
    with closing(sqlite3.connect(":memory:")) as database:
        rows = database.execute("select 'a' union select 'b'")
        assert lb.queue("feed").fan_out("news", (name for (name,) in rows)) == 2
    with pytest.raises(TypeError, match="stopped with 1 of its jobs stored"):
        lb.queue("feed").fan_out("news", ["c", 4])
    assert lb.describe_queue("feed").waiting == 3


def test_ctrl_c_ends_a_call_and_lets_work_finish_its_job(lb, lb_broker):
    source = """
        def handle(job):
            say("running")
            input()
            return "done"

        with blocking.connect(bootstrap) as lb:
            queue = lb.queue("slow")
            try:
                say_once_waiting("calling")
                lb.queue("unserved").call(1, timeout=60)
            except KeyboardInterrupt:
                say("interrupted")
            queue.put(1)
            signal.signal(signal.SIGINT, lambda *given: say("signalled") or signal.default_int_handler(*given))
            try:
                queue.work(handle)
            except KeyboardInterrupt:
                say("interrupted")
    """
    with program(source, bootstrap=lb_broker.bootstrap) as user:
        user.ctrl_c_at("calling")
        assert user.hear() == "interrupted"
        user.ctrl_c_at("running")
        assert user.hear() == "signalled"
        user.go_on()
        assert user.finish() == (0, ["interrupted"], "")
    assert lb.queue("slow").ticket("slow:0:0").position().state == "settled"
