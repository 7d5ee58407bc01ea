"""`lb backup` and `lb restore` as an admin runs them, against real processes."""

import json
import os
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from logbroker import blocking
from tests.support import bank
from tests.support.certificates import Authority
from tests.support.clerk import Clerk
from tests.support.cluster import ClusterProcess
from tests.support.command import Command, run_lb
from tests.support.local import ADMIN_PASSWORD
from tests.support.process import BrokerProcess
from tests.support.waiting import wait_until

BULK = [os.urandom(500_000)] * 80


def lb(*arguments, **options):
    done = run_lb(*arguments, **options)
    return done.stderr if done.returncode else done.stdout


def read(client, topic, **options):
    with client.replay(topic, **options) as records:
        return list(records)


class Bank:
    """Tellers and a worker that never stop, a transaction that stays open, and enough to copy to take a moment."""

    def __init__(self, running, folder, bootstrap):
        self.client = client = running.enter_context(blocking.connect(bootstrap))
        for topic in (bank.TRANSFERS, bank.ENTRIES, "bulk", "held"):
            client.create_topic(topic, partitions=3)
        self.clerks = [
            running.enter_context(Clerk(folder, kind, role, bootstrap, number))
            for number, (kind, role) in enumerate([("ours", "teller"), ("confluent", "teller"), ("ours", "worker")])
        ]
        with client.producer() as producer:
            for number, value in enumerate(BULK):
                producer.send("bulk", value, partition=number % 3)
        holder = running.enter_context(client.producer(transactional_id="holder", transaction_timeout=300))
        running.enter_context(holder.transaction())
        holder.send("held", "never committed", partition=0).wait()
        with client.producer() as producer:
            producer.send("held", "behind it", partition=0)
        wait_until(lambda: all(clerk.committed() for clerk in self.clerks), "commits", 90)

    def note_acknowledged(self):
        self.filed, self.credited = (
            {name for clerk in team for name in clerk.committed()} for team in (self.clerks[:2], self.clerks[2:])
        )
        self.records = read(self.client, bank.ENTRIES, uncommitted=True)

    def check(self, client):
        assert [record.value for record in read(client, "held")] == ["behind it"]
        assert [record.value for record in read(client, "bulk")] == BULK
        at = {(record.partition, record.offset): record for record in read(client, bank.ENTRIES, uncommitted=True)}
        assert all(at[record.partition, record.offset] == record for record in self.records)
        transfers = read(client, bank.TRANSFERS)
        entries = [json.loads(record.raw_value) for record in read(client, bank.ENTRIES)]
        filed = Counter(json.loads(record.raw_value) for record in transfers)
        assert self.filed <= set(filed)
        assert Counter(name for name, amount in entries if amount < 0) == filed
        offsets = client.describe_group(bank.GROUP).offsets
        assert all((each.committed or 0) <= each.end_offset for each in offsets)
        reached = {each.partition: each.committed or 0 for each in offsets}
        passed = Counter(json.loads(each.raw_value) for each in transfers if each.offset < reached[each.partition])
        assert Counter(name for name, amount in entries if amount > 0) == passed
        assert self.credited <= set(passed)


def until_copying(child, backup):
    """Until the run has begun a piece of its own."""
    before = set(backup.glob("pieces/*"))
    while set(backup.glob("pieces/*")) <= before:
        assert child.poll() is None, child.communicate()
        time.sleep(0.001)


@pytest.mark.lengthy
def test_a_node_under_load_is_restored_to_all_that_it_had_acknowledged(tmp_path):
    backup = tmp_path / "backup"
    with BrokerProcess(tmp_path / "data") as broker, ExitStack() as running:
        lb("backup", backup, "-b", broker.bootstrap)
        load = Bank(running, tmp_path, broker.bootstrap)
        with closing(Command(broker.bootstrap)) as command:
            until_copying(killed := command.start("backup", backup), backup)
            killed.kill()
        assert json.loads(lb("restore", backup, "--data-dir", tmp_path / "earlier", "--json"))["topics"] == 0
        load.note_acknowledged()
        assert "has 4 topics" in lb("backup", backup, "-b", broker.bootstrap)

    assert json.loads(lb("restore", backup, "--data-dir", tmp_path / "new", "--json"))["aborted_transactions"] >= 1
    with BrokerProcess(tmp_path / "new") as broker, blocking.connect(broker.bootstrap) as client:
        load.check(client)


@pytest.mark.lengthy
@pytest.mark.timeout(300)
def test_a_cluster_that_loses_a_broker_meanwhile_is_restored_to_three_brokers(tmp_path, etcd):
    backup = tmp_path / "backup"
    with ClusterProcess(tmp_path / "old", etcd=etcd) as cluster, ExitStack() as running:
        load = Bank(running, tmp_path, cluster.bootstrap)
        load.note_acknowledged()
        with closing(Command(cluster.brokers[1].bootstrap)) as command:
            until_copying(child := command.start("backup", backup), backup)
            cluster.brokers[1].kill()
            assert child.poll() is None
            assert (child.communicate(timeout=90)[1], child.returncode) == ("", 0)

    lb("restore", backup, "--data-dir", tmp_path / "new" / "broker-1")
    with ClusterProcess(tmp_path / "new", size=1, etcd=etcd) as cluster:
        assert "need as many brokers" in lb("cluster", "rebalance", "--replicas", 3, "-b", cluster.bootstrap, status=1)
        cluster.add(), cluster.add()
        lb("cluster", "rebalance", "--replicas", 3, "-b", cluster.bootstrap)
        with blocking.connect(cluster.bootstrap) as client:
            wait_until(lambda: not (status := client.cluster_status()).moving + status.under_replicated, "copies", 60)
            cluster.brokers[1].stop()
            load.check(client)


@pytest.mark.lengthy
def test_only_an_admin_can_back_up_and_users_and_grants_come_back(tmp_path):
    authority = Authority(tmp_path)
    flags = ["--auth", *authority.flags(authority.issue("broker"))]

    def as_user(user, password):
        return {
            "LB_BOOTSTRAP": broker.bootstrap,
            "LB_TLS_CA": str(authority.file),
            "LB_USER": user,
            "LB_PASSWORD": password,
        }

    with BrokerProcess(tmp_path / "data", arguments=flags, env={"LB_ADMIN_PASSWORD": ADMIN_PASSWORD}) as broker:
        admin = as_user("admin", ADMIN_PASSWORD)
        lb("produce", "orders", stdin="espresso\n", **admin)
        lb("user", "add", "reader", "--password-stdin", stdin="a long enough secret\n", **admin)
        lb("acl", "grant", "reader", "--topic", "orders", "--consume", **admin)
        assert "reader" in lb("backup", tmp_path / "refused", status=1, **as_user("reader", "a long enough secret"))
        assert not list(tmp_path.glob("refused/manifest"))
        lb("backup", tmp_path / "backup", **admin)

    lb("restore", tmp_path / "backup", "--data-dir", tmp_path / "new")
    assert "--auth" in lb("serve", "--data-dir", tmp_path / "new", "--listen", "127.0.0.1:0", "--http", "off", status=1)
    with BrokerProcess(tmp_path / "new", arguments=flags) as broker:
        reader = as_user("reader", "a long enough secret")
        assert "espresso" in lb("consume", "orders", **reader)
        lb("produce", "orders", stdin="latte\n", status=1, **reader)
