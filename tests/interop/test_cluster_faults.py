"""Three real brokers on a real etcd under fault after fault, with confluent-kafka and the Java client as witnesses."""

import pytest

from tests.chaos.trial import OUTLASTS_A_LEASE, on_trial
from tests.support.cluster import ClusterProcess


@pytest.mark.timeout(600)
def test_nothing_acknowledged_is_lost_doubled_or_reordered(tmp_path):
    with ClusterProcess(tmp_path) as cluster, on_trial(cluster, java=True) as trial:
        trial.restart_each()
        for partition in range(2):
            trial.kill(trial.coordinator())
            trial.kill(trial.leader(partition))
        trial.freeze(trial.coordinator())
        trial.freeze(trial.leader())
        trial.kill_etcd(OUTLASTS_A_LEASE)
        trial.kill(trial.leader())

        # A broker dies while nobody can be elected, so its partitions wait for etcd.
        victim = cluster.brokers[trial.leader()]
        cluster.etcd.freeze()
        victim.kill()
        cluster.etcd.kill()
        cluster.etcd.start()
        trial.workload.await_progress()
        victim.start()
        trial.await_health()

        trial.kill_all()
