"""Well-behaved consumers of both protocols for a `Story`. `owned` is what each would be reading."""

from logbroker.wire.codec import decode, encode
from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.messages.consumer_protocol import Assignment, Subscription
from tests.coordinators.story import REBALANCE_S


class Modern:
    """Speaks the consumer protocol. It takes a step to let go of a partition."""

    def __init__(self, story, member_id, topics=("orders",), instance=None, **fields):
        self.story, self.id, self.topics, self.instance, self.fields = story, member_id, topics, instance, fields
        self.epoch, self.owned, self.told = 0, set(), set()

    def step(self, hears=True):
        self.owned &= self.told
        fields = {"rebalance_timeout_ms": REBALANCE_S * 1000, "subscribed_topic_names": list(self.topics)} | self.fields
        answer = self.story.beat(self.id, self.epoch, self.owned, instance_id=self.instance, **fields)
        if answer.error:
            self.epoch, self.owned = 0, set()
        elif hears:
            self.epoch, self.told = answer.value.member_epoch, partitions_in(answer)
            self.owned |= self.told
        return answer

    def stop(self, for_good=True):
        self.story.beat(self.id, -1 if for_good or not self.instance else -2, instance_id=self.instance)
        self.epoch, self.owned = 0, set()


class Classic:
    """Each step sends one request, or takes in the answer to one. As leader it gives each topic to one member."""

    def __init__(self, story, topics=("orders",), instance=None, cooperative=False):
        self.story, self.topics, self.instance, self.cooperative = story, topics, instance, cooperative
        self.id, self.generation, self.owned, self.told = "", -1, set(), set()
        self._next, self._answer, self._plan = self._join, None, {}

    def step(self, hears=True):
        if self._answer is None:
            self._next()
        if self._answer and self._answer.waiting and self._answer in self.story.parked.values():
            return
        answer, self._answer = self._answer, None
        if answer and (answer.waiting or not hears):
            self._next = self._join
        elif answer:
            self._hear(answer)

    def stop(self, for_good=True):
        if for_good or not self.instance:
            self.story.leave(self.id, instance=self.instance)
        self.id, self.owned, self._next, self._answer = "", set(), self._join, None

    def _join(self):
        self.owned &= self.told if self.cooperative else set()
        self._subscribed = self.topics
        owned = [Subscription.OwnedPartition(*each) for each in self._named(self.owned)]
        metadata = b"\0\1" + encode(Subscription(list(self.topics), None, owned), 1, False)
        protocols = dict.fromkeys(["cooperative-sticky", "range"] if self.cooperative else ["range"], metadata)
        self._answer = self.story.join(self.id, instance=self.instance, protocols=protocols, version=9)

    def _sync(self):
        self._answer = self.story.sync(
            self.id, self._plan, generation=self.generation, instance=self.instance, protocol=self._protocol
        )

    def _heartbeat(self):
        code = self.story.heartbeat(self.id, generation=self.generation, instance=self.instance)
        if code or self._subscribed != self.topics:
            self._fail(code)

    def _hear(self, answer):
        if answer.error == E.MEMBER_ID_REQUIRED:
            self.id = answer.value.member_id
        elif answer.error:
            self._fail(answer.error)
        elif self._next == self._join:
            self.id, self.generation = answer.value.member_id, answer.value.generation_id
            self._protocol = answer.value.protocol_name
            self._next, self._plan = self._sync, self._lead(answer.value.members)
        else:
            data = answer.value.assignment
            self.told = self._by_id(decode(Assignment, 1, False, data, 2).assigned_partitions if data else [])
            self._next = self._heartbeat if self.owned <= self.told else self._join
            self.owned |= self.told

    def _fail(self, code):
        assert code != E.INCONSISTENT_GROUP_PROTOCOL, "a real client would give up"
        self._next = self._join
        if code not in (E.NONE, E.REBALANCE_IN_PROGRESS):
            self.id, self.owned = self.id if code == E.ILLEGAL_GENERATION else "", set()

    def _lead(self, members):
        asked = {member.member_id: decode(Subscription, 1, False, member.metadata, 2) for member in members}
        owners = {each: member for member in asked for each in self._by_id(asked[member].owned_partitions)}
        plan, given = {}, set()
        for member in sorted(asked):
            wanted = partitions_of(self.story, asked[member].topics) - given
            given |= wanted
            free = self._named(each for each in wanted if owners.get(each, member) == member)
            plan[member] = b"\0\1" + encode(Assignment([Assignment.AssignedPartition(*f) for f in free]), 1, False)
        return plan

    def _named(self, partitions):
        topics = self.story.catalog.by_id
        return [(topics[topic_id].name, [index]) for topic_id, index in sorted(partitions) if topic_id in topics]

    def _by_id(self, entries):
        topics = self.story.catalog.by_name
        return {(topics[e.topic].id, index) for e in entries if e.topic in topics for index in e.partitions}


def partitions_in(answer):
    return {(topic.topic_id, i) for topic in answer.value.assignment.topic_partitions for i in topic.partitions}


def partitions_of(story, names):
    topics = [story.catalog.by_name[name] for name in names if name in story.catalog.by_name]
    return {(topic.id, index) for topic in topics for index in range(topic.partitions)}


def settle(story, *members, rounds=12, pause_s=0.1):
    """Lets the members take turns, and returns how many partitions each then has."""
    for _ in range(rounds):
        for member in members:
            member.step()
        story.wait(pause_s)
    return [len(member.owned) for member in members]
