"""Removes from a reply what must differ between any two brokers, and nothing else."""

import time

from msgspec.structs import asdict, replace

from logbroker.wire.batch import HEADER_BYTES, read_header, rewrite_header, split_batches
from logbroker.wire.messages import (
    cluster,
    configs,
    consumer_groups,
    fetch,
    groups,
    offsets,
    produce,
    share_fetch,
    share_groups,
    share_offsets,
    topics,
    transaction_admin,
    transactions,
)
from logbroker.wire.schema import NO_UUID, Message

OWN_PORT = "the broker's port"
NOW = "a time during the test"

_IDS = {
    "cluster_id",
    "topic_id",
    "member_id",
    "leader",
    "producer_id",
    "producer_id_filters",
    "v3_and_below_producer_id",
}
_NO_ID = (None, "", -1, NO_UUID)
_CLOCKS = {"log_append_time_ms", "timestamp", "last_timestamp", "transaction_start_time_ms"}

HASH_ORDERED = {
    cluster.MetadataResponse.Topic: "name",
    cluster.MetadataResponse.Partition: "partition_index",
    cluster.DescribeLogDirsResponse.Topic: "name",
    cluster.DescribeLogDirsResponse.Partition: "partition_index",
    configs.DescribeConfigsResponse.Config: "name",
    produce.ProduceResponse.Topic: "name",
    produce.ProduceResponse.Partition: "index",
    fetch.ListOffsetsResponse.Topic: "name",
    fetch.ListOffsetsResponse.Partition: "partition_index",
    topics.CreateTopicsResponse.Topic: "name",
    topics.CreatePartitionsResponse.Topic: "name",
    topics.DeleteTopicsResponse.Topic: "name",
    topics.DeleteRecordsResponse.Topic: "name",
    topics.DeleteRecordsResponse.Partition: "partition_index",
    groups.JoinGroupResponse.Member: "member_id",
    groups.DescribeGroupsResponse.Member: "member_id",
    groups.ListGroupsResponse.Group: "group_id",
    consumer_groups.ConsumerGroupDescribeResponse.Member: "member_id",
    configs.ListConfigResourcesResponse.Resource: "resource_name",
    share_fetch.ShareFetchResponse.Partition: "partition_index",
    share_fetch.ShareAcknowledgeResponse.Partition: "partition_index",
    share_groups.ShareGroupDescribeResponse.Member: "member_id",
    share_offsets.DescribeShareGroupOffsetsResponse.Topic: "topic_name",
    share_offsets.DescribeShareGroupOffsetsResponse.Partition: "partition_index",
    share_offsets.AlterShareGroupOffsetsResponse.Topic: "topic_name",
    share_offsets.DeleteShareGroupOffsetsResponse.Topic: "topic_name",
    offsets.OffsetFetchResponse.Topic: "name",
    offsets.OffsetFetchResponse.GroupTopic: "name",
    transactions.AddPartitionsToTxnResponse.Topic: "name",
    transactions.AddPartitionsToTxnResponse.Partition: "partition_index",
    transactions.TxnOffsetCommitResponse.Partition: "partition_index",
    transaction_admin.WriteTxnMarkersResponse.Partition: "partition_index",
    transaction_admin.DescribeProducersResponse.Producer: "producer_id",
    transaction_admin.ListTransactionsResponse.Transaction: "transactional_id",
}
"""List elements that Kafka gives in no defined order, and the field to sort them by."""


def _with_producer(batch, ids):
    """The batch under its producer's other id. If there is none, it stays as it is, be it ever so broken."""
    header = read_header(batch)
    if ids.get(header.producer_id, header.producer_id) == header.producer_id:
        return batch
    data = bytearray(batch)
    rewrite_header(replace(header, producer_id=ids[header.producer_id]), memoryview(data))
    return bytes(data)


class NormalForm:
    """For one broker during one test. Each id that it makes up gets a stand-in, numbered in order of appearance."""

    def __init__(self, port):
        self.ids_seen = 0
        self._port = port
        self._began_ms = time.time_ns() // 10**6
        self._stand_ins = {}
        self._real_ids = {}

    def request(self, value, field=None):
        """The request with this broker's ids for the stand-ins."""
        if isinstance(value, Message):
            return replace(value, **{name: self.request(part, name) for name, part in asdict(value).items()})
        if isinstance(value, list):
            return [self.request(part, field) for part in value]
        if field == "records" and value and len(value) >= HEADER_BYTES:
            return _with_producer(value, self._real_ids)
        if field in _IDS and value not in self._real_ids:
            self._stand_ins[value] = value  # The test made it up, so it must come back as it is.
        return self._real_ids.get(value, value) if field in _IDS else value

    def reply(self, value, field=None):
        if isinstance(value, Message):
            fields = {name: self.reply(part, name) for name, part in asdict(value).items()}
            if fields.get("error_code") and "error_message" in fields:
                fields["error_message"] = None
            if fields.get("acknowledge_error_code"):
                fields["acknowledge_error_message"] = None
            if fields.get("batch_index_error_message"):
                fields["batch_index_error_message"] = "some wording"
            return replace(value, **fields)
        if isinstance(value, list):
            if value and type(value[0]) in HASH_ORDERED:
                value = sorted(value, key=self._rank)
            return [self.reply(part, field) for part in value]
        if field == "records" and value:
            whole = b"".join(_with_producer(batch, self._stand_ins) for _, batch in split_batches(value))
            return whole + bytes(value[len(whole) :])
        if isinstance(value, memoryview):
            return bytes(value)
        if field in _IDS and value not in _NO_ID:
            return self._stand_in(value)
        if field in _CLOCKS and self._began_ms <= value <= time.time_ns() // 10**6:
            return NOW
        if field == "port" and value == self._port:
            return OWN_PORT
        return value

    def _rank(self, element):
        """Ties go by the other plain fields. An id that has no stand-in yet says nothing, and sorts last."""
        fields = {
            name: str(self._stand_ins.get(value, "~")) if name in _IDS else value
            for name, value in asdict(element).items()
            if not name.endswith("error_message") and not isinstance(value, list)
        }
        key = fields[HASH_ORDERED[type(element)]]
        return "" if key is None else key, repr(fields)

    def _stand_in(self, real):
        if real not in self._stand_ins:
            self.ids_seen += 1
            text = f"stand-in-{self.ids_seen:07}"
            stand_in = {str: text, bytes: text.encode(), int: 10**15 + self.ids_seen}[type(real)]
            self._stand_ins[real], self._real_ids[stand_in] = stand_in, real
        return self._stand_ins[real]
