"""A producer's background half, as its callers see it: the count of what became of each record."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager

import trio

from logbroker.client.errors import DeliveryError, LogbrokerError, undelivered


def not_stored(cause: LogbrokerError, in_doubt: bool) -> DeliveryError:
    verdict = "may not have been stored" if in_doubt else "was not stored"
    return undelivered(f"a record {verdict}: {cause}", in_doubt, cause)


class Tally(ABC):
    def __init__(self) -> None:
        self.buffered_bytes = 0
        self.room = trio.lowlevel.ParkingLot()
        self.closed = False
        self.stored = 0
        self.unheard: DeliveryError | None = None
        """A failure for which no receipt was waiting."""
        self._first_failure: DeliveryError | None = None
        self._failed = 0
        self._any_in_doubt = False

    @abstractmethod
    def running(self) -> AbstractAsyncContextManager[None]:
        """Records move for the length of this block, even through a cancellation."""

    @abstractmethod
    async def drain(self) -> None:
        """Waits until each record queued so far is safe or has failed."""

    @abstractmethod
    def abandon(self) -> DeliveryError | None:
        """Fails all that is left, once nothing runs, and returns what `take_failure` would."""

    async def flush(self) -> None:
        await trio.lowlevel.checkpoint()
        await self.drain()
        if failure := self.take_failure():
            raise failure

    def free(self, size_bytes: int) -> None:
        self.buffered_bytes -= size_bytes
        self.room.unpark_all()

    def note_failure(self, error: DeliveryError, count: int, watched: bool) -> None:
        self._first_failure = self._first_failure or error
        self._failed += count
        self._any_in_doubt |= error.in_doubt
        if not watched:
            self.unheard = self.unheard or error

    def take_failure(self) -> DeliveryError | None:
        """One error for all the records that have failed since the last call."""
        if (first := self._first_failure) is None:
            return None
        count = self._failed
        verdict = "may not have been stored" if self._any_in_doubt else f"{'was' if count == 1 else 'were'} not stored"
        message = f"{count:,} record{'s' * (count > 1)} {verdict}: {first.__cause__}"
        error = undelivered(message, self._any_in_doubt, first.__cause__)
        self._first_failure = self.unheard = None
        self._failed, self._any_in_doubt = 0, False
        return error
