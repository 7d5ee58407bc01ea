"""Sends the same request to real Kafka and to `lb serve`, and compares the whole replies.

    @every_version(HeartbeatRequest)               # One run per version; this is what the coverage test counts.
    def test_a_stranger_is_refused(both):
        reply = both.call(HeartbeatRequest(both.name("group"), 1, "nobody"))
        assert reply.error_code == ErrorCode.UNKNOWN_MEMBER_ID      # Shows that the case is the one intended.

`call` fails unless the replies are equal in their normal form (`normal_form.py`), and returns ours. Ids that a broker
makes up come back as stand-ins: put one in a later request, and each broker gets its own id. A connection that is
closed instead gives `CLOSED`.

- A request that waits: `sent = both.send(request)`, then other calls on `both.connect()`, then `both.receive(sent)`.
- Kafka applies some changes after it has replied: `both.until(request, condition)` polls until each reply meets it.
- Other tests share the brokers: take names from `both.name`, and give `narrow=` a function that drops the others'
  entries from a reply that lists everything.
- A difference on purpose: `differs=Deliberate("its-name", error_code=(kafka's, ours))`, and a row of that name in
  docs/compatibility.md. Fields that are not named must still be equal.
"""

import uuid
from contextlib import ExitStack

import pytest
from msgspec.structs import asdict

from logbroker.wire.messages.cluster import MetadataRequest
from logbroker.wire.messages.fetch import ListOffsetsRequest
from logbroker.wire.messages.topics import CreateTopicsRequest
from logbroker.wire.schema import Message
from tests.interop.differential.normal_form import NormalForm
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until

CLOSED = "the connection was closed"
EXERCISED = set()
"""Each request type and version that an imported test has promised to compare. The `both` fixture holds it to that."""


def every_version(request_type, since=0, until=2**15):
    """Runs the test once per version, in which `both` then sends requests of this type. It is `both.version`."""
    versions = range(max(since, request_type.api.oldest), min(until, request_type.api.newest) + 1)
    cases = [(request_type, version) for version in versions]
    EXERCISED.update(cases)
    return pytest.mark.parametrize("both", cases, indirect=True, ids=[f"v{version}" for version in versions])


class Deliberate:
    """Gives for each field that differs, at any depth, Kafka's value and ours; `reply` is the whole outcome.

    A function in place of a value is a condition on it. Combine two differences in one reply with a tuple.
    """

    def __init__(self, name, /, **fields):
        self.name = name
        self.fields = fields

    def explains(self, field, outcomes):
        return field in self.fields and all(
            expected(actual) if callable(expected) else expected == actual
            for expected, actual in zip(self.fields[field], outcomes, strict=True)
        )


def compare(kafka, ours, differs=()):
    """Fails unless the outcomes differ in all the declared ways and in no other."""
    declared = differs if isinstance(differs, tuple) else (differs,)
    unseen = {(difference.name, field) for difference in declared for field in difference.fields}
    faults = []

    def walk(path, field, theirs, mine):
        if theirs == mine:
            return
        if known := [difference for difference in declared if difference.explains(field, (theirs, mine))]:
            unseen.difference_update((difference.name, field) for difference in known)
        elif isinstance(theirs, Message) and type(theirs) is type(mine):
            for name, part in asdict(theirs).items():
                walk(f"{path}.{name}", name, part, getattr(mine, name))
        elif isinstance(theirs, list) and isinstance(mine, list) and len(theirs) == len(mine):
            for index, parts in enumerate(zip(theirs, mine, strict=True)):
                walk(f"{path}[{index}]", None, *parts)
        else:
            faults.append(f"{path}: Kafka {theirs!r:.600}, ours {mine!r:.600}")

    walk("reply", "reply", kafka, ours)
    faults += [f"{name}: {field} does not differ as declared" for name, field in sorted(unseen)]
    if faults:
        raise AssertionError("\n".join([*faults, f"Kafka: {kafka!r:.1500}", f"ours:  {ours!r:.1500}"]))


class Side:
    """One connection to one of the brokers."""

    def __init__(self, connection, form):
        self.connection = connection
        self.form = form

    def send(self, request, version):
        try:
            return self.connection.send(self.form.request(request), version)
        except ConnectionError:
            return None

    def receive(self, sent, narrow=None):
        try:
            reply = self.connection.receive(sent) if sent else CLOSED
        except ConnectionError:
            return CLOSED
        return self.form.reply(narrow(reply) if narrow and reply is not CLOSED else reply)

    def call(self, request, version=None, narrow=None):
        return self.receive(self.send(request, version), narrow)


class Both(ExitStack):
    """A connection to Kafka and one to our broker."""

    def __init__(self, brokers, request_type=None, version=None, parent=None):
        super().__init__()
        self.version = version
        self.compared = parent.compared if parent else set()
        self.prefix = parent.prefix if parent else f"t{uuid.uuid4().hex[:10]}-"
        self._brokers = brokers
        self.request_type = request_type
        forms = [side.form for side in parent.sides] if parent else [NormalForm(broker.port) for broker in brokers]
        connections = [self.enter_context(RawConnection(broker.bootstrap)) for broker in brokers]
        self.kafka, self.ours = self.sides = list(map(Side, connections, forms))

    def connect(self):
        """Another pair of connections, with the same names and stand-ins. It is closed with this one."""
        return self.enter_context(Both(self._brokers, self.request_type, self.version, parent=self))

    def name(self, word):
        return self.prefix + word

    def call(self, request, version=None, *, differs=(), narrow=None):
        return self.receive(self.send(request, version), differs=differs, narrow=narrow)

    def send(self, request, version=None):
        version = self._version_of(request, version)
        return request, version, [side.send(request, version) for side in self.sides]

    def receive(self, sent, *, differs=(), narrow=None):
        request, version, tickets = sent
        outcomes = [side.receive(ticket, narrow) for side, ticket in zip(self.sides, tickets, strict=True)]
        return self._compared(request, version, outcomes, differs)

    def until(self, request, condition, version=None, *, differs=(), narrow=None):
        """For a request that changes nothing until it meets the condition."""
        version = self._version_of(request, version)

        def settled(side):
            return wait_until(lambda: condition(reply := side.call(request, version, narrow)) and reply, repr(request))

        return self._compared(request, version, list(map(settled, self.sides)), differs)

    def send_bytes(self, data):
        for side in self.sides:
            side.connection.socket.sendall(data)

    def create_topic(self, word="topic", partitions=1, settings=None):
        """Its Metadata entry, with `name` and `topic_id`, once both brokers lead all its partitions."""
        name = self.name(word)
        configs = [CreateTopicsRequest.Config(*item) for item in (settings or {}).items()]
        request = CreateTopicsRequest([CreateTopicsRequest.Topic(name, partitions, 1, [], configs)])
        assert self.call(request, 4).topics[0].error_code == 0
        return self.await_topic(name, partitions)

    def await_topic(self, name, partitions=1):
        latest = [ListOffsetsRequest.Partition(index, timestamp=-1) for index in range(partitions)]
        request = ListOffsetsRequest(-1, topics=[ListOffsetsRequest.Topic(name, latest)])
        self.until(request, lambda reply: not any(p.error_code for p in reply.topics[0].partitions), 1)
        return self.call(MetadataRequest([MetadataRequest.Topic(name=name)], False), 12).topics[0]

    def _version_of(self, request, version):
        if version is not None:
            return version
        return self.version if type(request) is self.request_type else request.api.newest

    def _compared(self, request, version, outcomes, differs):
        # If only one side showed a new id, the next must still get the same stand-in on both.
        self.kafka.form.ids_seen = self.ours.form.ids_seen = max(side.form.ids_seen for side in self.sides)
        try:
            compare(*outcomes, differs)
        except AssertionError as error:
            error.add_note(f"version {version} of {request!r:.1000}")
            raise
        self.compared.add((type(request), version))
        return outcomes[1]
