"""etcd and each broker on a host of its own, with cuts between them. `make chaos` runs this, as root."""

import pytest

from tests.chaos.namespaces import network_of
from tests.chaos.trial import OUTLASTS_A_LEASE, on_trial
from tests.support.cluster import ClusterProcess
from tests.support.etcd import EtcdMember, EtcdProcess
from tests.support.peers import etcd_program
from tests.support.process import BrokerProcess
from tests.support.waiting import wait_until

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
    etcd_program()  # It may have to be fetched, and the namespaces have no way out.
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
    print(cluster.log)  # Shown if the test fails.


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


@pytest.mark.timeout(900)
def test_clients_go_on_and_lose_nothing_through_cut_after_cut(cluster, network):
    with on_trial(cluster) as trial:
        for words, cut in CUTS.items():
            victim = trial.coordinator()  # It is also a leader and a follower.
            print(f"broker {victim} is cut off {words}")
            peers = [node for node in HOSTS if node != victim]
            cut(network, HOSTS[victim], [HOSTS[node] for node in peers])
            wait_until(lambda: not trial.seems_whole(peers[0]), "the cut to be noticed")  # noqa: B023
            trial.workload.await_progress()
            network.heal()
            trial.await_health()
        for hosts in [HOSTS[trial.coordinator()]], HOSTS.values():
            print(f"etcd is cut off from {', '.join(hosts)}")
            network.cut("etcd", hosts)
            trial.workload.await_writes(OUTLASTS_A_LEASE)
            trial.workload.await_progress()
            network.heal()
            trial.await_health()
