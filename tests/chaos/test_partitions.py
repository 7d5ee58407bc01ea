"""etcd and each broker on a host of its own, with cuts between them. `make chaos` runs this, as root."""

import pytest

from tests.chaos.namespaces import network_of
from tests.chaos.trial import OUTLASTS_A_LEASE, on_trial
from tests.support.cluster import ClusterProcess
from tests.support.etcd import EtcdMember, EtcdProcess
from tests.support.process import BrokerProcess

PORT = 9092
HOSTS = {1: "broker1", 2: "broker2", 3: "broker3"}


class HostedEtcd(EtcdMember):
    def __init__(self, folder, network):
        super().__init__(folder, f"http://{network.addresses['etcd']}:2379", [])
        self._prefix = network.prefix("etcd")

    def _launch(self, command, ready, env):
        return super()._launch([*self._prefix, *command], ready, env)


class HostedBroker(BrokerProcess):
    def __init__(self, folder, network, host, flags):
        super().__init__(folder / host, port=PORT, arguments=[*flags, "--no-auth"], prefix=network.prefix(host))
        self._address = network.addresses[host]

    @property
    def bootstrap(self):
        return f"{self._address}:{self.port}"


@pytest.fixture
def network():
    with network_of(["etcd", *HOSTS.values()]) as network:
        yield network


@pytest.fixture
def cluster(tmp_path, network):
    etcd = EtcdProcess(tmp_path / "etcd")
    etcd.members = [HostedEtcd(tmp_path / "etcd/data", network)]
    cluster = ClusterProcess(tmp_path, etcd=etcd)
    cluster.brokers = {node: HostedBroker(tmp_path, network, host, cluster.flags(node)) for node, host in HOSTS.items()}
    with etcd, cluster.brokers[1], cluster.brokers[2], cluster.brokers[3]:
        yield cluster
    print(cluster.log)


CUTS = {
    "from everything": lambda network, victim, peers: network.cut(victim, [*peers, "etcd", "clients"]),
    "from all but the clients": lambda network, victim, peers: network.cut(victim, [*peers, "etcd"]),
    "from its peers": lambda network, victim, peers: network.cut(victim, peers),
    "from one peer": lambda network, victim, peers: network.cut(victim, peers[:1]),
    "so that it is not heard": lambda network, victim, peers: [network.drop(victim, peer) for peer in peers],
    "so that it hears nothing": lambda network, victim, peers: [network.drop(peer, victim) for peer in peers],
    "so that it cannot call": lambda network, victim, peers: [network.drop(victim, peer, PORT) for peer in peers],
    "so that it cannot be called": lambda network, victim, peers: [network.drop(peer, victim, PORT) for peer in peers],
}


@pytest.mark.timeout(300)
@pytest.mark.parametrize("cut", CUTS)
def test_clients_go_on_and_lose_nothing_when_a_broker_is_cut_off(cluster, network, cut):
    with on_trial(cluster) as trial:
        victim = trial.coordinator()  # It also leads a third of the partitions.
        CUTS[cut](network, HOSTS[victim], [host for node, host in HOSTS.items() if node != victim])
        trial.workload.await_progress()
        assert "the in-sync set is" in cluster.log, "the cut had no effect"
        network.heal()
        trial.await_health()


@pytest.mark.timeout(300)
@pytest.mark.parametrize("count", [1, 3], ids=["one broker", "all brokers"])
def test_clients_go_on_and_lose_nothing_when_etcd_is_out_of_reach_of(cluster, network, count):
    with on_trial(cluster) as trial:
        network.cut("etcd", list(HOSTS.values())[:count])
        trial.workload.await_writes(OUTLASTS_A_LEASE)
        trial.workload.await_progress()
        network.heal()
        trial.await_health()
