"""When a broker counts as overloaded, and how hard it then brakes. Pure."""

import math
from collections import deque
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import msgspec

HOLD_S = 1.0
"""Slowing has this long to work before anything is shed, and a level outlasts its cause by as much."""
_FIRST_BYTES_PER_S = 32 * 2**20
_LEAST_BYTES_PER_S = 2**20
_SAMPLES = 3


class Level(IntEnum):
    CALM = 0
    SLOW = 1
    SHED = 2


class Signal(NamedTuple):
    cause: str
    slow_from: float
    shed_from: float

    def level(self, reading: float) -> Level:
        return Level((reading >= self.slow_from) + (reading >= self.shed_from))


LOOP_DELAY_S = Signal("its event loop is behind", 0.1, 1.0)
MEMORY_SHARE = Signal("its memory is near lb.memory.budget.bytes", 0.75, 0.9)
REQUESTS_SHARE = Signal("requests are waiting for memory", 1.0, 8.0)
UNSYNCED_BYTES = Signal("its disk is behind", 256 * 2**20, 2**30)
RESERVE_PER_FREE_BYTE = Signal("its disk is nearly full", 1 / 2, 2 / 3)


class Pressure(msgspec.Struct, frozen=True):
    level: Level = Level.CALM
    cause: str = ""
    slowing_for_s: float = 0
    shedding_for_s: float = 0

    def pause_s(self, cost_bytes: int) -> float:
        """Holds a heavy connection to a rate that halves for each second of pressure."""
        bytes_per_s = max(_FIRST_BYTES_PER_S * math.pow(0.5, self.slowing_for_s), _LEAST_BYTES_PER_S)
        return cost_bytes / bytes_per_s


class LoopDelay:
    """The least of the last few, since one long pause is not overload."""

    def __init__(self) -> None:
        self._samples = deque([0.0], maxlen=_SAMPLES)

    def observe(self, late_s: float) -> float:
        self._samples.append(max(0.0, late_s))
        return min(self._samples)


class _Spell:
    """How long something has held, with gaps under HOLD_S bridged."""

    def __init__(self) -> None:
        self._began = self._seen = -math.inf

    def observe(self, holds: bool, now: float) -> float | None:
        if holds:
            self._began, self._seen = now if self._began == -math.inf else self._began, now
        elif now - self._seen >= HOLD_S:
            self._began = -math.inf
        return None if self._began == -math.inf else now - self._began


class Gauge:
    def __init__(self) -> None:
        self.pressure = Pressure()
        self._slowing, self._shedding = _Spell(), _Spell()

    def observe(self, levels: Mapping[Signal, Level], now: float) -> None:
        worst = max(levels, key=levels.__getitem__)
        level, cause = levels[worst], worst.cause if levels[worst] else self.pressure.cause
        slowing_s = self._slowing.observe(level >= Level.SLOW, now)
        shedding_s = self._shedding.observe(level == Level.SHED and (slowing_s or 0) >= HOLD_S, now)
        if slowing_s is None:
            self.pressure = Pressure()
        else:
            self.pressure = Pressure(
                Level.SLOW if shedding_s is None else Level.SHED, cause, slowing_s, shedding_s or 0
            )
