"""How heavy each producing connection is, beside the others. Pure."""

import math

import msgspec

BATCH_COST_BYTES = 4096
"""What a batch counts for beyond its size, so that a storm of tiny ones is heavy too."""
LIGHT_BELOW_BYTES = 256 * 1024
"""No connection that weighs less is ever slowed or shed, and none that weighs more goes first."""
_WEIGHT_MEMORY_S = 0.1
_TYPICAL_MEMORY_S = 2.0
_LIGHT_SHARE = 0.25
_STORM_FROM_BYTES = 64 * 1024


class Weight(msgspec.Struct):
    """About the bytes that one connection has sent in the last tenth of a second, its newest request included."""

    bytes: float = 0
    at: float = -math.inf


class Scale:
    """It keeps nothing for each connection, and so needs no bound."""

    def __init__(self) -> None:
        self.typical_bytes = 0.0
        """The weight of the connection that the average byte has lately come from."""
        self._total_bytes = 0.0
        self._at = -math.inf

    def add(self, weight: Weight, cost_bytes: int, now: float) -> None:
        weight.bytes, weight.at = weight.bytes * math.exp((weight.at - now) / _WEIGHT_MEMORY_S) + cost_bytes, now
        self._total_bytes = self._total_bytes * math.exp((self._at - now) / _TYPICAL_MEMORY_S) + cost_bytes
        self._at = now
        if cost_bytes:
            self.typical_bytes += (weight.bytes - self.typical_bytes) * cost_bytes / self._total_bytes

    def is_light(self, weight: Weight) -> bool:
        """Only beside a storm: nobody is light alone, or among equals."""
        typical = self.typical_bytes
        return typical >= _STORM_FROM_BYTES and weight.bytes < min(typical * _LIGHT_SHARE, LIGHT_BELOW_BYTES)

    def is_among_heaviest(self, weight: Weight, pressed_for_s: float) -> bool:
        """The bar halves for each second in which holding back those above it has not been enough."""
        return weight.bytes >= max(self.typical_bytes * 0.5 ** (1 + pressed_for_s), LIGHT_BELOW_BYTES)
