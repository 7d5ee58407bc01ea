"""Three real brokers on a real etcd, with confluent-kafka as the witness. tests/interop has a longer run."""

from tests.chaos.trial import on_trial
from tests.support.cluster import ClusterProcess


def test_nothing_acknowledged_is_lost_to_a_kill_a_freeze_an_etcd_outage_or_a_rolling_restart(tmp_path):
    with ClusterProcess(tmp_path) as cluster, on_trial(cluster) as trial:
        trial.kill(trial.coordinator())
        trial.freeze(trial.leader())
        trial.kill_etcd(records=30)
        trial.restart_each()
