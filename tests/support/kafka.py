"""Real Apache Kafka: a single-node broker on loopback, and its command-line tools."""

import base64
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.support import peers
from tests.support.ports import free_ports
from tests.support.process import ServerProcess

# Quick to start and light on a small machine.
SMALL_JVM = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
# What Kafka's own start script passes.
STOCK_JVM = (
    "-Xmx1G",
    "-Xms1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
)

# The class behind each `kafka-NAME.sh` script.
TOOLS = {
    "acls": "org.apache.kafka.tools.AclCommand",
    "broker-api-versions": "org.apache.kafka.tools.BrokerApiVersionsCommand",
    "cluster": "org.apache.kafka.tools.ClusterTool",
    "configs": "org.apache.kafka.tools.ConfigCommand",
    "console-consumer": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "console-producer": "org.apache.kafka.tools.ConsoleProducer",
    "console-share-consumer": "org.apache.kafka.tools.consumer.ConsoleShareConsumer",
    "consumer-groups": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
    "delete-records": "org.apache.kafka.tools.DeleteRecordsCommand",
    "get-offsets": "org.apache.kafka.tools.GetOffsetShell",
    "groups": "org.apache.kafka.tools.GroupsCommand",
    "leader-election": "org.apache.kafka.tools.LeaderElectionCommand",
    "log-dirs": "org.apache.kafka.tools.LogDirsCommand",
    "reassign-partitions": "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
    "share-groups": "org.apache.kafka.tools.consumer.group.ShareGroupCommand",
    "storage": "kafka.tools.StorageTool",
    "topics": "org.apache.kafka.tools.TopicCommand",
    "transactions": "org.apache.kafka.tools.TransactionsCommand",
}

SCRAM_SESSION_MS = 3_600_000

_SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "group.initial.rebalance.delay.ms": "0",
}


def java_command(main_class: str, classpath: str | None = None, flags: Sequence[str] = SMALL_JVM) -> list[str]:
    """Runs a class with Kafka's jars. Warnings go to stderr, so that stdout is the program's own."""
    logging = f"-Dlog4j2.configurationFile={peers.SOURCES / 'java/log4j2.properties'}"
    return [peers.require("java"), *flags, logging, "-cp", classpath or peers.kafka_classpath(), main_class]


def run_tool(
    name: str, *arguments: str | Path, stdin: str = "", check: bool = True
) -> subprocess.CompletedProcess[str]:
    """Runs `kafka-NAME.sh`. With `check`, a failure raises with the tool's output."""
    command = [*java_command(TOOLS[name]), *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=90, check=False)
    if check and done.returncode != 0:
        raise RuntimeError(f"kafka-{name} exited with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


class KafkaProcess(ServerProcess):
    """Kafka in KRaft mode, with its data under `folder`. Port 0 picks a free port.

    With `scram`, it has a second listener, `scram_port`, on which all must log in. Nodes that `settings` join in
    one quorum need the same `cluster`.
    """

    def __init__(
        self,
        folder: Path,
        *,
        port: int = 0,
        settings: Mapping[str, str] | None = None,
        jvm_flags: Sequence[str] = SMALL_JVM,
        scram: bool = False,
        cluster: uuid.UUID | None = None,
    ) -> None:
        spare, quorum, self.scram_port = free_ports(3)
        super().__init__(port or spare)
        controller = f"127.0.0.1:{quorum}"
        self.data_dir = folder / "data"
        self._jvm_flags = jvm_flags
        self._properties = folder / "server.properties"
        placement = {
            "log.dirs": str(self.data_dir),
            "listeners": f"PLAINTEXT://{self.bootstrap},CONTROLLER://{controller}",
            "controller.quorum.voters": f"1@{controller}",
        }
        if scram:
            placement["listeners"] += f",SASL_PLAINTEXT://127.0.0.1:{self.scram_port}"
            protocols = "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT"
            placement["listener.security.protocol.map"] = protocols
            placement["sasl.enabled.mechanisms"] = "SCRAM-SHA-256,SCRAM-SHA-512"
            placement["listener.name.sasl_plaintext.connections.max.reauth.ms"] = str(SCRAM_SESSION_MS)
            for bits in (256, 512):
                module = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
                placement[f"listener.name.sasl_plaintext.scram-sha-{bits}.sasl.jaas.config"] = module
        folder.mkdir(parents=True, exist_ok=True)
        merged = _SINGLE_NODE | placement | dict(settings or {})
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in merged.items()))
        if not self.data_dir.exists():
            cluster_id = base64.urlsafe_b64encode((cluster or uuid.uuid4()).bytes).decode().rstrip("=")
            run_tool("storage", "format", f"--cluster-id={cluster_id}", "--config", self._properties)

    def start(self) -> None:
        command = java_command("kafka.Kafka", flags=self._jvm_flags)
        self._launch([*command, str(self._properties)], "Kafka Server started")


def table(output, *columns):
    """The named columns of a printed table, with its rows sorted."""
    header, *rows = [line.split() for line in output.splitlines() if line.strip()]
    return sorted(tuple(row[header.index(column)] for column in columns) for row in rows)
