"""A bounded number of places, which one host may fill only while no other wants one. No I/O and no clock."""

from typing import Protocol


class Sitter(Protocol):
    host: str

    @property
    def is_owed_reply(self) -> bool: ...

    def drop(self) -> None: ...


class Seats:
    """There is no fixed limit for a host, since behind a proxy all callers have the same."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._always_kept = count // 4
        self._by_host: dict[str, dict[Sitter, None]] = {}

    def take(self, sitter: Sitter) -> bool:
        """When all are taken, a host that has far more than its share loses one."""
        if not self._free:
            most = max(self._by_host.values(), key=len, default={})
            if len(most) <= max(self._always_kept, len(self._by_host.get(sitter.host, ())) + 1):
                return False
            loser = min(most, key=lambda each: each.is_owed_reply)
            self.leave(loser)
            loser.drop()
        self._free -= 1
        self._by_host.setdefault(sitter.host, {})[sitter] = None
        return True

    def leave(self, sitter: Sitter) -> None:
        """It may have lost its seat already."""
        if sitter in (others := self._by_host.get(sitter.host, {})):
            self._free += 1
            del others[sitter]
            if not others:
                del self._by_host[sitter.host]
