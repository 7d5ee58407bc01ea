"""A leader's part for queues. A job waits from when it arrived or fell due, until a worker has it."""

from collections.abc import Callable
from contextlib import suppress

import trio

from logbroker.coordinators.lag.logs import READ_FOR_S, Logs
from logbroker.coordinators.lag.peer_calls import QueueStanding, WeighQueues
from logbroker.coordinators.lag.trail import motion
from logbroker.coordinators.lag.turns import in_turns
from logbroker.coordinators.lag.verdict import Standing
from logbroker.coordinators.queues.cache import Chunks
from logbroker.coordinators.queues.census import Census
from logbroker.coordinators.queues.desk import Desk
from logbroker.coordinators.queues.jobs import Jobs
from logbroker.coordinators.queues.runs import State
from logbroker.coordinators.queues.service import Queues
from logbroker.coordinators.queues.source import Source
from logbroker.metadata.cluster import Cluster
from logbroker.replication.replicas import Replicas
from logbroker.wire.errors import KafkaError


class Desks:
    def __init__(
        self, cluster: Cluster, replicas: Replicas, queues: Queues, logs: Logs, wall_clock: Callable[[], int]
    ) -> None:
        self._cluster = cluster
        self._replicas = replicas
        self._queues = queues
        self._logs = logs
        self._wall_clock = wall_clock
        self._newcomers = Census(Chunks(replicas.storage))
        """Apart from the backlog's, since a census forgets what lies before the stretch that it last counted."""

    async def weigh(self, call: WeighQueues) -> dict[str, QueueStanding]:
        await self._replicas.settled()
        found, deadline_s = {}, trio.current_time() + READ_FOR_S
        async for name in in_turns([name for name in self._cluster.queues if call.queue in (None, name)]):
            with suppress(KafkaError):  # It has been deleted meanwhile.
                found[name] = await self._weigh(self._queues.desk(name), deadline_s)
        return found

    async def _weigh(self, desk: Desk, deadline_s: float) -> QueueStanding:
        desk.update(desk.queue)
        found: dict[Source, Standing] = {}
        async for source in in_turns(list(desk.sources.values())):
            if source.jobs or trio.current_time() < deadline_s:
                with suppress(KafkaError):
                    found[source] = await self._standing(source, deadline_s)
        # Workers take from a topic's partitions by age, so one that waits its turn is not stuck.
        unmoved_s: dict[str, float] = {}
        for source, standing in sorted(found.items(), key=lambda each: each[1].out.unmoved_s):
            unmoved_s.setdefault(source.topic.name, standing.out.unmoved_s)
        whole = QueueStanding(list(desk.workers), {})
        for source, standing in found.items():
            if source.can_serve:
                standing.out = standing.out._replace(unmoved_s=unmoved_s[source.topic.name])
            whole.topics.setdefault(source.topic.id, {})[source.leader.index] = standing
        return whole

    async def _standing(self, source: Source, deadline_s: float) -> Standing:
        jobs, leader, logs = await source.loaded(), source.leader, self._logs
        source.notice_trim()
        recent, span_s = await logs.inflow(leader)
        if jobs.policy.match:
            arrived = await self._newcomers.count(source, jobs.policy, recent, leader.high_watermark, deadline_s)
        else:
            arrived = await self._newcomers.count_all(source, recent, leader.high_watermark)
        load = await self._queues.census.load(source, None, self._wall_clock(), deadline_s)
        out = motion(jobs.trail, self._wall_clock())
        standing = Standing(load.waiting + load.running, 0, 0, arrived / span_s, out, jobs.lost, jobs.is_overtaken)
        if load.waiting and (oldest := await self._oldest(source, jobs)):
            standing.age_s = logs.age_s(oldest[0])
            standing.event_age_s = await logs.event_age_s(source.topic.id, leader, oldest[1], deadline_s)
        return standing

    async def _oldest(self, source: Source, jobs: Jobs) -> tuple[int, int] | None:
        """Since when the job that has waited longest has waited, and its offset."""
        leader, now_ms = source.leader, self._wall_clock()
        unread = await self._logs.stretch(leader, jobs.next_offset)
        heads = [run for state in (State.FRESH, State.TIMED) if (run := jobs.runs.head(state))]
        waiting = [(run.time_ms, run.first) for run in heads if run.state == State.FRESH or run.time_ms <= now_ms]
        if unread.records and not jobs.runs.counts[State.FRESH]:
            waiting.append((0, unread.first_offset))
        # A job with no time of its own is unread, or was freed to be taken again at once.
        untimed = [at for time_ms, at in waiting if not time_ms and at < leader.high_watermark]
        held = [at for at in untimed if at >= leader.log_start_offset]
        arrivals = await self._logs.arrivals_ms(source.topic.id, leader, held)
        # One that was sent back after the log had lost it has no arrival. It has waited since the last move, if longer.
        times = dict.fromkeys(untimed, jobs.trail[-1][0]) | arrivals
        return min(((time_ms or times[at], at) for time_ms, at in waiting if time_ms or at in times), default=None)
