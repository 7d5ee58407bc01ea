"""A queue over the workload's topics, with workers that accept, fail, reject, stall past their lock, and vanish."""

import itertools
import math
from contextlib import suppress

import trio

import logbroker
from logbroker.client.errors import UnavailableError
from logbroker.wire import jobs as names
from logbroker.wire import queue_calls as calls
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.jobs import Verdict
from tests.client.steps import replayed
from tests.queues import steps
from tests.simulation.network import Interface
from tests.simulation.workload import HOSTS
from tests.simulation.world import PORT
from tests.support.job_history import JobHistory
from tests.support.local import Wire

QUEUE = "q"
_GONE = (OSError, trio.BrokenResourceError, trio.TooSlowError, KafkaError)
_VERDICTS = [Verdict.ACCEPT] * 5 + [Verdict.RELEASE] * 3 + [Verdict.REJECT, Verdict.RETURN]


class QueueWorkload:
    def __init__(self, random, world, workload):
        self._random = random
        self._world = world
        self._workload = workload
        self._names = itertools.count()
        self._max_attempts, self._lock_s = random.choice([2, 3, 5]), random.choice([1, 2, 4])
        self._behaves = False
        self.history = JobHistory(self._max_attempts)

    async def start(self, nursery):
        random = self._random
        settings = {
            calls.ATTEMPTS: self._max_attempts,
            calls.VISIBILITY_MS: 1000 * self._lock_s,
            calls.RETRY_AFTER_MS: random.choice([0, 200, 2000]),
            calls.MAX_RETRY_AFTER_MS: 4000,
            calls.RATE: random.choice([0, 0, 0, 100]),
        }
        if random.random() < 0.5:  # Then any one broker's fault takes it away.
            async with self._world.client() as client:
                await client.create_topic(f"{QUEUE}.dead", replicas=3, settings={"min.insync.replicas": 3})
        await steps.create(self._world, settings, lanes := random.sample(self._workload.topics, 2), QUEUE)
        self._world.note(f"queue {QUEUE} has lanes {lanes} and {settings}")
        await self._is_drained()  # So that its ledgers' topic exists.
        for host in HOSTS:
            nursery.start_soon(self._work_by_hand, host)
        nursery.start_soon(random.choice([self._work_by_hand, self._work, self._work]), HOSTS[0])

    async def drain(self, within_s):
        self._behaves = True
        with trio.move_on_after(within_s):
            while not await self._is_drained():  # noqa: ASYNC110 - only asking shows it.
                await trio.sleep(0.5)
            return
        raise AssertionError(f"no progress: the queue has not drained: {await self._measure()}")

    async def check(self, client, must_end, may_repeat, may_vanish):
        letters = await replayed(client, f"{QUEUE}.dead")
        dead = {each.raw_value: int(dict(each.headers)[names.DEAD_ATTEMPTS]) for each in letters}
        attempts = sum(map(len, self.history.attempts.values()))
        self._world.note(f"{len(must_end)} jobs had {attempts} attempts, and {len(dead)} became dead letters")
        problems = list(self.history.problems(must_end, dead, may_repeat, may_vanish))
        assert not problems, "\n".join([*problems[:10], f"({len(problems)} in all)"])

    async def _measure(self):
        return await steps.admin(self._world, calls.MeasureQueue(QUEUE))

    async def _is_drained(self):
        load = await self._measure()
        return not (load.unavailable or any(e.waiting or e.delayed or e.running or e.dying for e in load.partitions))

    def _leader(self, partition):
        """Any that takes itself for the leader, as one that has been deposed still may."""
        machines, key = list(self._world.machines.values()), (self._world.topic(partition[0]).id, partition[1])
        leaders = [m for m in machines if m.broker and (own := m.broker.replicas.hosted.get(key)) and own.leader]
        return self._random.choice(leaders or machines)

    async def _work(self, host):
        """Our own client, which is stopped now and then."""
        while True:
            with suppress(UnavailableError), trio.move_on_after(self._random.uniform(2, 15)):
                async with self._world.client(host, self._random.choice([3, 60])) as client:
                    workers, grace_s = self._random.choice([1, (1, 8)]), self._random.choice([0, 1])
                    await client.queue(QUEUE).work(self._handle, workers=workers, grace=grace_s)
            await trio.sleep(0.1)

    async def _handle(self, job):
        attempt = self.history.handed(job.raw_value, job.attempt, trio.current_time())
        await trio.sleep(0 if self._behaves else self._random.choice([0, 0, 0, 0.1, 1.3 * self._lock_s]))
        attempt.said.add(word := "accept" if self._behaves else self._random.choice(_VERDICTS[:-1]).name.lower())
        if word != "accept":
            raise (logbroker.Reject if word == "reject" else ValueError)("as the seed has it")

    async def _work_by_hand(self, host):
        random = self._random
        while True:
            await trio.sleep(0.1)
            machine = self._leader(random.choice(self._workload.partitions))
            with suppress(*_GONE), trio.move_on_after(20):
                async with await self._connect(machine, host) as stream:
                    for _ in range(20):
                        # A name for each take, so that a late verdict cannot pass for one on a later attempt.
                        if not await self._shift(Wire(stream), f"w{next(self._names)}", host):
                            break

    async def _connect(self, machine, host):
        with trio.fail_after(1):
            return await Interface(self._world.network, host).connect(machine.host, PORT)

    async def _shift(self, wire, name, host):
        """Takes some jobs and deals with them. Returns whether to go on over this connection."""
        random, worker, locked_s = self._random, steps.HandWorker(wire, name, QUEUE), trio.current_time()
        with trio.fail_after(3):
            jobs = await worker.take(random.choice([1, 3, 20]), wait_s=0.5)
        held = {job.value: (job, self.history.handed(job.value, job.attempt, trio.current_time())) for job in jobs}
        manner = "quick" if self._behaves else random.choice(["quick"] * 4 + ["slow"] * 2 + ["stall", "vanish"])
        if not jobs or manner == "vanish":
            return False
        try:
            if manner == "slow":
                await trio.sleep(random.uniform(0, self._lock_s / 2))
                renewed_s = trio.current_time()
                if not any(await self._say(worker, list(held.values()), Verdict.RENEW, locked_s)):
                    locked_s = renewed_s
            await trio.sleep(self._lock_s * {"quick": 0, "slow": 0.6, "stall": 1.3}[manner])
        except _GONE:
            worker = None
        verdicts = {value: Verdict.ACCEPT if self._behaves else random.choice(_VERDICTS) for value in held}
        for verdict in dict.fromkeys(verdicts.values()):
            chosen = [held[value] for value in held if verdicts[value] == verdict]
            try:
                codes = await self._say(worker, chosen, verdict, locked_s) if worker else None
            except _GONE:
                worker = codes = None
            if codes is None or any(code not in (0, ErrorCode.INVALID_RECORD_STATE) for code in codes):
                await self._say_elsewhere(name, host, chosen, verdict)
        return worker is not None

    async def _say_elsewhere(self, name, host, held, verdict):
        """A lock outlives its leader."""
        await trio.sleep(self._random.uniform(0, 0.5))
        with suppress(*_GONE):
            async with await self._connect(self._leader((held[0][0].topic, held[0][0].partition)), host) as stream:
                await self._say(steps.HandWorker(Wire(stream), name, QUEUE), held, verdict, locked_s=-math.inf)

    async def _say(self, worker, held, verdict, locked_s):
        word, sent_s = verdict.name.lower(), trio.current_time()
        for _, attempt in held:
            attempt.said.add(word)
        with trio.fail_after(3):
            codes = await worker.settle([job for job, _ in held], verdict)
        for (_, attempt), code in zip(held, codes, strict=True):
            if not code:
                attempt.confirmed.add(word)
                attempt.held_until_s = sent_s
            elif code == ErrorCode.INVALID_RECORD_STATE:
                attempt.cut_short |= trio.current_time() < locked_s + self._lock_s - 0.002
        if not all(codes):
            self._workload.note_acknowledgement()
        return codes
