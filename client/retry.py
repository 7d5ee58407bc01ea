"""When to try again, and when to stop."""

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from logbroker.client.errors import MISSING_TOPIC, LogbrokerError, UnavailableError, has_code, is_transient

T = TypeVar("T")

FIRST_PAUSE_S = 0.025
FAILOVER_PAUSE_S = 0.2
LONGEST_PAUSE_S = 1.0


class Backoff:
    """One run of failures. Pauses double, with jitter so that clients do not all return at once.

    They stay short while a failover may be about to end: past FAILOVER_PAUSE_S, a tenth of the time lost so far.
    """

    def __init__(self) -> None:
        self._began = trio.current_time()
        self._pause_s = FIRST_PAUSE_S

    @property
    def elapsed_s(self) -> float:
        return trio.current_time() - self._began

    def next_pause_s(self) -> float:
        pause_s = min(self._pause_s, max(FAILOVER_PAUSE_S, self.elapsed_s / 10), LONGEST_PAUSE_S)
        self._pause_s = 2 * pause_s
        return pause_s * random.uniform(0.75, 1.25)


def gave_up(error: LogbrokerError, timeout_s: float) -> UnavailableError:
    return UnavailableError(f"{error} (gave up after {timeout_s:g} s)")


async def retry(
    attempt: Callable[[], Awaitable[T]], timeout_s: float, on_retry: Callable[[], object] = lambda: None
) -> T:
    """Repeats `attempt` through transient errors, for `timeout_s` from the first. A missing topic is final."""
    backoff = None
    while True:
        try:
            return await attempt()
        except LogbrokerError as error:
            if not is_transient(error) or has_code(error, *MISSING_TOPIC):
                raise
            backoff = backoff or Backoff()
            if backoff.elapsed_s >= timeout_s:
                raise gave_up(error, timeout_s) from error
        on_retry()
        await trio.sleep(backoff.next_pause_s())
