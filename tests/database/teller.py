"""A process that applies transfers: `python -m tests.database.teller BOOTSTRAP DATABASE consumer|queue [QUIRK...]`."""

import os
import signal
import sys
import time

import trio

import logbroker
from logbroker import blocking
from logbroker.client.database import jobs, offset_rows, pruning
from tests.database.steps import Db

bootstrap, address, kind, *quirks = sys.argv[1:]
pruning.KEEP_S, pruning.PRUNE_EVERY_S = 0, 0.2


def transfer(record, connection):
    """Nothing here would notice a repeat. Two of them can deadlock in PostgreSQL."""
    number, source, target, amount = record.value
    connection.execute(f"UPDATE accounts SET balance = balance - {amount:d} WHERE id = {source:d}")
    time.sleep(0.002)
    connection.execute(f"UPDATE accounts SET balance = balance + {amount:d} WHERE id = {target:d}")
    connection.execute(f"INSERT INTO seen VALUES ({number:d})")


def transfer_all(batch, connection):
    for record in batch:
        transfer(record, connection)


def freezing_once(function):
    def run(*args):
        if "freeze" in quirks:
            quirks.remove("freeze")
            signal.raise_signal(signal.SIGSTOP)
            try:
                return function(*args)
            finally:
                os.write(1, b"woke\n")
        return function(*args)

    return run


def run_always(job, facts, vouched_at, write, session):
    with session.transaction():
        return [write(session)]


if "no-fence" in quirks:
    offset_rows._FENCE, jobs.run_once = "TRUE", run_always
offset_rows.Advance.attempt, jobs.run_once = freezing_once(offset_rows.Advance.attempt), freezing_once(jobs.run_once)
joining = {"group": "bank", "database": Db(address).connect, "session_timeout": 6}
working = {"database": Db(address).connect, "workers": 1 if "freeze" in quirks else 2}


async def main():
    async with logbroker.connect(bootstrap, timeout=100) as lb:
        if kind == "queue":
            await lb.queue("bank").work(transfer, **working)
        async with lb.consumer("transfers", **joining) as consumer:
            await consumer.work(transfer_all, max_records=3)


if "blocking" in quirks:
    with blocking.connect(bootstrap, timeout=100) as lb:
        if kind == "queue":
            lb.queue("bank").work(transfer, **working)
        with lb.consumer("transfers", **joining) as consumer:
            consumer.work(transfer_all, max_records=3)
else:
    trio.run(main)
