"""One request on behalf of all the tasks that need its answer at the same moment."""

from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import dataclass, field

import trio

from logbroker.client.errors import LogbrokerError


@dataclass
class _Errand:
    ended: trio.Event = field(default_factory=trio.Event)
    error: LogbrokerError | None = None


class Errands:
    def __init__(self) -> None:
        self._under_way: dict[str, _Errand] = {}

    async def share(self, name: str, run: Callable[[], Awaitable[object]]) -> None:
        """Runs it, or waits for the task that does and shares its error. As that one may be cancelled, look again."""
        if errand := self._under_way.get(name):
            await errand.ended.wait()
            if errand.error:
                raise copy(errand.error)
            return
        errand = self._under_way[name] = _Errand()
        try:
            await run()
        except LogbrokerError as error:
            errand.error = error
            raise
        finally:
            del self._under_way[name]
            errand.ended.set()
