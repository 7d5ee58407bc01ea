"""confluent-kafka, the Java client and franz-go under the server-side group protocol (KIP-848).

`busy_group` checks that each record is handled once and no partition ever has two owners. `settle` checks with the
broker that each member speaks the protocol, and the group uses the assignor, that was asked for.
"""

import re

import pytest
from confluent_kafka import ConsumerGroupType

from tests.interop.members import PARTITIONS, PROGRAMS, busy_group
from tests.support.cluster import ClusterProcess
from tests.support.kafka import run_tool, table
from tests.support.outside import committed

CLIENTS = list(PROGRAMS)

pytestmark = pytest.mark.timeout(300)


@pytest.mark.parametrize("assignor", ["uniform", "range"])
@pytest.mark.parametrize("client", CLIENTS)
def test_members_join_and_leave(client, assignor, bootstrap, tmp_path):
    with busy_group(bootstrap, tmp_path) as group:
        first = group.join(client, assignor)
        group.settle()
        second = group.join(client, assignor)
        group.settle()
        assert sorted(group.journal.revoked[first.name]) == sorted(group.journal.share(second)), "only what moves"
        group.join(client, assignor)
        group.leave(first)
        group.settle()


def test_different_clients_share_a_group_and_their_pattern_finds_a_new_topic(bootstrap, tmp_path):
    with busy_group(bootstrap, tmp_path) as group:
        members = [group.join(client, pattern=f"^{group.name}-[0-9]+") for client in CLIENTS]
        group.settle()
        assert all(member.subscribed_topic_regex for member in group.describe().members), "the broker does the matching"
        group.add_topic()
        group.settle()
        group.leave(members[0])
        group.settle()


def test_a_static_member_restarts_and_nothing_else_moves(bootstrap, tmp_path):
    with busy_group(bootstrap, tmp_path) as group:
        members = {client: group.join(client, instance_id=client) for client in CLIENTS}
        group.settle()
        # franz-go 1.22 leaves without naming its instance, so Kafka keeps its place until its session ends.
        for client in "confluent-kafka", "java":
            before = members[client]
            share = group.journal.share(before)
            group.journal.revoked.clear()
            group.leave(before)
            after = group.join(client, instance_id=client)
            group.settle()
            assert group.journal.share(after) == share
            assert list(group.journal.revoked) == [before.name]


@pytest.mark.parametrize(("classic", "modern"), [("range", "range"), ("cooperative-sticky", "uniform")])
def test_a_group_rolls_to_the_new_protocol_and_back(classic, modern, bootstrap, tmp_path):
    with busy_group(bootstrap, tmp_path) as group:
        members = {client: group.join(client, classic, protocol="classic") for client in CLIENTS}
        group.settle()
        for protocol, assignor in ("consumer", modern), ("classic", classic):
            for client in CLIENTS:
                group.leave(members[client])
                group.settle()  # An upgrade refuses the joins that are waiting, and franz-go then gives up its share.
                members[client] = group.join(client, assignor, protocol=protocol)
                group.settle()


def test_kafkas_tool_and_the_admin_client_show_the_group(bootstrap, tmp_path):
    def tool(options):
        output = run_tool("consumer-groups", "--bootstrap-server", bootstrap, *options.split())
        assert not re.search("Exception|Error", output.stdout + output.stderr), output
        return output.stdout

    with busy_group(bootstrap, tmp_path) as group:
        members = [group.join(client, "range") for client in ("confluent-kafka", "franz-go")]
        group.settle()
        owners = sorted((str(partition), name) for (_, partition), name in group.journal.owners.items())
        describe = f"--describe --group {group.name}"
        assert table(tool(describe), "PARTITION", "CLIENT-ID") == owners
        assert tool(f"{describe} --state").split()[-3:] == ["range", "Stable", "2"]
        shares = table(tool(f"{describe} --members --verbose"), "CLIENT-ID", "CURRENT-ASSIGNMENT", "TARGET-ASSIGNMENT")
        for member, row in zip(members, shares, strict=True):
            share = f"{group.topics[0]}:{','.join(partition for partition, name in owners if name == member.name)}"
            assert row == (member.name, share, share)
        assert (group.name, "Consumer") in table(tool("--list --type consumer"), "GROUP", "TYPE")
        described = group.admin.describe_consumer_groups([group.name])[group.name].result()
        assert (described.type, len(described.members)) == (ConsumerGroupType.CONSUMER, 2)
    assert table(tool(describe), "LAG") == [("0",)] * PARTITIONS
    assert "successful" in tool(f"--delete --group {group.name}")
    assert committed(group.admin, group.name) == {}


def test_a_group_outlives_its_coordinator(tmp_path):
    with ClusterProcess(tmp_path) as cluster, busy_group(cluster.bootstrap, tmp_path) as group:
        members = [group.join(client) for client in CLIENTS]
        group.settle()
        group.journal.revoked.clear()
        node, _ = group.coordinator()
        cluster.brokers[node].kill()
        group.settle()
        assert not group.journal.revoked
        group.leave(members[0])
        group.settle()
    assert "Traceback" not in cluster.log
