"""One cluster as a place for a topic's new records, and whether it is worth trying just now."""

from functools import partial

import trio

from logbroker.client.background import Backstage
from logbroker.client.errors import LogbrokerError, LoginError, TurnedAwayError, UnavailableError
from logbroker.client.fallback.courier import Courier, Settle
from logbroker.client.fallback.drain import MAX_REST_S
from logbroker.client.fallback.parcel import Parcel
from logbroker.client.retry import Backoff


class Way:
    """After it has failed it rests, so that only the first records of an outage wait to find that out."""

    def __init__(self, courier: Courier, name: str, patience_s: float, backstage: Backstage) -> None:
        self.courier = courier
        self.trouble: LogbrokerError | None = None
        """Set while it rests."""
        self._name = name
        self._patience_s = patience_s
        self._backstage = backstage
        self._rest = trio.CancelScope()

    async def offer(self, parcel: Parcel, settle: Settle) -> LogbrokerError | None:
        """Returns why some records are left: at once for a refusal, and else when its patience ends."""
        courier, backoff = self.courier, Backoff()
        parts = parcel.parts_for(courier)
        trouble: LogbrokerError = UnavailableError(f"{self._name} took no records within {self._patience_s:g} s")
        try:
            with trio.move_on_after(self._patience_s):
                while any(part.entries for part in parts):
                    try:
                        parts = await courier.arrange(parts, settle)
                        await courier.send(parts, settle)
                    except LogbrokerError as error:
                        trouble = error
                        if isinstance(error, TurnedAwayError | LoginError) or courier.is_final(error):
                            break
                        await trio.sleep(backoff.next_pause_s())
        finally:
            parcel.doubts[courier] = [part for part in parts if part.in_doubt]
            if parcel.doubts[courier]:
                courier.retire_identity()
        return trouble if any(part.entries for part in parts) else None

    def rest(self, trouble: LogbrokerError) -> None:
        self.trouble, self._rest = trouble, trio.CancelScope()
        self._backstage.start(partial(self._recover, trouble, self._rest))

    def reopen(self) -> None:
        self._rest.cancel()
        self.trouble = None

    async def _recover(self, trouble: LogbrokerError, rest: trio.CancelScope) -> None:
        retry_after_s = trouble.refusal.retry_after_s if isinstance(trouble, TurnedAwayError) else None
        with rest:
            await trio.sleep(min(max(retry_after_s or 0, self._patience_s), MAX_REST_S))
            await self.courier.until_reachable()
        if not rest.cancel_called:
            self.trouble = None
