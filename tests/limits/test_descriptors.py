"""Brokers that cannot open one more file or socket. test_capped.py has a single one under load."""

import resource
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.chaos.trial import on_trial
from tests.limits.capped import no_descriptors
from tests.support.cluster import ClusterProcess
from tests.support.process import BrokerProcess
from tests.support.waiting import wait_until


@pytest.mark.lengthy
def test_a_broker_that_could_reach_neither_etcd_nor_its_peers_comes_back_unaided(tmp_path):
    with ClusterProcess(tmp_path) as cluster, on_trial(cluster) as trial:
        starved = cluster.brokers[3]
        with no_descriptors(starved):
            for each in (cluster.etcd, cluster.brokers[2]):  # So that it needs new connections to both.
                each.kill()
                each.start()
            wait_until(lambda: "refusing new connections: Too many open files" in starved.log, "it to be asked")
            trial.workload.await_progress()
        assert starved.running


@pytest.mark.lengthy
def test_the_http_server_is_loaded_later_if_its_first_caller_took_the_last_descriptor(tmp_path):
    with BrokerProcess(tmp_path, http_port=0) as broker:
        before = resource.prlimit(broker.pid, resource.RLIMIT_NOFILE)

        def fails_to_load():
            taken = {int(each.name) for each in Path(f"/proc/{broker.pid}/fd").iterdir()}
            first_free = min(set(range(len(taken) + 1)) - taken)
            resource.prlimit(broker.pid, resource.RLIMIT_NOFILE, (first_free + 1, before[1]))
            with suppress(httpx.TransportError):
                httpx.get(f"{broker.http}/readyz", timeout=2, trust_env=False)
            return "cannot serve HTTP" in broker.log

        wait_until(lambda: "re2" in Path(f"/proc/{broker.pid}/maps").read_text(), "the broker to settle")
        wait_until(fails_to_load, "the import to fail")
        resource.prlimit(broker.pid, resource.RLIMIT_NOFILE, before)
        assert httpx.get(f"{broker.http}/readyz", timeout=60, trust_env=False).status_code == 200
