"""The leader-epoch history: the offset at which each leader's records begin."""

from bisect import bisect_right
from typing import NamedTuple

NO_EPOCH = -1
_NO_END = 2**63 - 1


class EpochStart(NamedTuple):
    epoch: int
    offset: int


class Epochs(NamedTuple):
    """Immutable, so that threads can read it."""

    starts: tuple[EpochStart, ...] = ()

    @property
    def latest(self) -> int:
        return self.starts[-1].epoch if self.starts else NO_EPOCH

    def noting(self, epoch: int, offset: int) -> "Epochs":
        """The history after a batch of `epoch` at `offset`."""
        return self if epoch == self.latest else Epochs((*self.starts, EpochStart(epoch, offset)))

    def before(self, offset: int) -> tuple[EpochStart, ...]:
        return tuple(start for start in self.starts if start.offset < offset)

    def at(self, offset: int) -> tuple[int, int]:
        """The epoch that wrote `offset`, and the offset at which the next epoch begins."""
        after = bisect_right(self.starts, offset, key=lambda start: start.offset)
        epoch = self.starts[after - 1].epoch if after else NO_EPOCH
        return epoch, self.starts[after].offset if after < len(self.starts) else _NO_END

    def end_of(self, epoch: int, log_end_offset: int) -> tuple[int, int]:
        """The greatest epoch here that is at most `epoch` (itself, if none is), and where its records end."""
        after = bisect_right(self.starts, epoch, key=lambda start: start.epoch)
        found = self.starts[after - 1].epoch if after else epoch
        return found, self.starts[after].offset if after < len(self.starts) else log_end_offset
