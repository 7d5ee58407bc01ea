"""One share group on both brokers, and its members' sessions."""

from msgspec.structs import replace

from logbroker.wire import queue_calls as calls
from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.messages.configs import DescribeConfigsRequest, IncrementalAlterConfigsRequest
from logbroker.wire.messages.share_fetch import (
    AcknowledgementBatch,
    ShareAcknowledgeRequest,
    ShareFetchRequest,
    SharePartition,
    ShareTopic,
)
from logbroker.wire.messages.share_groups import ShareGroupHeartbeatRequest
from tests.interop.differential.grouping import Group
from tests.interop.differential.records import batch, rows, write
from tests.support.waiting import wait_until

GROUP_RESOURCE = 32
_AS_IN_KAFKA = {calls.RETRY_AFTER_MS: "0"}
_AS_HERE = {"share.assignment.interval.ms": "0", "share.assignor.offload.enable": "false"}
_RECORD_LIMIT = 1


class ShareGroup(Group):
    """It starts from the earliest record of a topic with two partitions, and retries with no wait."""

    def __init__(self, both):
        super().__init__(both)
        self.topic = both.create_topic(partitions=2)
        self.configure(both.kafka, {calls.START: "earliest"} | _AS_HERE)
        self.configure(both.ours, {calls.START: "earliest"} | _AS_IN_KAFKA)
        self.epochs = {}
        """Of each member, on Kafka and here."""

    def configure(self, side, values):
        alter, describe = IncrementalAlterConfigsRequest, DescribeConfigsRequest
        changes = [alter.Config(name, 0, value) for name, value in values.items()]
        assert side.call(alter([alter.Resource(GROUP_RESOURCE, self.id, changes)])).responses[0].error_code == E.NONE
        asking = describe([describe.Resource(GROUP_RESOURCE, self.id, list(values))])
        wait_until(lambda: {c.name: c.value for c in side.call(asking).results[0].configs} == values, "the settings")

    def put(self, count, index=0, **options):
        assert write(self.both, self.topic, batch(rows(count), **options), index).error_code == E.NONE

    def entering(self, member, **fields):
        return replace(ShareGroupHeartbeatRequest(self.id, member, 0, None, [self.topic.name]), **fields)

    def enter(self, member="a", **fields):
        """Joins until Kafka too has assigned the partitions, and returns the last replies."""

        def assigned(side):
            reply = side.call(self.entering(member, **fields))
            assert reply.error_code == E.NONE
            return reply.assignment.topic_partitions and reply

        replies = [wait_until(lambda side=side: assigned(side), "the assignment") for side in self.both.sides]
        self.epochs[member] = [reply.member_epoch for reply in replies]
        return replies

    def depart(self, member="a"):
        assert self.both.call(ShareGroupHeartbeatRequest(self.id, member, -1)).member_epoch == -1

    def session(self, member="a"):
        self.enter(member)
        return Session(self, member)


class Session:
    """It has a connection of its own. Acknowledgements are given as first offset, last offset and types."""

    def __init__(self, group, member):
        self.both = group.both.connect()
        self.epoch = 0
        self._group, self._member = group, member

    def naming(self, *acknowledgements, index=0, topic_id=None):
        batches = [AcknowledgementBatch(first, last, list(types)) for first, last, *types in acknowledgements]
        return [ShareTopic(topic_id or self._group.topic.topic_id, [SharePartition(index, batches)])]

    def fetching(self, *acknowledgements, **fields):
        limits = {"max_wait_ms": 10_000, "min_bytes": 1, "max_records": 100, "batch_size": 100}
        request = ShareFetchRequest(self._group.id, self._member, self.epoch, topics=self.naming(*acknowledgements))
        return replace(request, **{"share_acquire_mode": _RECORD_LIMIT} | limits | fields)

    def acknowledging(self, *acknowledgements, **fields):
        topics = self.naming(*acknowledgements)
        return replace(ShareAcknowledgeRequest(self._group.id, self._member, self.epoch, topics=topics), **fields)

    def call(self, request, **how):
        reply = self.both.call(request, **how)
        self.epoch += not reply.error_code
        return reply

    def take(self, *acknowledgements, differs=(), **fields):
        return acquired(self.call(self.fetching(*acknowledgements, **fields), differs=differs))

    def acknowledge(self, *acknowledgements, differs=(), **fields):
        """The partition's error code."""
        reply = self.call(self.acknowledging(*acknowledgements, **fields), differs=differs)
        return reply.responses[0].partitions[0].error_code

    def close(self):
        assert self.call(self.acknowledging(share_session_epoch=-1)).error_code == E.NONE


def acquired(reply):
    """First offset, last offset and attempt."""
    assert reply.error_code == E.NONE
    ranges = [each for topic in reply.responses for part in topic.partitions for each in part.acquired_records]
    return [(each.first_offset, each.last_offset, each.delivery_count) for each in ranges]
