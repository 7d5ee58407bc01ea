"""The metadata seam: keys and values with revisions, changed only by compare-and-swap."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol


class Entry(NamedTuple):
    value: bytes | None
    """None in a change that deleted the key."""
    revision: int


class Changes(NamedTuple):
    revision: int
    entries: dict[str, Entry]


class StoreError(Exception):
    """The store could not answer. A swap may or may not have happened."""


class Store(Protocol):
    async def load(self) -> Changes:
        """Everything that the store holds."""

    async def next_changes(self) -> Changes:
        """Waits for what has changed since `load` or the last call."""

    async def swap(self, expected: Mapping[str, int], values: Mapping[str, bytes | None]) -> int | None:
        """Durably puts or deletes all of `values` if each expected key is at its revision (0: absent).

        Returns the new revision, or None if the comparison failed.
        """

    async def aclose(self) -> None: ...
