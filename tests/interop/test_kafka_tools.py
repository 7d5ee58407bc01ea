"""Kafka's own command-line tools."""

import json
import re
from contextlib import closing

import pytest
from confluent_kafka import KafkaException, Producer

from tests.clients.drivers import Record, confluent
from tests.clients.stories import one_per_partition, take
from tests.support.kafka import run_tool, table
from tests.support.outside import committed, unique


def write_five(bootstrap, topic):
    """To partition 0, with the timestamps 1000 to 5000."""
    records = [Record(None, b"%d" % n, partition=0, timestamp_ms=1000 * (n + 1)) for n in range(5)]
    confluent.produce(bootstrap, topic, records)


def test_topics(tool):
    name = unique("topic")
    tool(f"topics --create --topic {name} --partitions 2 --config retention.ms=60000")
    assert "already exists" in tool(f"topics --create --topic {name}", check=False)
    tool(f"topics --alter --topic {name} --partitions 3")
    summary, *partitions = tool(f"topics --describe --topic {name}").splitlines()
    assert re.search(r"PartitionCount: 3\s+ReplicationFactor: 1\s+Configs: .*retention.ms=60000", summary)
    states = [re.search(r"Partition: (\d)\s+Leader: (\d+)\s+Replicas: \2\s+Isr: \2\b", line) for line in partitions]
    assert [state and state[1] for state in states] == ["0", "1", "2"]
    assert name in tool("topics --list").split()
    tool(f"topics --delete --topic {name}")
    assert name not in tool("topics --list").split()


def test_configs(tool, topic):
    def described(options=""):
        return dict(re.findall(r"^\s+(\S+)=(\S*) sensitive=false", tool(f"{configs} --describe {options}"), re.M))

    configs = f"configs --entity-type topics --entity-name {topic}"
    tool(f"{configs} --alter --add-config retention.ms=60000,retention.bytes=4096")
    assert described() == {"retention.ms": "60000", "retention.bytes": "4096"}
    tool(f"{configs} --alter --delete-config retention.ms")
    assert "InvalidConfigurationException" in tool(f"{configs} --alter --add-config retension.ms=1", check=False)
    assert described("--all").items() >= {"retention.ms": "604800000", "retention.bytes": "4096"}.items()


def test_configs_of_the_broker(tool, admin):
    (node,) = admin.list_topics(timeout=10).brokers
    output = tool(f"configs --entity-type brokers --entity-name {node} --describe --all")
    assert re.search(r"^\s+num.partitions=1 ", output, re.M)


def test_console_producer_and_consumer(tool, admin, topic, group):
    lines = [f"unit:kw\tturbine-{n}\treading {n}" for n in range(50)]
    parse = "--reader-property parse.key=true --reader-property parse.headers=true"
    show = "--formatter-property print.key=true --formatter-property print.headers=true"
    tool(f"console-producer --topic {topic} {parse}", stdin="\n".join(lines))
    output = tool(f"console-consumer --topic {topic} --group {group} --from-beginning --max-messages 50 {show}")
    assert sorted(output.splitlines()) == sorted(lines)
    assert sum(committed(admin, group).values()) == 50


def test_console_consumer_from_an_offset_inside_a_batch(tool, bootstrap, topic):
    write_five(bootstrap, topic)
    assert tool(f"console-consumer --topic {topic} --partition 0 --offset 3 --max-messages 2").split() == ["3", "4"]


def test_consumer_groups_shows_a_live_group(tool, bootstrap, topic, group):
    confluent.produce(bootstrap, topic, one_per_partition(b"v"))
    with closing(confluent.Member(bootstrap, topic, group)) as member:
        take(member, 3)
        member.commit()
        write_five(bootstrap, topic)
        describe = f"consumer-groups --describe --group {group}"
        assert table(tool(describe), "PARTITION", "CURRENT-OFFSET", "LAG", "CLIENT-ID") == [
            ("0", "1", "5", "rdkafka"),
            ("1", "1", "0", "rdkafka"),
            ("2", "1", "0", "rdkafka"),
        ]
        assert table(tool(f"{describe} --members"), "HOST", "#PARTITIONS") == [("/127.0.0.1", "3")]
        assert tool(f"{describe} --state").split()[-3:] == ["range", "Stable", "1"]
        assert (group, "Stable") in table(tool("consumer-groups --list --state stable"), "GROUP", "STATE")
        assert "GroupNotEmptyException" in tool(f"consumer-groups --delete --group {group}", check=False)


def test_consumer_groups_resets_and_deletes(tool, bootstrap, admin, topic, group):
    write_five(bootstrap, topic)
    groups = f"consumer-groups --group {group}"
    tool(f"{groups} --reset-offsets --topic {topic} --to-latest --execute")
    assert committed(admin, group) == {0: 5, 1: 0, 2: 0}
    tool(f"{groups} --reset-offsets --topic {topic}:0 --to-datetime 1970-01-01T00:00:02.500Z --execute")
    tool(f"{groups} --delete-offsets --topic {topic}:1")
    assert committed(admin, group) == {0: 2, 2: 0}
    assert group in tool("consumer-groups --list").split()
    assert "successful" in tool(f"{groups} --delete")
    assert group not in tool("consumer-groups --list").split()


def test_get_offsets_and_delete_records(tool, bootstrap, topic, tmp_path):
    def offsets(time):
        return tool(f"get-offsets --topic {topic} --time {time}").replace(f"{topic}:", "").split()

    write_five(bootstrap, topic)
    assert offsets("latest") == ["0:5", "1:0", "2:0"]
    assert offsets("2500") == ["0:2"]
    plan = tmp_path / "trim.json"
    plan.write_text(json.dumps({"version": 1, "partitions": [{"topic": topic, "partition": 0, "offset": 3}]}))
    assert "low_watermark: 3" in tool(f"delete-records --offset-json-file {plan}")
    assert offsets("earliest") == ["0:3", "1:0", "2:0"]


def test_log_dirs(tool, bootstrap, topic):
    write_five(bootstrap, topic)
    (broker,) = json.loads(tool(f"log-dirs --describe --topic-list {topic}").splitlines()[-1])["brokers"]
    (folder,) = broker["logDirs"]
    holds_data = {entry["partition"]: entry["size"] > 0 for entry in folder["partitions"]}
    assert holds_data == {f"{topic}-0": True, f"{topic}-1": False, f"{topic}-2": False}


def test_cluster(tool, admin, bootstrap):
    assert tool("cluster cluster-id").split()[-1] == admin.list_topics(timeout=10).cluster_id
    assert table(tool("cluster list-endpoints"), "HOST", "PORT") == [tuple(bootstrap.split(":"))]


def test_broker_api_versions(tool):
    usable = re.findall(r"(\w+)\(\d+\): [\d to]+ \[usable: \d+\]", tool("broker-api-versions"))
    assert {"Produce", "Fetch", "ListOffsets", "Metadata", "JoinGroup", "OffsetCommit", "CreateTopics"} <= set(usable)


def test_transactions(bootstrap, topic):
    name, place = unique("producer"), f"--topic {topic} --partition 0"
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": name, "transaction.timeout.ms": 600_000})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topic, b"open", partition=0, timestamp=1000)  # Old enough to be suspected of hanging.
    assert producer.flush(30) == 0

    def run(command_line):
        return run_tool("transactions", "--bootstrap-server", bootstrap, *command_line.split()).stdout

    def open_since():
        return table(run(f"describe-producers {place}"), "CurrentTransactionStartOffset")

    assert (name, "Ongoing") in table(run("list"), "TransactionalId", "TransactionState")
    assert table(run(f"describe --transactional-id {name}"), "TopicPartitions") == [(f"{topic}-0",)]
    assert open_since() == [("0",)]
    assert table(run(f"find-hanging --topic {topic}"), "Topic") == []  # Its coordinator knows of it.
    run(f"abort {place} --start-offset 0")
    assert open_since() == [("None",)]
    run(f"forceTerminateTransaction --transactionalId {name}")
    with pytest.raises(KafkaException, match="fenced"):
        producer.commit_transaction(30)
