"""A request of each kind, about things whose names all hold the word "secret"."""

from typing import NamedTuple

from logbroker.wire.acls import DENIALS
from logbroker.wire.messages import (
    acls,
    cluster,
    configs,
    consumer_groups,
    fetch,
    groups,
    logins,
    moves,
    offsets,
    produce,
    quotas,
    share_fetch,
    share_groups,
    share_offsets,
    topics,
    transaction_admin,
    transactions,
)
from logbroker.wire.schema import NO_UUID, Message
from tests.support.local import batch_of
from tests.support.logins import upsertion

_TOPIC, _BROKER, _GROUP = 2, 4, 32
_MEMBER = "AAAAAAAAAAAAAAAAAAAAAQ"


class Names(NamedTuple):
    topic_id: bytes
    prefix: str = ""

    @property
    def topic(self):
        return f"{self.prefix}secret-topic"

    @property
    def group(self):
        return f"{self.prefix}secret-group"

    @property
    def queue(self):
        return f"{self.prefix}secret-queue"

    @property
    def transactional_id(self):
        return f"{self.prefix}secret-id"


def codes_in(value):
    """Every error code in a reply, at any depth."""
    if isinstance(value, list):
        return [code for part in value for code in codes_in(part)]
    if not isinstance(value, Message):
        return []
    parts = {name: getattr(value, name) for name in value.__struct_fields__}
    return [part for name, part in parts.items() if name.endswith("error_code") and part] + codes_in([*parts.values()])


def denials_in(reply):
    return {code for code in codes_in(reply) if code in DENIALS.values()}


def listings():
    """The requests that name nothing, and are answered with what the caller may describe."""
    return [
        cluster.MetadataRequest(None),
        topics.DescribeTopicPartitionsRequest(),
        groups.ListGroupsRequest(),
        transaction_admin.ListTransactionsRequest(),
    ]


def requests(names):
    """Each has the fields of all its versions. None waits long, and those that destroy come last."""
    return [*_about_records(names), *_about_groups(names), *_about_transactions(names), *_of_admins(names)]


def _about_records(names):
    topic, topic_id = names.topic, names.topic_id
    kind = produce.ProduceRequest
    yield kind(None, -1, 30_000, [kind.Topic(topic, topic_id, [kind.Partition(0, bytes(batch_of(b"v")))])])
    kind = fetch.FetchRequest
    asked = [kind.Topic(topic, topic_id, [kind.Partition(0, partition_max_bytes=2**20)])]
    yield kind(topics=asked)
    yield kind(replica_id=7, replica_state=kind.ReplicaState(7, 1), topics=asked)
    kind = fetch.ListOffsetsRequest
    yield kind(-1, topics=[kind.Topic(topic, [kind.Partition(0, timestamp=-1)])])
    kind = fetch.OffsetForLeaderEpochRequest
    yield kind(topics=[kind.Topic(topic, [kind.Partition(0, leader_epoch=0)])])
    kind = cluster.MetadataRequest
    yield kind([kind.Topic(name=topic)], False, True, True)
    yield kind([kind.Topic(name=f"{topic}-auto")], True)
    yield topics.DescribeTopicPartitionsRequest([topics.DescribeTopicPartitionsRequest.Topic(topic)])
    yield produce.InitProducerIdRequest()


def _about_groups(names):
    topic, topic_id, group, queue = names.topic, names.topic_id, names.group, names.queue
    yield groups.FindCoordinatorRequest(group, 0, [group])
    kind = offsets.OffsetCommitRequest
    yield kind(group, topics=[kind.Topic(topic, topic_id, [kind.Partition(0, 0)])])
    kind = offsets.OffsetFetchRequest
    yield kind(group, [kind.Topic(topic, [0])], [kind.Group(group, topics=[kind.GroupTopic(topic, topic_id, [0])])])
    kind = groups.JoinGroupRequest
    yield kind(group, 10_000, 10_000, "stranger", None, "consumer", [kind.Protocol("range", b"")])
    yield groups.SyncGroupRequest(group, 1, "stranger", None, "consumer", "range")
    yield groups.HeartbeatRequest(group, 1, "stranger")
    yield groups.LeaveGroupRequest(group, "stranger", [groups.LeaveGroupRequest.Member("stranger")])
    yield groups.DescribeGroupsRequest([group], True)
    yield consumer_groups.ConsumerGroupHeartbeatRequest(group, _MEMBER, 5, subscribed_topic_names=[topic])
    yield consumer_groups.ConsumerGroupDescribeRequest([group], True)
    yield share_groups.ShareGroupHeartbeatRequest(queue, _MEMBER, 5, None, [topic])
    yield share_groups.ShareGroupDescribeRequest([queue], True)
    asked = [share_fetch.ShareTopic(topic_id, [share_fetch.SharePartition(0)])]
    yield share_fetch.ShareFetchRequest(queue, _MEMBER, 3, max_records=1, topics=asked)
    yield share_fetch.ShareAcknowledgeRequest(queue, _MEMBER, 3, topics=asked)
    kind = share_offsets.DescribeShareGroupOffsetsRequest
    yield kind([kind.Group(queue, [kind.Topic(topic, [0])])])
    kind = share_offsets.AlterShareGroupOffsetsRequest
    yield kind(queue, [kind.Topic(topic, [kind.Partition(0, 0)])])


def _about_transactions(names):
    topic, topic_id, group, name = names.topic, names.topic_id, names.group, names.transactional_id
    yield groups.FindCoordinatorRequest(name, 1, [name])
    yield produce.InitProducerIdRequest(name, 60_000)
    kind = produce.ProduceRequest
    batch = bytes(batch_of(b"v", producer_id=10**9, producer_epoch=0, base_sequence=0, flags=0x10))
    yield kind(name, -1, 30_000, [kind.Topic(topic, topic_id, [kind.Partition(0, batch)])])
    kind = transactions.AddPartitionsToTxnRequest
    yield kind(name, 10**9, 0, [kind.Topic(topic, [0])])
    yield transactions.AddOffsetsToTxnRequest(name, 10**9, 0, group)
    kind = transactions.TxnOffsetCommitRequest
    yield kind(name, group, 10**9, 0, topics=[kind.Topic(topic, topic_id, [kind.Partition(0, 1)])])
    yield transactions.EndTxnRequest(name, 10**9, 0, False)
    yield transaction_admin.DescribeTransactionsRequest([name])
    yield transaction_admin.DescribeProducersRequest([transaction_admin.DescribeProducersRequest.Topic(topic, [0])])
    kind = transaction_admin.WriteTxnMarkersRequest
    yield kind([kind.Marker(10**9, 0, False, [kind.Topic(topic, [0])])])


def _of_admins(names):
    topic, group, queue, user = names.topic, names.group, names.queue, f"{names.prefix}secret-user"
    settings = [(_TOPIC, topic, "retention.ms"), (_GROUP, queue, "share.record.lock.duration.ms")]
    for resource, name, key in [*settings, (_BROKER, "", "log.retention.ms")]:
        yield configs.DescribeConfigsRequest([configs.DescribeConfigsRequest.Resource(resource, name)])
        kind = configs.AlterConfigsRequest
        yield kind([kind.Resource(resource, name, [kind.Config(key, "50000")])], resource == _BROKER)
        kind = configs.IncrementalAlterConfigsRequest
        yield kind([kind.Resource(resource, name, [kind.Config(key, 0, "60000")])], resource == _BROKER)
    yield configs.ListConfigResourcesRequest([_TOPIC])
    yield cluster.DescribeLogDirsRequest(None)
    yield moves.ElectLeadersRequest(0, [moves.ElectLeadersRequest.Topic(topic, [0])])
    kind = moves.AlterPartitionReassignmentsRequest
    yield kind(topics=[kind.Topic(topic, [kind.Partition(0, [1])])])
    yield moves.ListPartitionReassignmentsRequest()
    yield quotas.DescribeClientQuotasRequest()
    kind = quotas.AlterClientQuotasRequest
    yield kind([kind.Entry([quotas.EntityPart("user", user)], [kind.Op("producer_byte_rate", 10**6)])])
    yield logins.DescribeUserScramCredentialsRequest([logins.DescribeUserScramCredentialsRequest.User(user)])
    yield logins.AlterUserScramCredentialsRequest(upsertions=[upsertion(user, "a-password")])
    entry = 2, topic, 3, f"User:{user}", "*", 3, 3
    yield acls.DescribeAclsRequest(*entry)
    yield acls.CreateAclsRequest([acls.CreateAclsRequest.Creation(*entry)])
    yield acls.DeleteAclsRequest([acls.DeleteAclsRequest.Filter(*entry)])
    yield topics.CreateTopicsRequest([topics.CreateTopicsRequest.Topic(f"{topic}-new", 1, 1)])
    yield topics.CreatePartitionsRequest([topics.CreatePartitionsRequest.Topic(topic, 2)], 30_000)
    kind = offsets.OffsetDeleteRequest
    yield kind(group, [kind.Topic(topic, [kind.Partition(0)])])
    kind = share_offsets.DeleteShareGroupOffsetsRequest
    yield kind(queue, [kind.Topic(topic)])
    yield groups.DeleteGroupsRequest([group, queue])
    kind = topics.DeleteRecordsRequest
    yield kind([kind.Topic(topic, [kind.Partition(0, -1)])], 30_000)
    yield topics.DeleteTopicsRequest([topics.DeleteTopicsRequest.Topic(topic, NO_UUID)], [topic], 30_000)
