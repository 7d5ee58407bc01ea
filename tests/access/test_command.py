"""`lb acl` on a cluster: a change is in force on every broker when the command returns."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer

from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.cluster import MetadataRequest
from tests.support.cluster import ClusterProcess
from tests.support.command import printed, run_lb_here
from tests.support.local import ADMIN_PASSWORD
from tests.support.logins import WITH_AUTH, raw_as, user_request
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, etcd):
    with ClusterProcess(tmp_path_factory.mktemp("access"), 2, etcd=etcd, **WITH_AUTH) as running:
        yield running


@pytest.fixture
def lb(cluster, capfd, monkeypatch):
    def run(line, status=0, user="admin"):
        for name, value in {"BOOTSTRAP": cluster.bootstrap, "USER": user, "PASSWORD": ADMIN_PASSWORD}.items():
            monkeypatch.setenv(f"LB_{name}", value)
        return printed(run_lb_here(capfd, *line.split(), status=status))

    return run


@pytest.mark.lengthy
def test_granting_and_revoking(cluster, lb):
    def codes():
        return {
            raw.call(MetadataRequest([MetadataRequest.Topic(name="a.b")], False)).topics[0].error_code for raw in ann
        }

    with raw_as(cluster.brokers[1].bootstrap) as raw:
        raw.call(user_request("ann", ADMIN_PASSWORD))
    lb("topic create a.b")
    lb("acl grant bob --monitor")  # Once this has reached both brokers, so have the user and the topic.
    with raw_as(cluster.brokers[1].bootstrap, "ann") as first, raw_as(cluster.brokers[2].bootstrap, "ann") as second:
        ann = first, second
        for _ in range(5):
            assert " ".join(lb("acl grant ann --topic a.* --consume").split()).endswith("ann allow read topic a.* *")
            assert codes() == {0}
            assert "a.*" in lb("acl revoke ann --topic a.* --consume")
            assert codes() == {ErrorCode.TOPIC_AUTHORIZATION_FAILED}
    lb("acl grant ann --operation create")
    assert json.loads(lb("acl list ann --json")) == [
        {
            "user": "ann", "permission": "allow", "operation": "create", "resource": "cluster", "name": "kafka-cluster",
            "is_prefix": False, "host": "*",
        }
    ]  # fmt: skip
    assert lb("acl list", 1, user="ann").startswith("error: user 'ann' lacks describe on the cluster\nAn admin can")
    assert "has no such ACLs" in lb("acl revoke ann --topic a.b --consume", 1)
    assert "name a right" in lb("acl grant ann --topic t", 2)
    assert "no meaning for the group" in lb("acl grant ann --topic t --group g --produce", 2)
    assert "no other right" in lb("acl revoke ann --all --topic t", 2)
    lb("acl revoke ann --all")
    assert "ann" not in lb("acl list")
    line = "user 'admin' at 127.0.0.1 removed the ACL: allow 'User:ann' to create cluster"
    wait_until(lambda: any(line in broker.log for broker in cluster.brokers.values()), "the audit line")


@pytest.mark.lengthy
def test_the_commands_of_each_job_need_only_its_right(cluster, lb, tmp_path):
    (rows := tmp_path / "rows.jsonl").write_text('{"n": 1}\n')
    lb("topic create old")
    lb("queue create jobs")
    jobs = {
        "writer": (
            "--topic old --topic new --queue jobs --produce",
            f"produce old {rows}",
            f"produce new {rows}",
            f"queue put jobs {rows}",
            "queue position jobs jobs:0:0",
        ),
        "reader": (
            "--topic old --group g --consume",
            "consume old --group g",
            "consume old --key k",
            f"export old {tmp_path}/out.csv",
            "lag",
            "group describe g",
            "group reset g --to earliest --yes",
        ),
        "worker": ("--queue jobs --consume", "work jobs --until-empty -- true", "queue describe jobs"),
        "watcher": (
            "--monitor",
            "lag",
            "topic describe old",
            "group list",
            "queue list",
            "quota list",
            "cluster status",
        ),
    }
    for user, (rights, *commands) in jobs.items():
        with raw_as(cluster.brokers[1].bootstrap) as raw:
            raw.call(user_request(user, ADMIN_PASSWORD))
        lb(f"acl grant {user} {rights}")
        for command in commands:
            lb(command, user=user)


@pytest.mark.lengthy
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_librdkafka_works_with_the_same_grants_and_is_told_of_a_revocation(cluster, lb, protocol):
    name = f"stock-{protocol}"
    with raw_as(cluster.brokers[1].bootstrap) as raw:
        raw.call(user_request(name, ADMIN_PASSWORD))
    lb(f"acl grant {name} --topic {name} --group {name} --transactional-id {name} --produce --consume")
    login = {"bootstrap.servers": cluster.bootstrap, "security.protocol": "SASL_PLAINTEXT"}
    login |= {"sasl.mechanism": "SCRAM-SHA-256", "sasl.username": name, "sasl.password": ADMIN_PASSWORD}
    with closing(Producer(login | {"transactional.id": name})) as producer:
        producer.init_transactions(30)
        producer.begin_transaction()
        producer.produce(name, b"v")
        producer.commit_transaction(30)
    joining = {"group.id": name, "group.protocol": protocol, "auto.offset.reset": "earliest"}
    with closing(Consumer(login | joining)) as consumer:
        consumer.subscribe([name])
        assert consumer.poll(30).value() == b"v"
        consumer.commit(asynchronous=False)
        lb(f"acl revoke {name} --topic {name} --consume")
        assert consumer.poll(30).error().code() == ErrorCode.TOPIC_AUTHORIZATION_FAILED
