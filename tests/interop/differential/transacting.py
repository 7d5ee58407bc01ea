"""One transactional producer on both brokers."""

from msgspec.structs import replace

from logbroker.wire.batch import CONTROL, TRANSACTIONAL, rewrite_header, split_batches
from logbroker.wire.errors import RETRIABLE
from logbroker.wire.messages.groups import FindCoordinatorRequest
from logbroker.wire.messages.produce import InitProducerIdRequest, ProduceRequest
from logbroker.wire.messages.transaction_admin import DescribeTransactionsRequest, ListTransactionsRequest
from logbroker.wire.messages.transactions import (
    END_BUMPING_SINCE,
    OFFSETS_BUMPING_SINCE,
    PRODUCE_BUMPING_SINCE,
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    TxnOffsetCommitRequest,
)
from tests.interop.differential.grouping import without_remarks
from tests.interop.differential.records import batch, fetch, produce, wanted

STRANGER = 10**12
"""A producer id that neither broker has given out."""
_BUMPING_SINCE = {
    ProduceRequest: PRODUCE_BUMPING_SINCE,
    TxnOffsetCommitRequest: OFFSETS_BUMPING_SINCE,
    EndTxnRequest: END_BUMPING_SINCE,
}


class Transactor:
    """With `bumps` it follows KIP-890's flow. By default, the version under test says which flow it is.

    `producer_id=` or `epoch=` makes a call speak as another, and other keywords go to `Both.call`.
    """

    def __init__(self, both, bumps=None, word="producer", timeout_ms=60_000):
        self.both, self.id, self.timeout_ms = both, both.name(word), timeout_ms
        self.bumps = both.version >= _BUMPING_SINCE.get(both.request_type, 2**15) if bumps is None else bumps
        both.until(FindCoordinatorRequest(self.id, 1), lambda reply: not reply.error_code, 1, narrow=without_remarks)
        both.until(ListTransactionsRequest([], [STRANGER]), lambda reply: not reply.error_code, 0)  # All is loaded.
        self.take_over()

    def take_over(self):
        request = InitProducerIdRequest(self.id, self.timeout_ms)
        reply = self.both.until(request, lambda reply: reply.error_code not in RETRIABLE)
        assert reply.error_code == 0
        self.producer_id, self.epoch = reply.producer_id, reply.producer_epoch

    def add(self, topic, *indexes, **how):
        asked = [AddPartitionsToTxnRequest.Topic(topic.name, list(indexes or [0]))]
        reply = self._call(AddPartitionsToTxnRequest(self.id, *self._identity(how), asked), how)
        return [each.partition_error_code for each in reply.results_by_topic_v3_and_below[0].results_by_partition]

    def add_group(self, group_id, **how):
        return self._call(AddOffsetsToTxnRequest(self.id, *self._identity(how), group_id), how).error_code

    def send(self, topic, sequence=0, index=0, attributes=TRANSACTIONAL, **how):
        """Three records. Gives the reply for the one partition."""
        producer_id, epoch = self._identity(how)
        data = batch(producer_id=producer_id, producer_epoch=epoch, base_sequence=sequence, attributes=attributes)
        request = replace(produce(topic, data, index), transactional_id=self.id)
        return self._call(request, how).responses[0].partition_responses[0]

    def write(self, topic, sequence=0, index=0):
        """All that its flow needs for a write. Gives the offset."""
        if not self.bumps:
            assert self.add(topic, index) == [0]
        stored = self.send(topic, sequence, index)
        assert stored.error_code == 0
        return stored.base_offset

    def send_offsets(self, group_id, topic, offsets, member=(-1, "", None), metadata="note", **how):
        """`member` is a generation, a member id and an instance id."""
        kind = TxnOffsetCommitRequest
        partitions = [kind.Partition(index, offset, 3, metadata) for index, offset in offsets.items()]
        asked = [kind.Topic(topic.name, topic.topic_id, partitions)]
        reply = self._call(kind(self.id, group_id, *self._identity(how), *member, asked), how)
        return [partition.error_code for partition in reply.topics[0].partitions]

    def write_offsets(self, group_id, *arguments, **how):
        if not self.bumps:
            assert self.add_group(group_id) == 0
        return self.send_offsets(group_id, *arguments, **how)

    def send_end(self, commits, **how):
        return self._call(EndTxnRequest(self.id, *self._identity(how), commits), how)

    def end(self, commits):
        """Returns once the markers are written, which Kafka does after it has replied."""
        reply = self.send_end(commits)
        assert reply.error_code == 0
        if self.bumps:
            self.producer_id, self.epoch = reply.producer_id, reply.producer_epoch
        return self.await_state("CompleteCommit" if commits else "CompleteAbort")

    def await_state(self, state):
        def reached(reply):
            return reply.transaction_states[0].transaction_state == state

        return self.both.until(DescribeTransactionsRequest([self.id]), reached, narrow=sorted_out).transaction_states[0]

    def _identity(self, how):
        return how.pop("producer_id", self.producer_id), how.pop("epoch", self.epoch)

    def _call(self, request, how):
        is_pinned = type(request) in _BUMPING_SINCE and type(request) is not self.both.request_type and not self.bumps
        return self.both.call(request, _BUMPING_SINCE[type(request)] - 1 if is_pinned else None, **how)


def sorted_out(reply):
    for transaction in reply.transaction_states:
        transaction.topics.sort(key=lambda topic: topic.topic)
        for topic in transaction.topics:
            topic.partitions.sort()
    return reply


def read_marked(both, topic, offset=0, index=0, isolation_level=1, max_bytes=2**20, **how):
    """The reply for the one partition, whose markers are compared in all but their time and serial."""

    def blank(reply):
        partition = reply.responses[0].partitions[0]
        data = bytearray(partition.records or b"")
        batches = list(split_batches(memoryview(data)))
        for header, view in batches:
            if header.attributes & CONTROL:
                view[-5:-1] = bytes(4)
                rewrite_header(replace(header, base_timestamp=0, max_timestamp=0), view)
        partition.records = b"".join(view for _, view in batches)
        return reply

    request = fetch(topic, wanted(offset, index, max_bytes), isolation_level=isolation_level)
    return both.call(request, narrow=blank, **how).responses[0].partitions[0]
