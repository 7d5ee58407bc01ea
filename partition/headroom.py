"""Whether the broker has the memory to remember anything more."""

import logging
import math
from collections.abc import Callable

import trio

from logbroker.wire.errors import KafkaError

logger = logging.getLogger(__name__)

FULL_SHARE = 0.8
_LOG_EVERY_S = 30


class Headroom:
    """Each count has its limit, but all of them at their limits would fit no machine. This bounds their sum."""

    def __init__(self) -> None:
        self.used_share: Callable[[], float] = lambda: 0.0
        """Of the memory budget."""
        self._logged_at = -math.inf

    def shortage(self, things: str) -> str | None:
        """Why no more of those can be taken on now, if that is so."""
        if self.used_share() < FULL_SHARE:
            return None
        cause = f"no room for new {things}: the broker's memory is over {FULL_SHARE:.0%} of lb.memory.budget.bytes"
        if trio.current_time() - self._logged_at > _LOG_EVERY_S:
            self._logged_at = trio.current_time()
            logger.warning("%s", cause)
        return cause

    def check(self, things: str, code: int) -> None:
        if cause := self.shortage(things):
            raise KafkaError(code, cause)
