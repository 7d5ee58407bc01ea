"""Two members of a group share a topic."""

from contextlib import closing

import pytest

from tests.clients.stories import CLIENTS, every_client, one_per_partition, take
from tests.support.outside import PARTITIONS
from tests.support.waiting import wait_until

ALL = set(range(PARTITIONS))


@pytest.fixture
def join(bootstrap, topic, group):
    # A member learns of a rebalance from its heartbeat, and the default is 3 s.
    return lambda client, **settings: closing(client.Member(bootstrap, topic, group, heartbeat_ms=100, **settings))


def settle(*members):
    """Polls until every member has a share and each partition has one owner. No record is due meanwhile."""

    def settled():
        for member in members:
            assert member.poll() == []
        shares = [member.assignment() for member in members]
        return all(shares) and sorted(partition for share in shares for partition in share) == sorted(ALL)

    wait_until(settled, "the rebalance")


def assert_each_reads_its_share(client, bootstrap, topic, value, *members):
    client.produce(bootstrap, topic, one_per_partition(value))
    for member in members:
        share = sorted(member.assignment())
        assert sorted((r.partition, r.value) for r in take(member, len(share))) == [(p, value) for p in share]
        member.commit()


@every_client
def test_an_eager_rebalance_splits_the_partitions_and_leaving_hands_them_back(client, bootstrap, topic, join):
    with join(client) as first:
        settle(first)
        assert_each_reads_its_share(client, bootstrap, topic, b"alone", first)
        with join(client) as second:
            settle(first, second)
            assert set(first.revoked) == ALL
            assert_each_reads_its_share(client, bootstrap, topic, b"shared", first, second)
        settle(first)
        assert_each_reads_its_share(client, bootstrap, topic, b"alone again", first)


@pytest.mark.parametrize("name", ["confluent-kafka", "kafka-python"])  # aiokafka has eager rebalances only.
def test_a_cooperative_rebalance_revokes_only_what_moves(name, bootstrap, topic, join):
    client = CLIENTS[name]
    with join(client, cooperative=True) as first:
        settle(first)
        with join(client, cooperative=True) as second:
            settle(first, second)
            assert set(first.revoked) == second.assignment()
            assert_each_reads_its_share(client, bootstrap, topic, b"shared", first, second)


@every_client
def test_a_static_member_restarts_without_a_rebalance(client, bootstrap, topic, join):
    with join(client, instance_id="stays") as stays:
        settle(stays)
        with join(client, instance_id="restarts") as before:
            settle(stays, before)
            share = before.assignment()
            stays.revoked.clear()
        with join(client, instance_id="restarts") as after:
            settle(stays, after)
            assert after.assignment() == share
            assert_each_reads_its_share(client, bootstrap, topic, b"back", stays, after)
            assert stays.revoked == []


def test_different_clients_share_one_group(bootstrap, topic, join):
    confluent, kafka_python, aio = CLIENTS.values()
    with join(confluent) as first, join(kafka_python) as second, join(aio) as third:
        settle(first, second, third)
        assert_each_reads_its_share(confluent, bootstrap, topic, b"mixed", first, second, third)
