"""One batch at a topic that is closed or limited: let in, held or refused."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple, NoReturn

import trio

from logbroker.replication.leader import Leader
from logbroker.server.admission.backlog.allowance import Allowance
from logbroker.server.admission.backlog.dropping import Dropper
from logbroker.server.admission.backlog.figures import Amount
from logbroker.server.admission.backlog.patience import Patience, Sent
from logbroker.wire.batch import BatchHeader
from logbroker.wire.errors import ErrorCode
from logbroker.wire.refusal import Refusal
from logbroker.wire.schema import Uuid

TRY_AGAIN = ErrorCode.NOT_ENOUGH_REPLICAS
"""Java and librdkafka both retry it, with no new metadata, and take it to mean that nothing was stored."""
MAX_HELD_BYTES = 32 * 2**20
"""A held request keeps its part of the memory that all requests share. This is a quarter of that."""
UNANSWERED_HOLD_S = 30
"""With acks=0, where the only way to refuse is to hang up."""
_LOOK_PATIENCE_S = 3
_LEAST_POLL_S, _MOST_POLL_S = 0.005, 0.1


class Rules(NamedTuple):
    """For one topic."""

    closed: str = ""
    blocks: bool = False
    allowances: tuple[Allowance, ...] = ()
    dropper: Dropper | None = None


class Hall:
    """Where a broker's batches wait, each topic's in the order in which they came."""

    def __init__(self, rules_of: Callable[[Uuid], Rules | None], random: Random) -> None:
        self.rules_of = rules_of
        self.random = random
        self.lines: dict[Uuid, dict[Gate, None]] = {}
        self.held_bytes = 0
        self.is_closing = False


class Gate:
    """For `Leader.append`."""

    __slots__ = (
        "_arrived_s", "_frame_bytes", "_hall", "_has_sequence", "_hold_until_s", "_lacking", "_leader",
        "_patience", "_sent", "_size", "_timeout_s", "_turn",
    )  # fmt: skip

    def __init__(
        self,
        hall: Hall,
        topic_id: Uuid,
        leader: Leader,
        header: BatchHeader,
        frame_bytes: int,
        patience: Patience,
        timeout_s: float | None,
    ) -> None:
        """`timeout_s` is the request's, or None if it gets no reply."""
        self._hall, self._leader, self._patience = hall, leader, patience
        self._frame_bytes, self._timeout_s = frame_bytes, timeout_s
        self._size = Amount(header.record_count, header.size)
        self._sent = Sent(topic_id, leader.index, header.crc, header.base_timestamp)
        self._has_sequence = header.producer_id >= 0
        self._arrived_s = self._hold_until_s = trio.current_time()
        self._lacking: list[Allowance] = []
        self._turn: trio.Event | None = None
        """Not None while it is in line."""

    def lets_in(self) -> bool:
        if (rules := self._hall.rules_of(self._sent.topic_id)) is None:
            return True
        if rules.closed:
            raise Refusal(ErrorCode.POLICY_VIOLATION, "closed", rules.closed)
        now_s, size = trio.current_time(), self._size
        if not self._has_sequence and self._turn is None and self._patience.would_overtake(self._sent, now_s):
            self._send_back("a batch before this one was refused, and must be sent again first", None, now_s)
        for each in () if rules.blocks else rules.allowances:
            if not size.within(each.limit.most):
                raise Refusal(ErrorCode.POLICY_VIOLATION, "backlog", each.limit.outgrown(size), is_about_size=True)
        self._lacking = [each for each in rules.allowances if not each.covers(self._leader, size, now_s)]
        if self._lacking or not self._is_next():
            self._refuse_or_line_up(rules, now_s)
            return False
        for each in rules.allowances:
            each.spend(size, now_s)
        if rules.dropper:
            rules.dropper.note_written(now_s)
        return True

    async def wait(self) -> None:
        assert self._turn is not None
        now_s = trio.current_time()
        if not (self._lacking and self._is_next()):
            with trio.move_on_at(max(self._hold_until_s, now_s + _MOST_POLL_S / 2)):
                await self._turn.wait()
            self._turn = trio.Event()
            return
        with trio.move_on_at(max(self._hold_until_s, now_s + _MOST_POLL_S)):
            if self._lacking[0].was_denied(self._arrived_s):
                # At random, so that two brokers which stood in each other's way do not do so again.
                pause_s = min(_LEAST_POLL_S + (now_s - self._arrived_s) / 4, _MOST_POLL_S)
                await trio.sleep(pause_s * self._hall.random.uniform(0.5, 1))
            for ended in [each.ask_for(self._size) for each in self._lacking]:
                await ended.wait()

    def leave(self) -> None:
        if self._turn is None:
            return
        hall, line = self._hall, self._hall.lines[self._sent.topic_id]
        del line[self]
        hall.held_bytes -= self._frame_bytes
        self._turn = None
        self._patience.note_waited(self._arrived_s, trio.current_time())
        if line:
            next(iter(line)).wake()
        else:
            del hall.lines[self._sent.topic_id]

    def wake(self) -> None:
        if self._turn is not None:
            self._turn.set()

    def _is_next(self) -> bool:
        line = self._hall.lines.get(self._sent.topic_id)
        return line is None or next(iter(line)) is self

    def _refuse_or_line_up(self, rules: Rules, now_s: float) -> None:
        hall, size = self._hall, self._size
        for each in () if rules.blocks else self._lacking:
            # Only on a look begun after the batch came, so that room which was made before then is always found.
            if each.was_denied(self._arrived_s) and each.verdict.certain and (shortage := each.shortage(size)):
                detail = each.limit.passed(shortage, size)
                raise Refusal(ErrorCode.POLICY_VIOLATION, "backlog", detail, shortage.retry_after_s)
        if self._turn is None and (not hall.held_bytes or hall.held_bytes + self._frame_bytes <= MAX_HELD_BYTES):
            timeout_s = self._timeout_s
            self._hold_until_s += UNANSWERED_HOLD_S if timeout_s is None else self._patience.left_s(timeout_s, now_s)
            self._turn = trio.Event()
            hall.lines.setdefault(self._sent.topic_id, {})[self] = None
            hall.held_bytes += self._frame_bytes
        denied = any(
            each.was_denied(self._arrived_s)
            or (each.was_just_denied(now_s) and (rules.blocks or not each.verdict.certain))
            for each in rules.allowances
        )
        # However little patience is left, it is not sent back before anyone has looked for room.
        deadline_s = self._hold_until_s if denied else max(self._hold_until_s, self._arrived_s + _LOOK_PATIENCE_S)
        if self._turn is None or hall.is_closing or now_s >= deadline_s:
            self._give_up(rules, now_s)

    def _give_up(self, rules: Rules, now_s: float) -> NoReturn:
        if self._turn is None:
            for each in self._lacking:
                each.ask_for(self._size)  # So that the retry finds room, if there is any.
        for each in rules.allowances:
            if each.verdict.certain and (shortage := each.shortage(self._size)):
                self._send_back(each.limit.passed(shortage, self._size), shortage.retry_after_s, now_s)
        limits = " and ".join(each.limit.title for each in self._lacking or rules.allowances) or "the topic"
        self._send_back(f"room in {limits} is taken by other batches, or cannot be measured just now", None, now_s)

    def _send_back(self, detail: str, retry_after_s: float | None, now_s: float) -> NoReturn:
        self.leave()
        self._patience.note_refused(None if self._has_sequence else self._sent, now_s)
        raise Refusal(TRY_AGAIN, "backlog", detail, retry_after_s)
