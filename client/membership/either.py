"""The consumer protocol where the broker and the group take it, and else the classic one."""

from logbroker.client.coordinator import ResumePoints
from logbroker.client.errors import BrokerError
from logbroker.client.membership.contract import Committer, Membership, Share
from logbroker.client.offsets import Offsets
from logbroker.wire.errors import ErrorCode

# The second is how a broker says that the group is a classic one, which it cannot convert.
_NOT_TAKEN = (ErrorCode.UNSUPPORTED_VERSION, ErrorCode.GROUP_ID_NOT_FOUND)


class EitherMembership(Membership):
    def __init__(self, preferred: Membership, fallback: Membership) -> None:
        self._current = preferred
        self._fallback = fallback

    async def heartbeat(self, held: Share) -> Share:
        try:
            return await self._current.heartbeat(held)
        except BrokerError as error:
            if error.code not in _NOT_TAKEN or self._current is self._fallback:
                raise
        self._current = self._fallback
        return await self._current.heartbeat(held)

    async def is_settled(self, held: Share) -> bool:
        return await self._current.is_settled(held)

    async def committed(self) -> Offsets:
        return await self._current.committed()

    async def resume_points(self, partitions: Share) -> ResumePoints:
        return await self._current.resume_points(partitions)

    async def commit(self, offsets: Offsets, held: Share, by: Committer | None = None) -> None:
        await self._current.commit(offsets, held, by)

    async def leave(self) -> None:
        await self._current.leave()
