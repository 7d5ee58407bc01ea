"""Money moves between accounts on three real brokers, while tellers, workers and brokers are killed."""

import json
import time
from collections import Counter
from contextlib import ExitStack
from random import Random

import pytest

from logbroker import blocking
from tests.support import bank
from tests.support.clerk import SEED, Clerk
from tests.support.cluster import ClusterProcess
from tests.support.waiting import wait_until

_PATIENCE_S = 90


def _await_commits(*teams):
    """Until someone in each team has committed again."""

    def counts():
        for clerk in (each for team in teams for each in team):
            clerk.keep_running()
        time.sleep(0.05)
        return [sum(len(clerk.committed()) for clerk in team) for team in teams]

    before = counts()
    wait_until(lambda: all(map(int.__gt__, counts(), before)), "commits", _PATIENCE_S)


def _read(lb, topic, **options):
    with lb.replay(topic, **options) as records:
        return [(record.raw_key.decode(), json.loads(record.raw_value)) for record in records]


def _is_healthy(lb):
    partitions = [each for topic in (bank.TRANSFERS, bank.ENTRIES) for each in lb.describe_topic(topic).partitions]
    return all(len(each.in_sync) == 3 for each in partitions)


def _is_all_credited(lb, workers):
    for worker in workers:
        worker.keep_running()
    time.sleep(0.2)
    credited = {name for _, (name, amount) in _read(lb, bank.ENTRIES) if amount > 0}
    return credited >= {name for name, _ in _read(lb, bank.TRANSFERS)}


def _fence(lb, role):
    """Ends what the dead left open, sooner than its time-out would."""
    for number in range(2):
        with lb.producer(transactional_id=f"{role}-{number}"):
            pass


@pytest.mark.timeout(600)
@pytest.mark.parametrize("client", ["ours", "confluent"])
def test_each_transfer_applies_once(tmp_path, client):
    random = Random(f"{client} {SEED}")
    with ClusterProcess(tmp_path) as cluster, blocking.connect(cluster.bootstrap) as lb, ExitStack() as running:
        for topic in (bank.TRANSFERS, bank.ENTRIES):
            lb.create_topic(topic, partitions=3, replicas=3)
        tellers, workers = (
            [running.enter_context(Clerk(tmp_path, client, role, cluster.bootstrap, number)) for number in range(2)]
            for role in ("teller", "worker")
        )
        _await_commits(tellers, workers)
        # Each broker in turn, so that every coordinator and leader goes. Clerks die while it is away, and after.
        for broker in random.sample(list(cluster.brokers.values()), 3):
            victims = [broker, random.choice(tellers), random.choice(workers)]
            for victim in random.sample(victims, 3):
                time.sleep(random.uniform(0, 0.4))
                victim.kill()
                if victim is not broker:
                    victim.start()
            _await_commits(tellers, workers)
            broker.start()
            for victim in random.sample(tellers + workers, 2):
                time.sleep(random.uniform(0, 0.4))
                victim.kill()
                victim.start()
            wait_until(lambda: _is_healthy(lb), "the broker to catch up", _PATIENCE_S)
            _await_commits(tellers, workers)
        for teller in tellers:
            teller.kill()
        _fence(lb, "teller")
        wait_until(lambda: _is_all_credited(lb, workers), "every transfer to be credited", _PATIENCE_S)
        running.close()
        _fence(lb, "worker")
        filed, entries = [name for name, _ in _read(lb, bank.TRANSFERS)], _read(lb, bank.ENTRIES)
        written = _read(lb, bank.ENTRIES, uncommitted=True)

    print(f"{len(filed)} transfers, and {len(written) - len(entries)} aborted entries")
    assert len(written) > len(entries)
    assert len(set(filed)) == len(filed)
    assert {name for clerk in tellers + workers for name in clerk.committed()} <= set(filed)
    balances, expected = Counter(), Counter()
    for account, (_, amount) in entries:
        balances[account] += amount
    for payer, payee, amount in map(bank.transfer, filed):
        expected.update({payer: -amount, payee: amount})
    assert balances.total() == 0
    assert balances == expected
    assert Counter(name for _, (name, _) in entries) == dict.fromkeys(filed, 2)
