"""Transfers between accounts, while workers are killed and frozen and the broker is killed. LB_TEST_SEED varies it."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import pytest

from logbroker import blocking
from tests.support.peers import ROOT
from tests.support.waiting import wait_until

ACCOUNTS, OPENING_BALANCE = 12, 1000


class Bank:
    def __init__(self, broker, db, kind, quirks):
        self.random = random.Random(int(os.environ.get("LB_TEST_SEED", 7)))
        self.balances = [OPENING_BALANCE] * ACCOUNTS
        self.sent = 0
        self.tellers = []
        self._broker, self._db, self._kind, self._quirks = broker, db, kind, quirks
        self._stack = ExitStack()

    def __enter__(self):
        if not self._db.is_postgres:
            self._db.run("PRAGMA journal_mode = WAL")  # So that the test can look while a teller is frozen.
        self._db.run("CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER)")
        self._db.run("INSERT INTO accounts VALUES " + ", ".join(f"({n}, {OPENING_BALANCE})" for n in range(ACCOUNTS)))
        self._lb = self._stack.enter_context(blocking.connect(self._broker.bootstrap))
        self._lb.create_topic("transfers", partitions=4)
        if self._kind == "queue":
            self._lb.create_queue("bank", topics="transfers", attempts=1000, visibility=1, retry_after=0.01)
        return self

    def __exit__(self, *failure):
        self._stack.__exit__(*failure)

    def hire(self, *quirks):
        command = [sys.executable, "-m", "tests.database.teller", self._broker.bootstrap, self._db.address, self._kind]
        command += [*self._quirks, *quirks, self.random.choice(["blocking", "async"])]
        teller = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, process_group=0)
        self._stack.enter_context(teller)
        self._stack.callback(teller.kill)
        self.tellers.append(teller)
        return teller

    def send(self, count):
        with self._lb.producer() as producer:
            for number in range(self.sent, self.sent + count):
                (source, target), amount = self.random.sample(range(ACCOUNTS), 2), self.random.randint(1, 99)
                self.balances[source] -= amount
                self.balances[target] += amount
                producer.send("transfers", [number, source, target, amount], partition=number % 4)
        self.sent += count

    def wait_until_applied(self, count, timeout_s=90):
        def is_there():
            assert [teller.poll() for teller in self.tellers] == [None] * len(self.tellers)
            time.sleep(0.02)
            assert self._db.column("SELECT sum(balance) FROM accounts") == [ACCOUNTS * OPENING_BALANCE]
            return len(set(self._db.seen())) >= count

        wait_until(is_there, f"{count} transfers", timeout_s)

    def outlive_a_zombie(self):
        """It freezes with work in hand, and wakes once another has done that."""
        self.send(12)
        zombie = self.hire("freeze")
        assert os.WIFSTOPPED(os.waitpid(zombie.pid, os.WUNTRACED)[1])
        self.hire()
        self.wait_until_applied(self.sent)
        zombie.send_signal(signal.SIGCONT)
        assert zombie.stdout.readline() == b"woke\n"

    def suffer(self, fault):
        before, victim = self.sent, self.random.choice(self.tellers)
        self.send(60)
        self.wait_until_applied(before + self.random.randint(1, 20))
        if fault == "kill":
            self.tellers.remove(victim)
            victim.kill()
            self.hire()
        elif fault == "freeze":
            victim.send_signal(signal.SIGSTOP)
            with suppress(TimeoutError):  # The others cannot finish if it holds a lock.
                self.wait_until_applied(self.sent, timeout_s=8 if self._kind == "consumer" else 2)
            victim.send_signal(signal.SIGCONT)
        else:
            self._broker.kill()
            self._broker.start()

    def audit(self):
        self.wait_until_applied(self.sent)
        wait_until(lambda: [row.depth for row in self._lb.lag("bank")] == [0], "the lag to end", 60)
        assert self._db.seen() == list(range(self.sent)), "a transfer was applied twice"
        assert self._db.column("SELECT balance FROM accounts ORDER BY id") == self.balances


@pytest.mark.parametrize("kind", ["consumer", "queue"])
def test_every_transfer_is_applied_once(broker_process, db, kind):
    with Bank(broker_process, db, kind, []) as bank:
        bank.outlive_a_zombie()
        faults = ["kill", "freeze", "broker"] * int(os.environ.get("LB_TEST_ROUNDS", 1))
        bank.random.shuffle(faults)
        for fault in faults:
            bank.suffer(fault)
        bank.audit()


@pytest.mark.lengthy
@pytest.mark.parametrize("kind", ["consumer", "queue"])
def test_the_audit_fails_without_the_fence(broker_process, db, kind):
    with Bank(broker_process, db, kind, ["no-fence"]) as bank:
        bank.outlive_a_zombie()
        with pytest.raises(AssertionError, match="applied twice"):
            bank.audit()
