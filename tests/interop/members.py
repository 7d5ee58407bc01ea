"""A group of outside clients, each a process, that read while records keep coming.

The member programs in `peers/` share one command line, and leave the group when their stdin ends:

    BOOTSTRAP TOPIC|^PATTERN GROUP NAME classic|consumer ASSIGNOR INSTANCE_ID

Each prints `NAME assigned|revoked|lost|handled TOPIC PARTITION VALUE` as things happen. All append to one journal, so
its order is the real order.
"""

import itertools
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from confluent_kafka import ConsumerGroupTopicPartitions, Producer
from confluent_kafka.admin import AdminClient, NewTopic

from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.consumer_groups import ConsumerGroupDescribeRequest
from logbroker.wire.messages.groups import FindCoordinatorRequest
from tests.support import peers
from tests.support.kafka import java_command
from tests.support.outside import partition_count, unique
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until

PARTITIONS = 6
MAX_ROUNDS = 10_000
"""Each sends a record to every partition, and takes at least 20 ms."""

PROGRAMS = {
    "confluent-kafka": lambda: [sys.executable, peers.SOURCES / "confluent_member.py"],
    "java": lambda: java_command("GroupMember", peers.java_client_classpath()),
    "franz-go": lambda: [peers.go_program(peers.SOURCES / "franz"), "member"],
}
MEMBER_TYPES = {"classic": 0, "consumer": 1}


@dataclass(frozen=True)
class Member:
    name: str
    protocol: str
    assignor: str
    process: subprocess.Popen


class Journal:
    """What the members have said, checked as it is read: a partition's one owner handles its next record."""

    def __init__(self, file):
        self.owners = {}
        self.handled = Counter()
        self.revoked = defaultdict(list)
        self._file = file
        self._unfinished = ""

    def catch_up(self):
        *lines, self._unfinished = (self._unfinished + self._file.read()).split("\n")
        for line in lines:
            name, event, topic, partition, value = line.split()
            place = topic, int(partition)
            assert event != "lost", line
            assert self.owners.get(place) == (None if event == "assigned" else name), (line, self.owners)
            if event == "assigned":
                self.owners[place] = name
            elif event == "revoked":
                del self.owners[place]
                self.revoked[name].append(place)
            else:
                assert int(value) == self.handled[place], f"{line}, but {self.handled[place]} was due"
                self.handled[place] += 1

    def share(self, member):
        return {place for place, owner in self.owners.items() if owner == member.name}


class Group:
    """Made by `busy_group`. It starts with no members and one topic."""

    def __init__(self, bootstrap, journal_path, cleanup):
        self.name = unique("group")
        self.topics = []
        self.members = []
        self.admin = AdminClient({"bootstrap.servers": bootstrap, "log_level": 2})
        self._bootstrap = bootstrap
        self._cleanup = cleanup
        self._output = cleanup.enter_context(journal_path.open("ab"))
        self.journal = Journal(cleanup.enter_context(journal_path.open()))
        self._numbers = itertools.count(1)
        self._sent = {}
        self._stop_producing = threading.Event()
        self.add_topic()
        self._producing = cleanup.enter_context(ThreadPoolExecutor(1)).submit(self._produce)
        cleanup.callback(self._stop_producing.set)

    def add_topic(self):
        """Its name begins with the group's. Records go to it from now on."""
        topic = f"{self.name}-{len(self.topics)}"
        brokers = len(self._bootstrap.split(","))
        wait_until(lambda: len(self.admin.list_topics(timeout=10).brokers) == brokers, "the brokers to meet")
        self.admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
        wait_until(lambda: partition_count(self.admin, topic) == PARTITIONS, "the new topic")
        self.topics.append(topic)
        self._sent |= {(topic, partition): 0 for partition in range(PARTITIONS)}

    def join(self, client, assignor="uniform", *, protocol="consumer", instance_id="", pattern=None):
        name = f"{client}-{next(self._numbers)}"
        arguments = [self._bootstrap, pattern or self.topics[0], self.name, name, protocol, assignor, instance_id]
        process = subprocess.Popen([*PROGRAMS[client](), *arguments], stdin=subprocess.PIPE, stdout=self._output)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        self.members.append(Member(name, protocol, assignor, process))
        return self.members[-1]

    def leave(self, *members):
        for member in members:
            self.members.remove(member)
            member.process.stdin.close()
        for member in members:
            assert member.process.wait(60) == 0, member.name

    def settle(self):
        """Waits until the members hold even shares, the broker agrees, and each share has had new records handled."""
        self._await(self._is_settled, "the rebalance")
        self._await_handled({place: count + 3 for place, count in self._sent.copy().items()})

    def coordinator(self):
        """Its node id and address, or None while there is none."""
        for address in self._bootstrap.split(","):
            found = _ask(address, FindCoordinatorRequest(self.name), 3)
            if found and found.error_code == ErrorCode.NONE:
                return found.node_id, f"{found.host}:{found.port}"
        return None

    def describe(self):
        """By ConsumerGroupDescribe, which knows only groups under the new protocol. None while no broker can say."""
        coordinator = self.coordinator()
        reply = coordinator and _ask(coordinator[1], ConsumerGroupDescribeRequest([self.name]), 1)
        return reply and reply.groups[0]

    def stop_producing(self):
        """Returns once all that was sent has been handled."""
        self._stop_producing.set()
        self._producing.result()
        self._await_handled(self._sent)

    def finish(self):
        self.stop_producing()
        # A cooperative member that closes during a rebalance, as when another has just left, calls its share lost.
        while len(self.members) > 1 and any(member.assignor == "cooperative-sticky" for member in self.members):
            self.leave(self.members[0])
            self._await(self._is_settled, "the rebalance")
        self.leave(*self.members)
        self.journal.catch_up()
        assert self.journal.handled == self._sent, (self.journal.handled, self._sent)
        reply = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.name)])[self.name].result()
        offsets = {(each.topic, each.partition): each.offset for each in reply.topic_partitions}
        assert offsets == self._sent, (offsets, self._sent)

    def _is_settled(self):
        shares = {member.name: self.journal.share(member) for member in self.members}
        sizes = [len(share) for share in shares.values()]
        if sum(sizes) != len(self._sent) or max(sizes) - min(sizes) > 1 or not (group := self.describe()):
            return False
        modern = [member for member in self.members if member.protocol == "consumer"]
        if not modern:
            return group.error_code == ErrorCode.GROUP_ID_NOT_FOUND
        # A client that quietly fell back to the classic protocol never gets past this.
        expected = {member.name: (MEMBER_TYPES[member.protocol], shares[member.name]) for member in self.members}
        described = {member.client_id: (member.member_type, _places(member.assignment)) for member in group.members}
        return (group.group_state, group.assignor_name, described) == ("Stable", modern[0].assignor, expected)

    def _await_handled(self, counts):
        def reached():
            return all(self.journal.handled[place] >= count for place, count in counts.items())

        self._await(reached, "records to be handled")

    def _await(self, condition, what):
        def check():
            time.sleep(0.05)  # Leaves the processor to the members.
            if self._producing.done():
                self._producing.result()
            for member in self.members:
                assert member.process.poll() is None, f"{member.name} has exited"
            self.journal.catch_up()
            return condition()

        try:
            wait_until(check, what, 40)  # Less than a session, so that no member's expiry can be what settles it.
        except TimeoutError as error:
            error.add_note(f"the members say {self.journal.owners}\nthe broker says {self.describe()}")
            raise

    def _produce(self):
        """Each partition's values count up from 0."""
        failures = []
        producer = Producer({"bootstrap.servers": self._bootstrap, "enable.idempotence": True, "log_level": 2})
        for _ in range(MAX_ROUNDS):
            if self._stop_producing.wait(0.02):
                break
            for (topic, partition), count in self._sent.copy().items():
                producer.produce(topic, str(count), partition=partition, on_delivery=lambda e, _: failures.append(e))
                self._sent[topic, partition] += 1
            producer.poll(0)
        assert producer.flush(30) == 0
        assert not any(failures), set(map(str, failures))


@contextmanager
def busy_group(bootstrap, folder):
    """Leaving the block checks that each record was handled once, in order, and committed."""
    for command in PROGRAMS.values():
        command()  # Built now, and not while the others wait for it.
    with ExitStack() as cleanup:
        group = Group(bootstrap, folder / "journal", cleanup)
        yield group
        group.finish()


def _places(assignment):
    return {(topic.topic_name, index) for topic in assignment.topic_partitions for index in topic.partitions}


def _ask(address, request, version):
    try:
        with RawConnection(address) as connection:
            return connection.call(request, version)
    except ConnectionError:
        return None
