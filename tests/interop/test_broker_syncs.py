"""That a real broker syncs before it answers, read from its system calls. Power cuts are simulated on another path."""

import re

import pytest
import trio

from logbroker.wire.messages.produce import ProduceRequest
from tests.support.local import Wire, batch_of, produce_request
from tests.support.process import BrokerProcess

TOPIC, ROUNDS = "traced", 5


def moments(trace):
    """Each call as it begins and as it returns, in the order of time, with its file and its arguments."""
    begun = {}
    for thread, line in re.findall(r"^(\d+) +(.*)", trace.read_text(errors="replace"), re.MULTILINE):
        if call := re.match(r"(\w+)\(\d+<([^>]*)>(.*)", line):
            begun[thread] = call.groups()
            yield "begins", *call.groups()
        if thread in begun and not line.endswith("<unfinished ...>"):
            yield "returns", *begun.pop(thread)


def to_each(partitions) -> ProduceRequest:
    request, *others = (produce_request(TOPIC, batch_of(b"a"), index) for index in range(partitions))
    request.topic_data[0].partition_data += [other.topic_data[0].partition_data[0] for other in others]
    return request


@pytest.mark.parametrize("partitions", [1, 4])
async def test_each_segment_is_synced_between_its_write_and_the_reply(tmp_path, partitions):
    calls = "trace=pwrite64,pwritev,pwritev2,fdatasync,write,writev,sendto,sendmsg"
    tracing = ["strace", "-D", "-f", "-qqy", "-s", "80", "-e", calls, "-o", str(trace := tmp_path / "trace")]
    with BrokerProcess(tmp_path / "data", prefix=tracing) as broker:
        async with await trio.open_tcp_stream("127.0.0.1", broker.port) as stream:
            await (wire := Wire(stream)).create(TOPIC, partitions)
            for _ in range(ROUNDS):
                (topic,) = (await wire.call(to_each(partitions))).responses
                assert [answer.error_code for answer in topic.partition_responses] == [0] * partitions
        assert broker.stop() == 0

    states, at_replies = {}, []
    for moment, call, path, arguments in moments(trace):
        if path.endswith(".log") and call.startswith("pwrite"):
            states[path] = "writing" if moment == "begins" else "written"
        elif call == "fdatasync" and states.get(path) == ("written" if moment == "begins" else "syncing"):
            states[path] = "syncing" if moment == "begins" else "synced"
        elif path.startswith("socket:") and moment == "begins" and TOPIC in arguments:
            at_replies.append(list(states.values()))
            states.clear()
    assert at_replies[1:] == [["synced"] * partitions] * ROUNDS
