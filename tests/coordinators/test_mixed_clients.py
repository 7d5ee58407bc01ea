"""Real librdkafka consumers of both protocols in one group."""

import pytest
from confluent_kafka import Consumer, ConsumerGroupType, Producer

from tests.support.outside import *  # noqa: F403
from tests.support.outside import PARTITIONS, committed
from tests.support.waiting import wait_until


class Team:
    """Members commit only when they lose a partition, so a refused last commit shows as a record read twice."""

    def __init__(self, bootstrap, group, topic):
        self.members, self.owners, self.read, self.written, self.faults = {}, {}, [], [], []
        self._topic, self._producer = topic, Producer({"bootstrap.servers": bootstrap})
        self._settings = {"bootstrap.servers": bootstrap, "group.id": group, "auto.offset.reset": "earliest"}
        self._settings |= {"auto.commit.interval.ms": 600_000, "fetch.wait.max.ms": 20}

    def add(self, name, settings):
        def assigned(_, partitions):
            self.faults += [f"{each.partition} has two owners" for each in partitions if each.partition in self.owners]
            self.owners |= {each.partition: name for each in partitions}

        def revoked(_, partitions):
            for each in partitions:
                del self.owners[each.partition]

        def lost(consumer, partitions):
            self.faults.append(f"{name} lost its partitions")
            revoked(consumer, partitions)

        self.members[name] = Consumer(self._settings | settings)
        self.members[name].subscribe([self._topic], assigned, revoked, lost)

    def remove(self, name):
        self.members.pop(name).close()

    def work(self):
        """Waits until every member has a share, and a new record in each partition has been read."""
        self._poll_until(lambda: len(self.owners) == PARTITIONS and set(self.owners.values()) == set(self.members))
        for partition in range(PARTITIONS):
            self.written.append(b"%d" % len(self.written))
            self._producer.produce(self._topic, self.written[-1], partition=partition)
        assert self._producer.flush(30) == 0
        self._poll_until(lambda: set(self.read) == set(self.written))
        assert (sorted(self.read), self.faults) == (sorted(self.written), [])

    def _poll_until(self, condition):
        def polled():
            for member in self.members.values():
                if (record := member.poll(0)) is not None:
                    assert record.error() is None
                    self.read.append(record.value())
            return condition()

        wait_until(polled, "the group")


@pytest.fixture
def team(bootstrap, group, topic):
    team = Team(bootstrap, group, topic)
    yield team
    for name in list(team.members):
        team.remove(name)


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_a_group_changes_protocol_twice_and_each_record_is_read_once(team, admin, group, strategy):
    def group_type():
        return admin.describe_consumer_groups([group])[group].result().type

    classic = {"partition.assignment.strategy": strategy, "heartbeat.interval.ms": 100}
    team.add("old", classic)
    team.work()
    team.add("new", {"group.protocol": "consumer"})
    team.work()
    team.add("late", classic)
    team.work()
    assert group_type() == ConsumerGroupType.CONSUMER
    team.remove("new")
    team.work()
    assert group_type() == ConsumerGroupType.CLASSIC
    team.remove("old")
    team.work()
    team.remove("late")
    assert committed(admin, group) == dict.fromkeys(range(PARTITIONS), 5)
