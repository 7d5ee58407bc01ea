"""Many classic groups of one member, each with a position in every partition of one topic."""

import subprocess
import sys
import time
from functools import partial

from bench.growth.subject import Figures, Subject, expect, produce_request, seconds
from logbroker.wire.batch import build_batch
from logbroker.wire.messages.groups import FindCoordinatorRequest, HeartbeatRequest, JoinGroupRequest, SyncGroupRequest
from logbroker.wire.messages.offsets import OffsetCommitRequest
from tests.support.waiting import wait_until

_TOPIC, _PARTITIONS = "read", 8
_COMMIT_VERSION = 9
_BEATS = 5


def measure(broker: Subject, count: int) -> Figures:
    broker.create(_TOPIC, _PARTITIONS)
    batch = build_batch([(time.time_ns() // 10**6, None, bytes(200), ())] * 100)
    broker.produce(produce_request(_TOPIC, range(_PARTITIONS), batch))
    broker.wire.call(FindCoordinatorRequest(coordinator_keys=["any"]))  # Creates the groups' own topic.
    members: list[HeartbeatRequest] = []

    def beat(times: int) -> None:
        expect({broker.wire.call(member).error_code for member in members * times}, {0}, "the heartbeats")

    def commit_all() -> None:
        for member in members:
            _commit(broker, member)

    def find_members() -> None:
        for member in members:
            wait_until(partial(_is_known, broker, member), "a group to be loaded")

    yield "Join all, s", seconds(lambda: members.extend(_join(broker, f"group-{number}") for number in range(count)))
    yield "A commit by each, ms", 1000 * seconds(commit_all)
    yield "A heartbeat from each, ms of CPU", 1000 * broker.cpu_s(partial(beat, _BEATS)) / _BEATS
    yield from broker.idle()
    yield "`lb lag`, ms of the broker's CPU", 1000 * broker.cpu_s(partial(_show_lag, broker, count))
    yield "`lb lag`, s", seconds(partial(_show_lag, broker, count))
    yield from broker.memory()
    yield from broker.restart(find_members)


def _join(broker: Subject, group: str) -> HeartbeatRequest:
    join = JoinGroupRequest(group, 120_000, 120_000, "", None, "consumer", [JoinGroupRequest.Protocol("range")])
    broker.wire.call(FindCoordinatorRequest(coordinator_keys=[group]))
    join.member_id = broker.wire.call(join).member_id
    generation = broker.wire.call(join).generation_id
    assignments = [SyncGroupRequest.Assignment(join.member_id)]
    synced = broker.wire.call(
        SyncGroupRequest(group, generation, join.member_id, None, "consumer", "range", assignments)
    )
    expect(synced.error_code, 0, f"joining {group}")
    return HeartbeatRequest(group, generation, join.member_id)


def _is_known(broker: Subject, member: HeartbeatRequest) -> bool:
    return not broker.wire.call(member).error_code


def _commit(broker: Subject, member: HeartbeatRequest) -> None:
    positions = [OffsetCommitRequest.Partition(index, 50) for index in range(_PARTITIONS)]
    topics = [OffsetCommitRequest.Topic(_TOPIC, partitions=positions)]
    request = OffsetCommitRequest(member.group_id, member.generation_id, member.member_id, topics=topics)
    (answer,) = broker.wire.call(request, _COMMIT_VERSION).topics
    expect({each.error_code for each in answer.partitions}, {0}, "committing")


def _show_lag(broker: Subject, count: int) -> None:
    table = subprocess.check_output([sys.executable, "-m", "logbroker.tools", "lag", "--bootstrap", broker.bootstrap])
    expect(table.count(b"group-"), count, "the groups shown")
