"""A real cluster under a workload: the faults that need no root, and the verdict at the end."""

import os
import signal
import time
from contextlib import contextmanager

from logbroker.wire.batch import read_records, split_batches
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.cluster import MetadataRequest
from logbroker.wire.messages.groups import FindCoordinatorRequest
from tests.chaos.workload import GROUP, PARTITIONS, TOPIC, Workload
from tests.support.local import BY_NAME, create_request, fetch_request
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until

OUTLASTS_A_LEASE = 1100
"""Records for each partition. At the workload's greatest pace they take longer than a broker's lease lasts."""


class Trial:
    """Every broker leads some partitions and follows the rest. Each fault ends with the cluster whole again."""

    def __init__(self, cluster, workload, connect=RawConnection):
        self._connect = connect
        self.cluster = cluster
        self.workload = workload

    def coordinator(self):
        return wait_until(lambda: max(self.ask(1, FindCoordinatorRequest(GROUP), 3).node_id, 0), "a coordinator")

    def leader(self, partition=0):
        return wait_until(lambda: max(self._partitions(1)[TOPIC, partition].leader_id, 0), "a leader")

    def kill(self, node):
        self.cluster.brokers[node].kill()
        self.workload.await_progress()
        self.cluster.brokers[node].start()
        self.await_health()

    def kill_all(self):
        for broker in self.cluster.brokers.values():
            broker.kill()
        for broker in self.cluster.brokers.values():
            broker.start()
        self.workload.await_progress()
        self.await_health()

    def freeze(self, node):
        os.kill(self.cluster.brokers[node].pid, signal.SIGSTOP)
        self.workload.await_progress()
        os.kill(self.cluster.brokers[node].pid, signal.SIGCONT)
        self.await_health()

    def kill_etcd(self, records):
        """Leaders go on without it."""
        self.cluster.etcd.kill()
        self.workload.await_writes(records)
        self.workload.await_progress()
        self.cluster.etcd.start()
        self.await_health()

    def restart_each(self):
        for broker in self.cluster.brokers.values():
            assert broker.stop() == 0
            self.workload.await_writes()
            broker.start()
            self.await_health()

    def await_health(self):
        wait_until(lambda: all(map(self.seems_whole, self.cluster.brokers)), "every replica to be in sync", 60)

    def seems_whole(self, node):
        time.sleep(0.03)  # So that asking again and again leaves the brokers time to catch up.
        partitions = self._partitions(node)
        return (TOPIC, 0) in partitions and all(
            each.leader_id > 0 and sorted(each.isr_nodes) == sorted(self.cluster.brokers)
            for each in partitions.values()
        )

    def check(self):
        self.await_health()
        assert not self.workload.failures
        logs = {partition: self._read(partition) for partition in range(PARTITIONS)}
        self.workload.history.check(logs, self.workload.committed_offsets())
        first, *others = self.cluster.brokers.values()
        assert len(_segments(first)) > PARTITIONS
        wait_until(lambda: all(_segments(other) == _segments(first) for other in others), "identical replicas")
        assert "Traceback" not in self.cluster.log

    def ask(self, node, request, version=None):
        with self._connect(self.cluster.brokers[node].bootstrap) as connection:
            return connection.call(request, version)

    def _partitions(self, node):
        topics = self.ask(node, MetadataRequest(None)).topics
        return {(topic.name, each.partition_index): each for topic in topics for each in topic.partitions}

    def _read(self, partition):
        log = {}

        def reaches_the_end():
            reply = self.ask(self.leader(partition), fetch_request(TOPIC, {partition: len(log)}), BY_NAME)
            (answer,) = reply.responses[0].partitions
            for header, batch in split_batches(answer.records or b""):
                log.update((record[0], record[3]) for record in read_records(header, batch))
            return answer.error_code == ErrorCode.NONE and len(log) == answer.high_watermark

        wait_until(reaches_the_end, f"the end of partition {partition}")
        return log


@contextmanager
def on_trial(cluster, java=False, secured=None):
    """Runs the workload during the block, and then checks all that its clients were told."""
    trial = Trial(cluster, Workload(cluster.bootstrap, java, secured), secured.raw if secured else RawConnection)
    wait_until(lambda: len(trial.ask(1, MetadataRequest([])).brokers) == len(cluster.brokers), "the brokers to meet")
    (created,) = trial.ask(1, create_request(TOPIC, PARTITIONS, {"segment.bytes": 2**20})).topics
    assert created.error_code == ErrorCode.NONE
    trial.await_health()
    with trial.workload.running():
        yield trial
        trial.workload.await_progress()
    trial.check()


def _segments(broker):
    return {path.relative_to(broker.data_dir): path.read_bytes() for path in broker.data_dir.glob("partitions/*/*.log")}
