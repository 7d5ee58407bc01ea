"""Ctrl-C, forks and exits, in real processes."""

import os
import signal
import socket

import pytest

from logbroker import blocking
from tests.blocking.steps import committed, fill, values_of
from tests.support.programs import output_of, program

# Each line says that it is about to wait, and then waits for a broker that is frozen.
WAITS = """
    background.GRACE_S = 0.05

    def interrupted(name, wait):
        say_once_waiting(name)
        try:
            wait()
        except KeyboardInterrupt:
            say("interrupted")

    with blocking.connect(bootstrap) as lb:
        blocks = lb.producer(buffer_bytes=100), lb.consumer("t", group="g")
        producer, consumer = (block.__enter__() for block in blocks)
        producer.send("u", 0).wait()
        next(consumer)
        say("ready"), input()
        receipt = producer.send("u", 1)
        interrupted("call", lb.list_topics)
        interrupted("send", lambda: producer.send("u", 2))
        interrupted("receipt", receipt.wait)
        interrupted("flush", producer.flush)
        interrupted("next", lambda: next(consumer))
        interrupted("batches", lambda: next(consumer.batches()))
        interrupted("seek", lambda: consumer.seek("earliest"))
        interrupted("enter", lb.replay("t").__enter__)
        interrupted("exit", lambda: blocks[1].__exit__(None, None, None))
        input()
        blocks[0].__exit__(None, None, None)
"""


def test_ctrl_c_cancels_each_wait_and_leaves_the_client_usable(broker_process):
    with blocking.connect(broker_process.bootstrap) as lb, program(WAITS, bootstrap=broker_process.bootstrap) as user:
        fill(lb, "t", [0])
        assert user.hear() == "ready"
        os.kill(broker_process.pid, signal.SIGSTOP)
        user.go_on()
        for wait in ("call", "send", "receipt", "flush", "next", "batches", "seek", "enter", "exit"):
            user.ctrl_c_at(wait)
            assert user.hear() == "interrupted"
        os.kill(broker_process.pid, signal.SIGCONT)
        user.go_on()
        assert user.finish()[0] == 0
        assert values_of(lb, "u") == [0, 1]


def test_ctrl_c_while_connecting():
    source = """
        say_once_waiting("connecting")
        with blocking.connect(bootstrap):
            pass
    """
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with program(source, bootstrap=f"127.0.0.1:{silent.getsockname()[1]}") as user:
            user.ctrl_c_at("connecting")
            status, _, errors = user.finish()
        assert (status, errors.count("Traceback")) == (-signal.SIGINT, 1)


@pytest.mark.parametrize(("place", "processed"), [("handler", 4), ("wait", 5)])
def test_ctrl_c_flushes_and_commits_only_what_was_processed(tmp_path, place, processed):
    source = """
        with blocking.embedded(folder) as lb, lb.producer() as producer, lb.consumer("t", group="g") as consumer:
            for record in consumer:
                producer.send("copy", record.value)
                if record.value == 4 and place == "wait":
                    say_once_waiting(place)
                elif record.value == 4:
                    say(place)
                    while True:
                        time.sleep(0.01)
    """
    with blocking.embedded(tmp_path) as lb:
        fill(lb, "t", range(5))
    with program(source, folder=str(tmp_path), place=place) as user:
        user.ctrl_c_at(place)
        status, _, errors = user.finish()
    assert (status, errors.count("Traceback"), errors.splitlines()[-1]) == (-signal.SIGINT, 1, "KeyboardInterrupt")
    with blocking.embedded(tmp_path) as lb:
        assert (committed(lb, "g"), values_of(lb, "copy")) == ([processed], [0, 1, 2, 3, 4])
        assert lb.describe_group("g").members == []


def test_a_second_ctrl_c_gets_out_of_every_block_and_the_process(broker_process):
    source = """
        background.GRACE_S = 1000
        with blocking.connect(bootstrap) as one, one.producer() as outer:
            with blocking.connect(bootstrap) as other, other.producer() as inner:
                outer.send("t", 0).wait(), inner.send("t", 0).wait()
                say("ready"), input()
                outer.send("t", 1), inner.send("t", 1)
                try:
                    say_once_waiting("flushing")
                    inner.flush()
                finally:
                    say_once_waiting("cleaning up")
    """
    with program(source, bootstrap=broker_process.bootstrap) as user:
        assert user.hear() == "ready"
        os.kill(broker_process.pid, signal.SIGSTOP)
        user.go_on()
        user.ctrl_c_at("flushing")
        user.ctrl_c_at("cleaning up")
        status, _, errors = user.finish()
    assert status == -signal.SIGINT
    assert "interrupted again: records and commits that were on their way may be lost" in errors


def test_ctrl_c_at_any_instant_of_a_send_loses_and_repeats_nothing(lb):
    source = """
        def strike(*_):
            global armed
            if armed:
                armed = False
                raise KeyboardInterrupt

        armed, sent, strikes, n = False, [], 0, 0
        signal.signal(signal.SIGALRM, strike)
        with blocking.connect(bootstrap) as lb, lb.producer(buffer_bytes=20_000) as producer:
            producer.send("t", -1)
            signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
            while strikes < 1500:
                n += 1
                try:
                    armed = True
                    producer.send("t", n, key=str(n))
                    armed = False
                    sent.append(n)
                except KeyboardInterrupt:
                    strikes += 1
            signal.setitimer(signal.ITIMER_REAL, 0)
        print(producer.stored, *sent)
    """
    lb.create_topic("t", partitions=40)
    stored, *sent = map(int, output_of(source, bootstrap=lb.bootstrap)[0].split())
    found = values_of(lb, "t")
    assert stored == len(found) == len(set(found))
    assert set(found) >= set(sent)


def test_a_signal_handler_that_interrupts_a_send_is_refused_and_does_not_hang(lb):
    source = """
        def flush(*_):
            try:
                producer.flush()
            except RuntimeError as error:
                say(error)

        signal.signal(signal.SIGUSR1, flush)
        with blocking.connect(bootstrap) as lb, lb.producer() as producer:
            producer.send("t", 0, key="k")
            logbroker.client.intake.partition_of = lambda *_: signal.raise_signal(signal.SIGUSR1) or 0
            producer.send("t", 1, key="k")
    """
    (line,) = output_of(source, bootstrap=lb.bootstrap)
    assert line.startswith("a signal handler or finalizer cannot use a client")
    assert values_of(lb, "t") == [0, 1]


def test_blocks_that_are_open_at_exit_are_cleaned_up(tmp_path):
    source = """
        lb = (outer := blocking.embedded(folder)).__enter__()
        producer = (inner := lb.producer()).__enter__()
        for n in range(1000):
            producer.send("t", n)
    """
    assert output_of(source, folder=str(tmp_path)) == []
    with blocking.embedded(tmp_path) as lb:
        assert values_of(lb, "t") == list(range(1000))


def test_a_forked_child_is_told_to_connect_again_and_leaves_the_parent_alone(tmp_path):
    source = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Of forking with threads.
        with blocking.embedded(folder) as lb, lb.producer() as producer:
            producer.send("t", "before").wait()
            if child := os.fork():
                say(os.waitpid(child, 0)[1])
                producer.send("t", "after")
            else:
                for call in lb.list_topics, lambda: producer.send("t", "lost"):
                    try:
                        call()
                    except trio.ClosedResourceError as error:
                        say(error)
                with blocking.connect(lb.bootstrap) as own, own.producer() as own_producer:
                    own_producer.send("t", "child")
    """
    refusal = "a client cannot be used after a fork; connect again in the child"
    assert output_of(source, folder=str(tmp_path)) == [refusal, refusal, "0"]
    with blocking.embedded(tmp_path) as lb:
        assert values_of(lb, "t") == ["before", "child", "after"]
