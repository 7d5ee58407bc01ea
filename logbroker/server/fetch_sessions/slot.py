"""A connection holds at most one fetch session, which no other can use and which ends with it."""

from logbroker.partition.headroom import Headroom
from logbroker.server.fetch_sessions.session import FetchSession
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.fetch import FetchRequest
from logbroker.wire.topic_names import MAX_TOPIC_CHARS

OPEN_EPOCH, CLOSE_EPOCH = 0, -1
MAX_SESSION_PARTITIONS = 50_000
MAX_BROKER_PARTITIONS = 200_000
MAX_REFUSED_PARTITIONS = 1000
"""Each is looked up and answered in every fetch, however small its request."""
_LAST_NUMBER = 2**31 - 1


class SessionRoom:
    """What all the sessions of a broker hold."""

    def __init__(self, headroom: Headroom) -> None:
        self.partitions = 0
        self._headroom = headroom
        self._last_id = 0

    def next_id(self) -> int:
        self._last_id = self._last_id % _LAST_NUMBER + 1
        return self._last_id

    def can_add(self, partitions: int) -> bool:
        return self.partitions + partitions <= MAX_BROKER_PARTITIONS and not self._headroom.shortage("fetch sessions")


class SessionSlot:
    """A client that is refused a session, or loses it, carries on with full fetches."""

    def __init__(self, room: SessionRoom) -> None:
        self.id = 0
        self._room = room
        self._session: FetchSession | None = None
        self._user, self._by_id = "", False
        self._epoch = self._partitions = 0

    def holds(self, session: FetchSession) -> bool:
        return session is self._session

    def offer(self, session: FetchSession, request: FetchRequest, user: str, by_id: bool) -> None:
        """The slot must be empty. It keeps the session if there is room."""
        if self._make_room(session, request):
            self.id, self._session, self._epoch = self._room.next_id(), session, OPEN_EPOCH + 1
            self._user, self._by_id = user, by_id

    def resume(self, request: FetchRequest, user: str, by_id: bool) -> FetchSession:
        """The session, with the request's changes. Raises KafkaError."""
        if (session := self._session) is None or request.session_id != self.id or user != self._user:
            raise KafkaError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
        if request.session_epoch != self._epoch:
            raise KafkaError(ErrorCode.INVALID_FETCH_SESSION_EPOCH)
        if by_id != self._by_id:
            raise KafkaError(ErrorCode.FETCH_SESSION_TOPIC_ID_ERROR)
        session.name(request.topics)
        session.forget(request.forgotten_topics_data)
        if not self._make_room(session, request):
            self.close()
            raise KafkaError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
        self._epoch = self._epoch % _LAST_NUMBER + 1
        return session

    def close_if_costly(self) -> None:
        if self._session and self._session.refused > MAX_REFUSED_PARTITIONS:
            self.close()

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._room.partitions -= self._partitions
        self.id, self._session, self._partitions = 0, None, 0

    def _make_room(self, session: FetchSession, request: FetchRequest) -> bool:
        more = session.size - self._partitions
        if session.size > MAX_SESSION_PARTITIONS or (more > 0 and not self._room.can_add(more)):
            return False
        if any(len(each.topic) > MAX_TOPIC_CHARS for each in request.topics):  # It would cost more than it is counted.
            return False
        self._room.partitions += more
        self._partitions = session.size
        return True
