"""Plays events on one group's machine, with a clock that only the test moves."""

from dataclasses import dataclass
from random import Random

from msgspec.structs import replace

from logbroker.coordinators.groups.catalog import Catalog
from logbroker.coordinators.groups.consumer.beats import read_beat
from logbroker.coordinators.groups.group import Group
from logbroker.coordinators.groups.joining import read_join
from logbroker.coordinators.groups.stored import KINDS, Committed
from logbroker.coordinators.machine import Ticket, Turn
from logbroker.coordinators.records import decode_record, encode_key, encode_value
from logbroker.wire.errors import KafkaError
from logbroker.wire.messages.consumer_groups import ConsumerGroupHeartbeatRequest, TopicPartitions
from logbroker.wire.messages.groups import JoinGroupRequest, SyncGroupRequest

SESSION_S = 10
REBALANCE_S = 60
DAY_S = 24 * 3600
ORDERS, REFUNDS = b"o" * 16, b"r" * 16


@dataclass(eq=False)
class Answer:
    waiting: bool = True
    value: object = None
    error: int | None = None
    message: str = ""

    def give(self, outcome):
        assert self.waiting, "answered twice"
        self.waiting = False
        if isinstance(outcome, KafkaError):
            self.error, self.message = outcome.code, outcome.message
        else:
            self.value, self.error = outcome, getattr(outcome, "error_code", 0)


class Records(dict):
    """Remembers each key that was given a value, as a turn may then delete it again."""

    def __init__(self):
        self.given = set()

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        if value is not None:
            self.given.add(key)


class Story:
    def __init__(self):
        self.now_s = 0.0
        self.log = {}
        self.parked = {}
        self.catalog = Catalog()
        self.catalog.put("orders", ORDERS, 4)
        self.written = {}
        self.group = Group({}, self.now_s, self.catalog)
        self._random = Random(1)

    @property
    def state(self):
        return self.group.membership.state

    @property
    def generation(self):
        return self.group.membership.generation

    @property
    def members(self):
        return {member.id for member in self.group.membership.members}

    @property
    def offsets(self):
        by_topic = self.group.offsets.by_topic
        return {(topic, index): at.offset for topic in by_topic for index, at in by_topic[topic].items()}

    def play(self, event):
        turn, answer = Turn(self.now_s, 10**12 + round(self.now_s * 1000), Records()), Answer()
        try:
            outcome = event(self.group, turn)
        except KafkaError as error:
            outcome = error
        if isinstance(outcome, Ticket):
            self.parked[outcome] = answer
        else:
            answer.give(outcome)
        for ticket, outcome in turn.answers.items():
            self.parked.pop(ticket).give(outcome)
        self.written = turn.records
        for key, value in turn.records.items():
            if value is None:
                assert self.log.pop(encode_key("g", key), None) or key in turn.records.given
            else:
                self.log[encode_key("g", key)] = encode_value(value)
        return answer

    def wait(self, seconds):
        end_s = self.now_s + seconds
        for _ in range(10_000):
            if self.group.deadline_s > end_s:
                self.now_s = end_s
                return
            self.now_s = max(self.now_s, self.group.deadline_s)
            self.play(Group.tick)
        raise AssertionError("the deadline never moves on")

    def reloaded(self):
        records = [decode_record(key, value, KINDS) for key, value in sorted(self.log.items())]
        return Group({key: value for _, key, value in records}, self.now_s, self.catalog)

    def restart(self):
        self.group = self.reloaded()
        self.parked.clear()

    def beat(self, member_id, epoch, owned=None, **fields):
        """A heartbeat of the consumer protocol. At epoch 0 it has all that a join needs."""
        request = ConsumerGroupHeartbeatRequest("g", member_id, epoch)
        if epoch == 0:
            owned = ()
            request = replace(request, rebalance_timeout_ms=REBALANCE_S * 1000, subscribed_topic_names=["orders"])
        if owned is not None:
            request.topic_partitions = [TopicPartitions(topic_id, [index]) for topic_id, index in owned]
        request = replace(request, **fields)
        return self.play(lambda group, turn: group.beat(turn, read_beat(request, 1, "app", "h", self._random)))

    def join(self, member_id="", *, instance=None, protocols=None, kind="consumer", version=None, **timeouts):
        """A new dynamic member uses a version that needs no second request, unless told otherwise."""
        offered = [JoinGroupRequest.Protocol(*each) for each in (protocols or {"range": b"wants"}).items()]
        session_s, rebalance_s = timeouts.get("session_s", SESSION_S), timeouts.get("rebalance_s", REBALANCE_S)
        request = JoinGroupRequest("g", session_s * 1000, rebalance_s * 1000, member_id, instance, kind, offered)
        version = (9 if instance or member_id else 3) if version is None else version
        return self.play(lambda group, turn: group.join(turn, read_join(request, version, "app", "h", self._random)))

    def sync(self, member_id, assignments=None, *, generation=None, instance=None, protocol=None):
        given = [SyncGroupRequest.Assignment(*each) for each in (assignments or {}).items()]
        request = SyncGroupRequest("g", self._or_current(generation), member_id, instance, None, protocol, given)
        return self.play(lambda group, turn: group.classic.sync(turn, request))

    def heartbeat(self, member_id, *, generation=None, instance=None):
        generation = self._or_current(generation)
        return self.play(lambda group, turn: group.classic.heartbeat(turn, member_id, instance, generation)).error

    def leave(self, member_id, *, instance=None):
        return self.play(lambda group, turn: group.leave(turn, [(member_id, instance)])).value[0]

    def commit(self, offsets, member_id="", *, generation=None, instance=None, retention_ms=None, version=9):
        generation = self._or_current(generation) if member_id or generation is not None else -1

        def event(group, turn):
            stamped = {key: Committed(at, turn.wall_ms, retention_ms=retention_ms) for key, at in offsets.items()}
            group.commit(turn, member_id, instance, generation, stamped, version)

        return self.play(event).error

    def form(self, *instances, **options):
        """Makes a stable group with a member for each instance id (None for dynamic), each assigned its own id."""
        ids = [self.join(instance=instances[0], **options).value.member_id]
        others = [self.join(instance=instance, **options) for instance in instances[1:]]
        if others:
            self.join(ids[0], instance=instances[0], **options)
        ids += [other.value.member_id for other in others]
        for member_id in ids:
            assert self.sync(member_id, {each: each.encode() for each in ids}).value.assignment == member_id.encode()
        return ids

    def keep_alive(self, seconds, *member_ids):
        for _ in range(seconds):
            for member_id in member_ids:
                self.heartbeat(member_id)
            self.wait(1)

    def _or_current(self, generation):
        return self.generation if generation is None else generation
