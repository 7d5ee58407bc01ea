"""The unsettled jobs of one partition, as runs of offsets that are alike, in pages that are stored one by one.

A page that nobody is working on is kept as its stored bytes, so a job that waits costs about 20 bytes.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from operator import attrgetter
from typing import NamedTuple

import cbor2

from logbroker.wire import cbor

PAGE_OFFSETS = 256
"""Part of the stored format."""
_PAGE_OVERHEAD_BYTES = 150
_UNPACKED_RUN_BYTES = 40

_first, _last = attrgetter("first"), attrgetter("last")


class State(IntEnum):
    FRESH = 0
    """Never handed out, and free to be. `time_ms` is when it arrived."""
    TIMED = 1
    """Free to be handed out from `time_ms` on. If later writes may still join it, `note` stands for its key."""
    HELD = 2
    """Locked until `time_ms`, by the worker that `note` stands for."""
    DYING = 3
    """To become a dead letter. `note` is its last error."""


class Run(NamedTuple):
    first: int
    last: int
    state: State
    time_ms: int
    attempts: int = 0
    writes: int = 0
    """How many were combined into it; 0 outside a combining queue."""
    note: bytes = b""

    @property
    def size(self) -> int:
        return self.last - self.first + 1

    def cut(self, first: int, last: int) -> "Run":
        if first <= self.first and self.last <= last:
            return self
        return Run(max(first, self.first), min(last, self.last), *self[2:])


class _Ranking:
    """Pages by a number that changes, the least first."""

    def __init__(self) -> None:
        self.values: dict[int, int] = {}
        self._heap: list[tuple[int, int]] = []  # Also holds entries that `values` has since dropped.

    def set(self, page: int, value: int | None) -> None:
        if value is None:
            self.values.pop(page, None)
        elif self.values.get(page) != value:
            self.values[page] = value
            heapq.heappush(self._heap, (value, page))
        if len(self._heap) > 2 * len(self.values) + 64:
            self._heap = sorted((value, page) for page, value in self.values.items())

    def least(self) -> tuple[int, int] | None:
        """The value and its page."""
        while self._heap and self.values.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0] if self._heap else None


class Runs:
    def __init__(self) -> None:
        self.counts = [0] * len(State)
        """The jobs in each state."""
        self.size_bytes = 0
        """About what all this takes to store."""
        self.errors_bytes = 0
        self._pages: dict[int, list[Run] | bytes] = {}
        self._timed: dict[int, tuple[int, int]] = {}
        """For each page with timed jobs: how many, and a time that none is later than."""
        self._by_offset = _Ranking()
        self._by_state = [_Ranking() for _ in State]
        self._changed: dict[int, None] = {}
        self._heads: dict[State, Run] = {}

    @property
    def first_offset(self) -> int | None:
        return least[0] if (least := self._by_offset.least()) else None

    @property
    def has_changes(self) -> bool:
        return bool(self._changed)

    def load(self, page: int, stored: bytes) -> list[Run]:
        self._splice(page, [], 0, 0, runs := read_page(page, stored))
        self._keep_as(page, stored)
        del self._changed[page]
        return runs

    def take_changes(self) -> Mapping[int, bytes | None]:
        """The pages to store, or with None to delete."""
        changes: dict[int, bytes | None] = dict.fromkeys(self._changed)
        self._changed = {}
        for page in changes:
            if runs := self._read(page):
                changes[page] = stored = _pack(page, runs)
                if page not in self._by_state[State.HELD].values:
                    self._keep_as(page, stored)
        return changes

    def earliest_ms(self, state: State) -> int | None:
        """Not for fresh jobs, which go by offset."""
        return least[0] if (least := self._by_state[state].least()) else None

    def head(self, state: State) -> Run | None:
        """The fresh run with the lowest offset, or in another state the one with the earliest time."""
        if state not in self._heads and (least := self._by_state[state].least()):
            value, page = least
            self._heads[state] = next(run for run in self._open(page) if run.state == state and _rank(run) == value)
        return self._heads.get(state)

    def in_state(self, state: State) -> list[Run]:
        return [run for page in self._by_state[state].values for run in self._read(page) if run.state == state]

    def count_timed(self, until_ms: int) -> int:
        count = 0
        for page, earliest_ms in self._by_state[State.TIMED].values.items():
            if (timed := self._timed[page])[1] <= until_ms:
                count += timed[0]
            elif earliest_ms <= until_ms:
                count += sum(
                    run.size for run in self._read(page) if run.state == State.TIMED and run.time_ms <= until_ms
                )
        return count

    def between(self, first: int, last: int) -> Iterator[Run]:
        """In order, and cut to fit."""
        for page in self._pages_between(first, last):
            start, stop = _span(runs := self._read(page), first, last)
            yield from (run.cut(first, last) for run in runs[start:stop])

    def add(self, runs: Iterable[Run]) -> None:
        """They may overlap nothing that is here."""
        added: dict[int, list[Run]] = {}
        for run in runs:
            for page in range(run.first // PAGE_OFFSETS, run.last // PAGE_OFFSETS + 1):
                added.setdefault(page, []).append(run.cut(page * PAGE_OFFSETS, (page + 1) * PAGE_OFFSETS - 1))
        for page, new in added.items():
            old = self._read(page)
            start, stop = _span(old, min(new).first, max(new).last)
            self._splice(page, old, start, stop, sorted(old[start:stop] + new))

    def change(self, first: int, last: int, into: Callable[[Run], Run | None]) -> None:
        """Replaces each run, cut to fit, with what `into` makes of it. None removes it."""
        for page in self._pages_between(first, last):
            start, stop = _span(old := self._read(page), first, last)
            if start == stop:
                continue
            new = [old[start].cut(0, first - 1)] if old[start].first < first else []
            new += filter(None, [into(run.cut(first, last)) for run in old[start:stop]])
            if (tail := old[stop - 1]).last > last:
                new.append(tail.cut(last + 1, tail.last))
            self._splice(page, old, start, stop, new)

    def _pages_between(self, first: int, last: int) -> list[int]:
        low, high = first // PAGE_OFFSETS, last // PAGE_OFFSETS
        if last < first:
            return []
        if high - low > len(self._pages):
            return sorted(page for page in self._pages if low <= page <= high)
        return [page for page in range(low, high + 1) if page in self._pages]

    def _read(self, page: int) -> list[Run]:
        kept = self._pages.get(page, [])
        return _unpack(page, kept) if isinstance(kept, bytes) else kept

    def _open(self, page: int) -> list[Run]:
        """For a page that is about to be worked on."""
        self._keep_as(page, runs := self._read(page))
        return runs

    def _keep_as(self, page: int, form: list[Run] | bytes) -> None:
        self.size_bytes += _size(form) - _size(self._pages.pop(page, []))
        if form:
            self._pages[page] = form

    def _splice(self, page: int, old: list[Run], start: int, stop: int, new: list[Run]) -> None:
        """Puts `new` in place of `old[start:stop]`. Jobs are judged one by one, so it leaves the rest unvisited."""
        before, after = old[max(0, start - 1) : start], old[stop : stop + 1]
        start, stop = start - len(before), stop + len(after)
        gone, come = old[start:stop], _joined([*before, *new, *after])
        runs = old[:start] + come + old[stop:]
        timed, latest_ms = self._timed.pop(page, (0, 0))
        timed -= self.counts[State.TIMED]
        for sign, part in ((-1, gone), (1, come)):
            for run in part:
                self.counts[run.state] += sign * run.size
                self.errors_bytes += sign * len(run.note) if run.state == State.DYING else 0
        if timed := timed + self.counts[State.TIMED]:
            self._timed[page] = timed, max([latest_ms, *(run.time_ms for run in come if run.state == State.TIMED)])
        for state in {run.state for run in gone + come}:
            self._heads.pop(state, None)
            self._by_state[state].set(page, min([_rank(run) for run in runs if run.state == state], default=None))
        self._by_offset.set(page, runs[0].first if runs else None)
        self._keep_as(page, runs)
        self._changed[page] = None


def _span(runs: list[Run], first: int, last: int) -> tuple[int, int]:
    """Where the runs that reach into a range start and stop."""
    return bisect_left(runs, first, key=_last), bisect_right(runs, last, key=_first)


def _joined(runs: list[Run]) -> list[Run]:
    joined: list[Run] = []
    for run in runs:
        if joined and joined[-1].last + 1 == run.first and joined[-1][2:] == run[2:]:
            joined[-1] = Run(joined[-1].first, *run[1:])
        else:
            joined.append(run)
    return joined


def _rank(run: Run) -> int:
    return run.first if run.state == State.FRESH else run.time_ms


def _size(form: list[Run] | bytes) -> int:
    return len(form) and _PAGE_OVERHEAD_BYTES + len(form) * (1 if isinstance(form, bytes) else _UNPACKED_RUN_BYTES)


def _pack(page: int, runs: list[Run]) -> bytes:
    base = page * PAGE_OFFSETS
    return cbor2.dumps([(run.first - base, run.last - base, int(run.state), *run[3:]) for run in runs])


_STATES = list(State)


def read_page(page: int, stored: bytes) -> list[Run]:
    """Raises ValueError unless it holds runs in order, within the page."""
    runs, base = cbor.load(stored, list[Run]), page * PAGE_OFFSETS
    ends = [end for run in runs for end in (run.first, run.last + 1)]
    if not runs or ends != sorted(ends) or ends[0] < 0 or ends[-1] > PAGE_OFFSETS or min(run.size for run in runs) < 1:
        raise ValueError(f"the runs of page {page} are missing or out of place")
    return [Run(base + run.first, base + run.last, *run[2:]) for run in runs]


def _unpack(page: int, stored: bytes) -> list[Run]:
    """For what has been read before, or was packed here."""
    base = page * PAGE_OFFSETS
    return [Run(base + first, base + last, _STATES[state], *rest) for first, last, state, *rest in cbor2.loads(stored)]
