"""Pruning goes only by what the broker has stored."""

import trio

import logbroker
from logbroker.coordinators.queues.scribe import Scribe
from tests.client.queue_steps import counts, working
from tests.client.steps import until_async
from tests.database.steps import note, prune


async def test_an_id_stays_while_a_crash_could_bring_its_job_back(broker, db, monkeypatch):
    write, ran, may_store = Scribe._write, [], trio.Event()

    async def stall_after_the_job(self):
        if ran:
            await may_store.wait()
        return await write(self)

    monkeypatch.setattr(Scribe, "_write", stall_after_the_job)
    async with logbroker.connect(str(broker.advertised)) as lb:
        await (queue := lb.queue("q")).put(7)
        async with working(queue, lambda *given: ran.append(note(*given)), database=db.connect):
            await until_async(lambda: counts(lb, "q"), lambda found: found == (0, 0, 0, 0))
            await prune(lb, queue, db, monkeypatch)
            assert db.job_ids() == [0]
            may_store.set()
        await prune(lb, queue, db, monkeypatch)
        assert db.job_ids() == []
