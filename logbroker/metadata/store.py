"""The metadata seam: keys and values with revisions, changed only by compare-and-swap."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

MAX_SWAP_KEYS = 100


class Entry(NamedTuple):
    value: bytes | None
    """None in a change that deleted the key."""
    revision: int


class Changes(NamedTuple):
    revision: int
    entries: dict[str, Entry]


class Swap(NamedTuple):
    """Puts or deletes all of `values` if each expected key is at its revision, where 0 is absent.

    It changes at least one key, and at most MAX_SWAP_KEYS.
    """

    expected: Mapping[str, int]
    values: Mapping[str, bytes | None]


class StoreError(Exception):
    """The store did not answer in time, or refused. A write may have happened, and may yet."""


class CannotServe(Exception):
    """The broker must not start, or not go on. Nothing has been deleted."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause)
        self.advice = advice


class Store(Protocol):
    """Every call but `next_changes` and `keep_held` ends within a few seconds, if need be with StoreError."""

    @property
    def is_reachable(self) -> bool:
        """As far as `next_changes` has found."""

    async def load(self) -> Changes:
        """Everything that the store holds, as of now. Call it before anything else."""

    async def next_changes(self) -> Changes:
        """Waits, through any outage, for what has changed since `load` or the last call.

        Each result is a state that the store really had. Raises CannotServe if the store has gone back in time.
        """

    async def swap_each(self, swaps: Sequence[Swap]) -> list[int | None]:
        """Durably tries any number of swaps, which change different keys, each on its own.

        For each, returns None if its comparison failed, or else a revision at which `next_changes` shows it.
        """

    async def hold(self, key: str, value: bytes, expected: int) -> int | None:
        """A swap of one key that lasts only while this process keeps it held."""

    async def keep_held(self) -> None:
        """Runs until cancelled. After a few seconds in which it does not get through, the held keys are deleted."""

    async def release(self) -> None:
        """Deletes the held keys now."""

    async def aclose(self) -> None: ...
