"""What a coordinator's rules look like to the runtime: no I/O and no clock, only turns."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, Protocol, TypeAlias, TypeVar

import msgspec

from logbroker.wire.errors import KafkaError

T = TypeVar("T")

Key: TypeAlias = tuple[str | bytes | int, ...]
"""Names a record among those of one machine: the kind of its value, then whatever tells those of that kind apart."""


class Stored(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The value of a record. A field with a default can be added freely; any other change needs a new `version`."""

    kind: ClassVar[str]
    version: ClassVar[int]


class Ticket(Generic[T]):
    """Returned by an event in place of a result that a later turn will give."""


class Turn(msgspec.Struct):
    """One event's view of the world: the time goes in, and records and answers come out.

    The records of a turn are stored together or not at all, and its answers leave only once they are committed.
    """

    now_s: float
    """Monotonic, for deadlines. It means nothing after a restart, so it is never stored."""
    wall_ms: int
    records: dict[Key, Stored | None] = {}
    """None deletes the key."""
    answers: dict[Ticket[Any], object] = {}

    def answer(self, ticket: Ticket[T], outcome: T | KafkaError) -> None:
        self.answers[ticket] = outcome


class Machine(Protocol):
    """The state kept under one name. If its records cannot be stored, it is thrown away and restored."""

    @property
    def exists(self) -> bool:
        """False if there is nothing to remember: no record, no ticket and no deadline."""

    @property
    def deadline_s(self) -> float:
        """When `tick` is next needed, or infinity. Read after each turn, so it must be cheap; it may be early."""

    def tick(self, turn: Turn) -> None:
        """Acts on the deadlines that have passed."""

    def resume(self, turn: Turn) -> None:
        """Starts the clients' time-outs afresh, because the broker has not been listening."""


MachineT = TypeVar("MachineT", bound=Machine)

Restore: TypeAlias = Callable[[Mapping[Key, Stored], float], MachineT]
"""Builds a machine from its live records (none, for an unknown name) and the monotonic time."""

Event: TypeAlias = Callable[[MachineT, Turn], T | Ticket[T]]
"""Something that happens to a machine. A KafkaError that it raises is its result."""
