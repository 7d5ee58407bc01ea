"""The clocks that run against the members of a group."""

import math
from collections.abc import Hashable
from typing import Generic, TypeVar

KeyT = TypeVar("KeyT", bound=Hashable)


class Timeouts(Generic[KeyT]):
    def __init__(self) -> None:
        self._running: dict[KeyT, tuple[float, int]] = {}
        self.earliest_s = math.inf
        """No time-out ends before this. Only `take_expired` moves it later, which keeps a restart cheap."""

    def __len__(self) -> int:
        return len(self._running)

    def __contains__(self, key: KeyT) -> bool:
        return key in self._running

    def start(self, key: KeyT, now_s: float, timeout_ms: int) -> None:
        end_s = now_s + timeout_ms / 1000
        self._running[key] = end_s, timeout_ms
        self.earliest_s = min(self.earliest_s, end_s)

    def stop(self, key: KeyT) -> None:
        self._running.pop(key, None)
        if not self._running:
            self.earliest_s = math.inf

    def restart_all(self, now_s: float) -> None:
        for key, (_, timeout_ms) in list(self._running.items()):
            self.start(key, now_s, timeout_ms)

    def take_expired(self, now_s: float) -> list[KeyT]:
        expired = [key for key, (end_s, _) in self._running.items() if end_s <= now_s]
        for key in expired:
            del self._running[key]
        self.earliest_s = min((end_s for end_s, _ in self._running.values()), default=math.inf)
        return expired
