import itertools
import subprocess
import sys

import pytest
import trio
import trio.testing

import logbroker
from logbroker.client.client import open_client
from logbroker.client.connection import parse_addresses
from logbroker.client.errors import UnavailableError
from logbroker.client.retry import retry
from tests.client.steps import FaultyNetwork, fill, values_of
from tests.support.local import eventually


def test_addresses():
    assert parse_addresses("a:1, b ,[::1]:2,[::1]") == [("a", 1), ("b", 9092), ("::1", 2), ("::1", 9092)]
    for bad in ("", "a:", ":1", "a:b", "a:70000", "http://a:1", "::1"):
        with pytest.raises(ValueError, match="not a broker's address"):
            parse_addresses(bad)


async def test_retries_double_up_to_a_limit_and_then_stop(autojump_clock):
    times = []

    async def attempt():
        times.append(trio.current_time())
        raise UnavailableError("no luck")

    with pytest.raises(UnavailableError, match=r"no luck \(gave up after 10 s\)"):
        await retry(attempt, 10)
    pauses = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert 0 < pauses[0] < pauses[1] < pauses[2] < pauses[3] < 0.5 < pauses[-1] <= 1.25
    assert len(set(pauses[-4:])) == 4
    assert 10 <= times[-1] < 11.5


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b"", "did not answer within 10 s"),
        (b"HTTP/1.1 400 Bad Request\r\n", "not Kafka's protocol: it starts with b'HTTP/1.1'"),
        (b"\0\0\0\x05\0\0\0\x01\0", "not Kafka's protocol: .* ends early"),
        (b"\0\0\0\x0a\0\0\0\x09\0\0\0\0\0\0", "answers another request"),
    ],
)
async def test_something_that_is_not_a_broker_is_named_as_such(autojump_clock, reply, message):
    async def dial(host, port):
        ours, theirs = trio.testing.memory_stream_pair()
        await theirs.send_all(reply)
        return ours

    with pytest.raises(logbroker.UnavailableError, match=message):
        async with open_client("somewhere:1", dial, "test", 60):
            pass


async def test_a_dead_bootstrap_address_is_passed_over(bootstrap, name):
    async def dial(host, port):
        if host == "dead":
            raise ConnectionRefusedError
        return await trio.open_tcp_stream(host, port)

    async with open_client(f"dead:1,{bootstrap}", dial, "test", 20) as lb:
        await fill(lb, name, ["through"])
        assert await values_of(lb, name) == ["through"]


async def test_a_reader_gives_up_on_a_broker_that_stays_away(bootstrap, lb, name):
    await fill(lb, name, ["one"])
    network = FaultyNetwork()
    async with network.connect(bootstrap, timeout_s=1) as flaky, flaky.replay(name, follow=True) as records:
        await anext(records)
        network.down = True
        with trio.fail_after(30), pytest.raises(logbroker.UnavailableError, match=r"cannot reach .* \(gave up after"):
            await anext(records)


async def test_a_broker_killed_under_load_loses_and_repeats_nothing(broker_process):
    seen, sent = [], 0
    async with logbroker.connect(broker_process.bootstrap) as lb, trio.open_nursery() as nursery:
        await lb.create_topic("t", partitions=3)

        async def consume():
            async with lb.consumer("t", group="g") as consumer:
                async for record in consumer:
                    seen.append(record.value)

        async def restart_twice(scope):
            for _ in range(2):
                mark = sent
                await eventually(lambda mark=mark: len(seen) > mark + 500)
                broker_process.kill()
                await trio.to_thread.run_sync(broker_process.start)
            scope.cancel()

        nursery.start_soon(consume)
        async with lb.producer() as producer:
            with trio.CancelScope() as sending:
                nursery.start_soon(restart_twice, sending)
                while True:
                    await producer.send("t", sent, partition=sent % 3)
                    sent += 1
                    await trio.sleep(0.001 if sent % 10 == 0 else 0)
        await eventually(lambda: len(seen) >= sent)
        for partition in range(3):
            assert await values_of(lb, "t", partition=partition) == list(range(partition, sent, 3))
        nursery.cancel_scope.cancel()
    assert sorted(seen) == list(range(sent))


def test_the_public_names_all_exist_and_load_only_when_used():
    assert [getattr(logbroker, name).__name__ for name in logbroker.__all__] == logbroker.__all__
    assert not hasattr(logbroker, "Cluster")
    script = (
        "import sys, logbroker.tools.commands; print(*{'trio','msgspec','rich','logbroker.client'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


@pytest.mark.parametrize("address", ["ann:hunter2@host:9092", "kafka://ann:hunter2@host", "ann:hunter2,x@host"])
async def test_a_password_in_an_address_is_refused_and_not_quoted(address):
    with pytest.raises(ValueError, match="no user or password") as caught:
        async with logbroker.connect(address):
            pass
    assert "hunter2" not in str(caught.value)
