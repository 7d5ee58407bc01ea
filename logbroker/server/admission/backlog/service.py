"""All the limits on this broker: the front door for Produce, and for other brokers. At rest it does nothing."""

from collections.abc import Iterable, Sized
from functools import partial
from typing import cast

import trio

from logbroker.metadata import settings
from logbroker.metadata.model import NOBODY, Topic
from logbroker.replication.leader import Leader
from logbroker.server.admission.backlog import peer_calls, positions
from logbroker.server.admission.backlog.allowance import Allowance
from logbroker.server.admission.backlog.dropping import Dropper
from logbroker.server.admission.backlog.figures import Share
from logbroker.server.admission.backlog.gate import Gate, Hall, Rules
from logbroker.server.admission.backlog.limits import Owner, limit_of, max_waiting, value_of
from logbroker.server.admission.backlog.meter import Meter, Surroundings
from logbroker.server.admission.backlog.patience import Patience
from logbroker.wire.batch import BatchHeader
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.produce import ProduceRequest
from logbroker.wire.schema import Uuid


class Backlogs:
    def __init__(self, around: Surroundings) -> None:
        self.hall = Hall(self._rules_of, around.cluster.random)
        self._around = around
        self._rules: dict[Uuid, Rules | None] = {}
        self._keepers: dict[Owner, Allowance | Dropper] = {}
        self._nursery: trio.Nursery
        around.cluster.observers.append(self._observe)
        around.switchboard.answers |= {
            peer_calls.FindPositions: partial(positions.find_here, around.cluster, around.replicas, around.switchboard),
            peer_calls.Compare: self._compare,
            peer_calls.NoteWritten: self._note_written,
            peer_calls.Drop: self._drop,
            peer_calls.CountDroppedHere: self._count_dropped_here,
        }

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            await trio.sleep_forever()

    def gate(
        self,
        request: ProduceRequest,
        topic: Topic,
        leader: Leader,
        header: BatchHeader,
        batch: memoryview,
        patience: Patience,
    ) -> Gate | None:
        """None for a topic that is open and has no limit."""
        if patience.topic_id != topic.id:
            patience.turn_to(topic.id, trio.current_time())
        if self._rules_of(topic.id) is None:
            return None
        timeout_s = request.timeout_ms / 1000 if request.acks else None
        return Gate(self.hall, topic.id, leader, header, len(cast(Sized, batch.obj)), patience, timeout_s)

    def stop_holding(self) -> None:
        """From now on, a batch that would have to wait is sent back."""
        self.hall.is_closing = True
        self._wake_all()

    async def count_dropped(self, topic: Topic) -> int:
        """Leaves out the partitions that no broker speaks for."""
        nodes = {self._around.replicas.who_leads(topic, index)[0] for index in range(topic.partitions)} - {NOBODY}
        calls = dict.fromkeys(nodes, peer_calls.CountDroppedHere(topic.id))
        answers = await self._around.switchboard.ask_each(calls)
        return sum({index: count for answer in answers.values() for index, count in answer.items()}.values())

    def _rules_of(self, topic_id: Uuid) -> Rules | None:
        try:
            return self._rules[topic_id]
        except KeyError:
            if (topic := self._around.cluster.topics_by_id.get(topic_id)) is None:
                raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER, "the topic has been deleted") from None
            return self._rules.setdefault(topic_id, self._read_rules(topic))

    def _read_rules(self, topic: Topic) -> Rules | None:
        queues = [q.name for q in self._around.cluster.queues.values() if max_waiting(q) and topic.name in q.topics]
        own = self._keeper(Owner("topic", topic.name))
        keepers = [own, *(self._keeper(Owner("queue", name)) for name in sorted(queues))]
        if not (closed := value_of(topic, settings.CLOSED)) and not any(keepers):
            return None
        blocks = value_of(topic, settings.BACKLOG_POLICY) == "block"
        allowances = tuple(each for each in keepers if isinstance(each, Allowance))
        return Rules(closed, blocks, allowances, own if isinstance(own, Dropper) else None)

    def _keeper(self, owner: Owner) -> Allowance | Dropper | None:
        if owner not in self._keepers and (limit := limit_of(self._around.cluster, owner)) and limit.topic_ids:
            kind = Dropper if limit.drops else Allowance
            self._keepers[owner] = kind(Meter(limit, self._around), self._around, self._nursery)
        return self._keepers.get(owner)

    def _observe(self, keys: Iterable[str]) -> None:
        if not any(key.startswith(("topics/", "queues/")) for key in keys):
            return
        self._rules.clear()
        for owner, keeper in list(self._keepers.items()):
            if limit_of(self._around.cluster, owner) != keeper.limit:
                del self._keepers[owner]
                if isinstance(keeper, Dropper):
                    keeper.is_retired = True
        self._wake_all()

    def _wake_all(self) -> None:
        for line in self.hall.lines.values():
            for gate in line:
                gate.wake()

    async def _compare(self, call: peer_calls.Compare) -> Share:
        if (keeper := self._keeper(call.owner)) is None:
            raise KafkaError(ErrorCode.INVALID_CONFIG, f"{call.owner.name!r} has no limit, as far as is known here")
        return await keeper.compare(call)

    async def _note_written(self, call: peer_calls.NoteWritten) -> None:
        if not isinstance(keeper := self._keeper(call.owner), Dropper):
            raise KafkaError(ErrorCode.INVALID_CONFIG, f"{call.owner.name!r} drops nothing, as far as is known here")
        keeper.note_written(trio.current_time())

    async def _drop(self, call: peer_calls.Drop) -> bool:
        return isinstance(keeper := self._keeper(call.owner), Dropper) and await keeper.drop(call)

    async def _count_dropped_here(self, call: peer_calls.CountDroppedHere) -> dict[int, int]:
        topic = self._around.cluster.topic_by_id(call.topic_id)
        return {leader.index: leader.log.dropped_records for leader in self._around.replicas.led(topic)}
