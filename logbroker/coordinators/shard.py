"""The machines of one partition, from one load of its log until that load can no longer be trusted."""

import logging
from collections.abc import Callable
from typing import Any, Generic

import msgspec
import trio

from logbroker.coordinators.deadlines import Deadlines
from logbroker.coordinators.machine import Event, MachineT, Restore, T, Ticket, Turn
from logbroker.coordinators.replies import Gate, Reply
from logbroker.coordinators.state_log import StateLog
from logbroker.replication.leader import Leader
from logbroker.wire.errors import ErrorCode, KafkaError

MAX_MACHINES = 10_000
COMMIT_TIMEOUT_S = 15.0
RETRY_S = 1.0

logger = logging.getLogger(__name__)


class _Hosted(msgspec.Struct, Generic[MachineT]):
    machine: MachineT
    depends_on: int
    """The offset after its last record."""
    parked: dict[Ticket[Any], Reply[Any]] = {}


class Shard(Generic[MachineT]):
    def __init__(
        self,
        replica: Leader,
        log: StateLog,
        restore: Restore[MachineT],
        kept: Callable[[str, MachineT], None],
        wall_clock: Callable[[], int],
        writable: bool,
    ) -> None:
        self._replica = replica
        self._log = log
        self._restore = restore
        self._kept = kept
        self._wall_clock = wall_clock
        self._writable = writable
        self._hosted: dict[str, _Hosted[MachineT]] = {}
        self._absence_depends_on = 0
        """The offset after the last record of any machine that is gone."""
        self._gate = Gate(log.end_offset)
        self._deadlines = Deadlines()
        self._appended = trio.Event()

    async def restore_all(self) -> None:
        for name in self._log.names():
            self._keep(name, self._restored(name, depends_on=0))
            await trio.lowlevel.checkpoint()

    def names(self) -> list[str]:
        return list(self._hosted)

    def rivals_of(self, name: str) -> dict[str, MachineT]:
        """Every machine here if they leave no room for that name, and otherwise none."""
        return {other: hosted.machine for other, hosted in self._hosted.items()} if self._is_full_for(name) else {}

    def submit(self, name: str, event: Event[MachineT, T], reply: Reply[T]) -> None:
        """Runs the event now. A name that is not known gets a blank machine, which is kept if it then exists."""
        hosted = self._hosted.get(name) or self._restored(name, self._absence_depends_on)
        turn = Turn(trio.current_time(), self._wall_clock())
        outcome: T | Ticket[T] | KafkaError
        try:
            outcome = event(hosted.machine, turn)
        except KafkaError as error:
            outcome = error.with_traceback(None)  # Its frames would keep a blank machine for each name asked about.
        except Exception:
            self._roll_back(name, hosted, KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE))
            raise
        if isinstance(outcome, Ticket):
            hosted.parked[outcome] = reply
        else:
            ticket = Ticket[T]()
            hosted.parked[ticket] = reply
            turn.answer(ticket, outcome)
        try:
            self._store(name, hosted, turn)
        except KafkaError as error:
            self._roll_back(name, hosted, error)
            return
        for ticket, answer in turn.answers.items():
            self._gate.give_after(hosted.depends_on, hosted.parked.pop(ticket), answer)
        self._keep(name, hosted)

    def survey(self, view: Callable[[str, MachineT], T], reply: Reply[list[T]]) -> None:
        views = [view(name, hosted.machine) for name, hosted in self._hosted.items()]
        self._gate.give_after(self._log.end_offset, reply, views)

    def close(self, error: KafkaError) -> None:
        """Gives the error to everyone who still waits."""
        self._writable = False
        self._gate.fail(error)
        for hosted in self._hosted.values():
            _fail_parked(hosted, error)

    async def release_replies(self) -> KafkaError:
        """Lets replies go as their records are committed. Returns only when some may never be, with the reason."""
        while True:
            await self._until(lambda: self._log.end_offset > self._gate.committed_offset)
            offset = self._log.end_offset
            try:
                with trio.fail_after(COMMIT_TIMEOUT_S):
                    await self._replica.committed(offset)
            except trio.TooSlowError:
                return KafkaError(ErrorCode.REQUEST_TIMED_OUT, f"a write took more than {COMMIT_TIMEOUT_S:.0f} s")
            except KafkaError as error:
                return error
            self._gate.advance(offset)

    async def keep_time(self) -> None:
        while True:
            if (name := await self._deadlines.next_due()) is not None:
                self._run_own(name, lambda machine, turn: machine.tick(turn))
                continue
            for name in self.names():
                self._run_own(name, lambda machine, turn: machine.resume(turn))
                await trio.lowlevel.checkpoint()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._appended.is_set():
                self._appended = trio.Event()
            await self._appended.wait()

    def _run_own(self, name: str, event: Event[MachineT, None]) -> None:
        try:
            self.submit(name, event, Reply())
        except Exception:
            logger.exception(
                "the time-outs of %r failed; it goes back to its stored state", name, extra={"group": name}
            )

    def _is_full_for(self, name: str) -> bool:
        return name not in self._hosted and len(self._hosted) >= MAX_MACHINES

    def _store(self, name: str, hosted: _Hosted[MachineT], turn: Turn) -> None:
        if self._is_full_for(name) and hosted.machine.exists:
            limit = f"a coordinator's partition holds at most {MAX_MACHINES:,}; delete others that are not in use"
            raise KafkaError(ErrorCode.POLICY_VIOLATION, f"no room for {name[:300]!r}: {limit}")
        if not turn.records:
            return
        if not self._writable:
            raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, "earlier writes are not yet committed")
        try:
            self._log.append(name, turn.records)
        except KafkaError as error:
            if error.code == ErrorCode.MESSAGE_TOO_LARGE:
                raise
            raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, error.message) from error
        hosted.depends_on = self._log.end_offset
        self._appended.set()

    def _roll_back(self, name: str, hosted: _Hosted[MachineT], error: KafkaError) -> None:
        _fail_parked(hosted, error)
        # A deadline that has passed would try the same write again at once.
        self._keep(name, self._restored(name, hosted.depends_on), not_before_s=trio.current_time() + RETRY_S)

    def _restored(self, name: str, depends_on: int) -> _Hosted[MachineT]:
        return _Hosted(self._restore(self._log.records(name), trio.current_time()), depends_on)

    def _keep(self, name: str, hosted: _Hosted[MachineT], not_before_s: float = 0) -> None:
        if hosted.machine.exists:
            self._hosted[name] = hosted
            self._deadlines.bring_forward(name, max(hosted.machine.deadline_s, not_before_s))
            self._kept(name, hosted.machine)
        else:
            self._hosted.pop(name, None)
            self._deadlines.forget(name)
            self._absence_depends_on = max(self._absence_depends_on, hosted.depends_on)


def _fail_parked(hosted: _Hosted[MachineT], error: KafkaError) -> None:
    for reply in hosted.parked.values():
        reply.give(error)
    hosted.parked.clear()
