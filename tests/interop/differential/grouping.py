"""One classic group on both brokers."""

from msgspec.structs import replace

from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.messages.groups import (
    DescribeGroupsRequest,
    FindCoordinatorRequest,
    HeartbeatRequest,
    JoinGroupRequest,
    LeaveGroupRequest,
    SyncGroupRequest,
)
from logbroker.wire.messages.offsets import OffsetCommitRequest, OffsetFetchRequest

Commit, Fetch = OffsetCommitRequest, OffsetFetchRequest


def in_order(reply):
    """Kafka puts the entries that it refuses early first, and others in the order of a hash."""
    for topic in getattr(reply, "topics", ()):
        topic.partitions.sort(key=lambda partition: partition.partition_index)
    for name, key in ("topics", lambda t: (t.name, repr(t.partitions))), ("groups", by_id), ("results", by_id):
        getattr(reply, name, []).sort(key=key)
    return reply


def by_id(group):
    return group.group_id


class Group:
    """One group on both brokers. A request that must wait gets a connection of its own."""

    def __init__(self, both, word="group"):
        self.both, self.id = both, both.name(word)
        self.generation = 0
        both.until(FindCoordinatorRequest(self.id), lambda reply: not reply.error_code, 0)
        both.until(Fetch(self.id), lambda reply: not reply.error_code, 2)

    def joining(self, member="", instance=None, protocols=None, **fields):
        offered = [JoinGroupRequest.Protocol(*each) for each in (protocols or {"range": b"wants"}).items()]
        return replace(JoinGroupRequest(self.id, 30_000, 30_000, member, instance, "consumer", offered), **fields)

    def join(self, *arguments, version=None, differs=(), **fields):
        return self._note(self.both.call(self.joining(*arguments, **fields), version, differs=differs))

    def new_id(self, **fields):
        told = self.join(version=4, **fields)
        assert told.error_code == E.MEMBER_ID_REQUIRED
        return told.member_id

    def start(self, request):
        connection = self.both.connect()
        sent = connection.send(request)
        return lambda: connection.receive(sent)

    def start_join(self, *arguments, members, **fields):
        finish = self.start(self.joining(*arguments, **fields))
        self.await_state("PreparingRebalance", members)
        return lambda: self._note(finish())

    def await_state(self, state, members):
        def reached(reply):
            return (reply.groups[0].group_state, len(reply.groups[0].members)) == (state, members)

        return self.both.until(DescribeGroupsRequest([self.id]), reached).groups[0]

    def syncing(self, member, instance=None, assignments=None, **fields):
        given = [SyncGroupRequest.Assignment(*each) for each in (assignments or {}).items()]
        return replace(
            SyncGroupRequest(self.id, self.generation, member, instance, "consumer", "range", given), **fields
        )

    def sync(self, *arguments, **fields):
        return self.both.call(self.syncing(*arguments, **fields))

    def heartbeat(self, member, instance=None, **fields):
        return self.both.call(
            replace(HeartbeatRequest(self.id, self.generation, member, instance), **fields)
        ).error_code

    def leave(self, *members, **fields):
        """Each is a member id, or a pair of member and instance id."""
        named = [LeaveGroupRequest.Member(*(each if isinstance(each, tuple) else (each,))) for each in members]
        reply = self.both.call(replace(LeaveGroupRequest(self.id, named[0].member_id, named), **fields))
        return [member.error_code for member in reply.members] or [reply.error_code]

    def commit(self, topic, offsets, member="", instance=None, generation=None, metadata=None, differs=()):
        generation = (self.generation if member else -1) if generation is None else generation
        partitions = [Commit.Partition(index, offset, 3, metadata) for index, offset in offsets.items()]
        request = Commit(
            self.id, generation, member, instance, -1, [Commit.Topic(topic.name, topic.topic_id, partitions)]
        )
        reply = self.both.call(request, narrow=in_order, differs=differs)
        return [partition.error_code for partition in reply.topics[0].partitions]

    def fetching(self, topics=None):
        """`topics` are name, id and partitions."""
        old = topics and [Fetch.Topic(name, indexes) for name, _, indexes in topics]
        return Fetch(self.id, old, [Fetch.Group(self.id, topics=topics and [Fetch.GroupTopic(*t) for t in topics])])

    def offsets(self, topics=None):
        reply = self.both.call(self.fetching(topics))
        found = reply.groups[0].topics if reply.groups else reply.topics
        return sorted((p.committed_offset, p.error_code) for topic in found for p in topic.partitions)

    def form(self, instance=None, **fields):
        """Makes the group stable with one member."""
        member = self.join("" if instance else self.new_id(**fields), instance, **fields).member_id
        kind = {"protocol_type": fields.get("protocol_type", "consumer")}
        assert self.sync(member, instance, {member: b"all"}, **kind).assignment == b"all"
        return member

    def add(self, leader, leader_instance=None, instance=None):
        """Brings a second member as far as the assignment."""
        finish = self.start_join("" if instance else self.new_id(), instance, members=2)
        assert len(self.join(leader, leader_instance).members) == 2
        return finish().member_id

    def _note(self, joined):
        self.generation = max(self.generation, joined.generation_id)
        return joined


def without_remarks(reply):
    for entry in (reply, *reply.coordinators):
        entry.error_message = None  # Kafka fills it on success too, with "NONE" or "".
    return reply
