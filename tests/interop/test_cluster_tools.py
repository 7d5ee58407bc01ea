"""Kafka's reassignment and election tools, and `lb cluster`, on three real brokers."""

import json
import re
from contextlib import closing
from random import Random

import pytest

from tests.support.cluster import ClusterProcess
from tests.support.command import Command
from tests.support.kafka import run_tool
from tests.support.waiting import wait_until


@pytest.fixture
def cluster(tmp_path):
    with ClusterProcess(tmp_path, racks="abc") as running:
        yield running
    assert "Traceback" not in running.log


@pytest.fixture
def lb(cluster):
    with closing(Command(cluster.bootstrap)) as command:
        yield command


@pytest.fixture
def tool(cluster):
    def run(command_line):
        name, *arguments = command_line.split()
        bootstrap = ",".join(broker.bootstrap for broker in cluster.brokers.values() if broker.running)
        done = run_tool(name, *arguments, "--bootstrap-server", bootstrap)
        assert not re.search("Exception|Error", done.stdout + done.stderr), done
        return done.stdout

    return run


def partition(lb):
    return json.loads(lb("topic", "describe", "t", "--json").stdout)["partitions"][0]


def status(lb):
    with lb.start("cluster", "status", "--json") as child:
        return json.loads(child.communicate(timeout=60)[0])


def test_reassign_partitions(lb, tool, tmp_path):
    plan, topics = tmp_path / "plan.json", tmp_path / "topics.json"
    reassign = f"reassign-partitions --reassignment-json-file {plan}"
    lb("topic", "create", "t", "-r", 1)
    lines = [Random(number).randbytes(500).hex() for number in range(3000)]
    lb("produce", "t", "--format", "lines", stdin="\n".join(lines))
    assert partition(lb)["replicas"] == [1]

    topics.write_text(json.dumps({"version": 1, "topics": [{"topic": "t"}]}))
    plan.write_text(
        tool(f"reassign-partitions --generate --topics-to-move-json-file {topics} --broker-list 2").split()[-1]
    )
    assert "throttle limit was set to 1000 B/s" in tool(f"{reassign} --execute --throttle 1000")
    assert "t-0: replicas: 2,1. adding: 2. removing: 1." in tool("reassign-partitions --list")
    assert "Successfully cancelled" in tool(f"{reassign} --cancel")
    wait_until(lambda: partition(lb)["replicas"] == [1], "the move to be called off")

    tool(f"{reassign} --execute --throttle 100000000")
    wait_until(lambda: partition(lb)["replicas"] == [2], "the move")
    verdict = tool(f"{reassign} --verify")
    assert "t-0 is completed" in verdict
    assert "Clearing broker-level throttles" in verdict
    assert status(lb)["move_rate"] == 50_000_000
    assert lb("consume", "t").stdout.split() == lines


def test_leader_election(cluster, lb, tool):
    election = "leader-election --topic t --partition 0 --election-type"
    tool("configs --alter --entity-type brokers --entity-default --add-config auto.leader.rebalance.enable=false")
    lb("topic", "create", "t", "-r", 2, "--set", "min.insync.replicas=1")
    first, second = (cluster.brokers[node] for node in partition(lb)["replicas"])
    lb("produce", "t", stdin="kept")
    first.stop()
    first.start()
    wait_until(lambda: len(partition(lb)["in_sync"]) == 2, "the restarted broker to catch up")
    assert partition(lb)["leader"] == 2
    assert "Successfully completed leader election (PREFERRED)" in tool(f"{election} preferred")
    assert partition(lb)["leader"] == 1

    second.stop()
    lb("produce", "t", stdin="lost")
    first.stop()
    second.start()
    wait_until(lambda: [p for p in status(lb)["offline"] if p["stale_ends"]], "the stale copy's report")
    assert re.search(r"t +0 +1,2 +1 +2@1 +no replica", lb("cluster", "status", status=1).stdout)
    assert "from offset 1 on, even acknowledged ones, which broker 1" in lb("cluster", "elect", "t", 0, status=1).stderr
    assert "Successfully completed leader election (UNCLEAN)" in tool(f"{election} unclean")
    assert lb("consume", "t").stdout == "kept\n"
    assert "Under-replicated: 1 partition" in lb("cluster", "status", status=1).stdout


def test_drain_rebalance_and_elect(cluster, lb):
    def replicas():
        return [broker["replicas"] for broker in status(lb)["brokers"]]

    lb("topic", "create", "t", "-p", 3, "-r", 2)
    lb("produce", "t", stdin="a\nb\nc")
    assert lb("cluster", "drain", 1, "--rate", "10MB").stdout == "Broker 1 is drained.\n"
    assert re.search(r"^1 +\S+ +a +running,drained +0 +0$", lb("cluster", "status").stdout, re.M)
    assert "nowhere to go" in lb("cluster", "drain", 2, status=1).stderr
    lb("cluster", "drain", 1, "--undo")
    assert re.search(r"Would change \d partitions, copying 2 replicas", lb("cluster", "rebalance", "--dry-run").stdout)
    assert replicas() == [0, 3, 3]
    lb("cluster", "rebalance")
    assert (replicas(), status(lb)["move_rate"]) == ([2, 2, 2], 10_000_000)
    assert sorted(lb("consume", "t").stdout.split()) == ["a", "b", "c"]

    # A partition's only copy is gone for good: it starts again, empty, on another broker.
    lb("topic", "create", "u", "-r", 1)
    (node,) = json.loads(lb("topic", "describe", "u", "--json").stdout)["partitions"][0]["replicas"]
    cluster.brokers[node].stop()
    assert "cannot move" in lb("cluster", "drain", node, "--timeout", "2s", status=1).stderr
    assert "from offset 0 on are lost" in lb("cluster", "elect", "u", 0, "--yes").stdout
    lb("cluster", "drain", node)
    lb("cluster", "status")
