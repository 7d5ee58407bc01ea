"""One connection's standing: whom it has logged in as, and how far its SASL exchange has got."""

import math
from collections.abc import Callable
from typing import NoReturn

import trio

from logbroker.metadata.quotas import ANONYMOUS
from logbroker.replication.peer_calls import Guest
from logbroker.replication.peer_session import PeerSession
from logbroker.server.link import Link
from logbroker.server.login.service import Logins
from logbroker.wire import scram
from logbroker.wire.errors import ErrorCode, KafkaError

LOGIN_TIMEOUT_S = 10
MAX_BYTES_BEFORE_LOGIN = 8192
WRONG = "wrong user name or password"
_NO_LOGINS = "this broker has no logins, as it runs without --auth"


class Login:
    """On a broker with logins, a step that raises KafkaError is the connection's last."""

    def __init__(self, logins: Logins, link: Link, peer: PeerSession) -> None:
        self.user = ANONYMOUS
        self.host = link.peer_host
        """The user's address, which for a caller of the HTTP routes is not the connection's."""
        self.is_guarded = logins.required
        """Whether each request must first pass `objection`."""
        self.has_failed = False
        self.expects_bare_token = False
        self.lifetime_ms = 0
        self.on_revoked: Callable[[], None] = lambda: None
        self._logins, self._link, self._peer = logins, link, peer
        self._mechanism: str | None = None
        self._is_exchanging = False
        self._verifier: scram.Verifier | None = None
        self._expires_at = math.inf

    @property
    def is_stranger(self) -> bool:
        return self._logins.required and self.user == ANONYMOUS and not self._peer.is_proved

    @property
    def protocol(self) -> str:
        """Kafka's name for what this connection speaks."""
        return "SASL_" * self._logins.required + ("SSL" if self._link.is_encrypted else "PLAINTEXT")

    @property
    def mechanisms(self) -> list[str]:
        if not self._logins.required:
            return []
        return [*scram.BY_NAME, scram.PLAIN] if self._link.is_encrypted else [*scram.BY_NAME]

    def objection(self, is_for_login: bool) -> str | None:
        """Why a request may not even be read, if so. `is_for_login` is whether its route is open before login."""
        if self.is_stranger:
            return None if is_for_login else "it has not logged in"
        if self._is_exchanging:
            return "it is in the middle of logging in again"
        if trio.current_time() >= self._expires_at:
            return "its session has expired"
        return None

    def handshake(self, mechanism: str, bare_tokens: bool) -> None:
        if not self._logins.required:
            raise KafkaError(ErrorCode.ILLEGAL_SASL_STATE, _NO_LOGINS)
        if self._is_exchanging or (self._mechanism and bare_tokens):
            self._fail(ErrorCode.ILLEGAL_SASL_STATE, "a handshake came out of turn")
        if mechanism not in self.mechanisms:
            plain = "PLAIN would show the password, and is taken only over TLS"
            cause = plain if mechanism == scram.PLAIN else f"it must use one of {', '.join(self.mechanisms)}"
            self._fail(ErrorCode.UNSUPPORTED_SASL_MECHANISM, cause)
        if self._mechanism not in (None, mechanism):
            self._fail(ErrorCode.UNSUPPORTED_SASL_MECHANISM, "a connection cannot change its mechanism")
        self._mechanism, self.expects_bare_token = mechanism, bare_tokens
        self._is_exchanging = self.is_guarded = True

    async def step(self, token: bytes) -> bytes:
        """The answer to the client's token."""
        if not self._logins.required:
            raise KafkaError(ErrorCode.ILLEGAL_SASL_STATE, _NO_LOGINS)
        try:
            return await self._answer(token)
        except KafkaError:
            self.has_failed = True
            raise

    async def _answer(self, token: bytes) -> bytes:
        if not (self._is_exchanging and self._mechanism):
            self._fail(ErrorCode.ILLEGAL_SASL_STATE, "a token came with no handshake before it")
        logins, host, self.lifetime_ms = self._logins, self._link.peer_host, 0
        try:
            if len(token) > MAX_BYTES_BEFORE_LOGIN:
                raise scram.BadToken(f"a token has at most {MAX_BYTES_BEFORE_LOGIN} bytes")
            if self._mechanism == scram.PLAIN:
                user, password = scram.read_plain(token)
                self._conclude(user, await logins.check_password(user, password, host))
                return b""
            if (verifier := self._verifier) is None:
                verifier = self._verifier = scram.Verifier(mechanism := scram.BY_NAME[self._mechanism], token)
                return verifier.challenge(logins.keys_for(verifier.user, mechanism), logins.nonce())
            signature = verifier.verdict(token)
        except scram.BadToken as error:
            self._fail(ErrorCode.SASL_AUTHENTICATION_FAILED, str(error))
        user = verifier.user
        self._conclude(user, await logins.judge(user, verifier.keys, bool(signature), host, trio.current_time()))
        assert signature
        return signature

    def admit(self, guest: Guest) -> None:
        """On the word of a broker that has proved itself. Each HTTP request logs in, so this does not expire."""
        if self._logins.required:
            salts = {keys.salt for keys in self._logins.keys_of(guest.user)}
            if self.user != ANONYMOUS or not (guest.salts and salts.issuperset(guest.salts)):
                self.has_failed = True
                raise KafkaError(ErrorCode.SASL_AUTHENTICATION_FAILED, "it does not have that user with that password")
            self.user, self.is_guarded = guest.user, False
            self._logins.watch(guest.user, self.on_revoked)
        self.host = guest.host

    def note_failure(self, cause: str) -> None:
        self._logins.note_failure(self._link.peer_host, cause)

    def close(self) -> None:
        if self.user != ANONYMOUS:
            self._logins.unwatch(self.user, self.on_revoked)

    def _conclude(self, user: str, is_in: bool) -> None:
        if not is_in:
            raise KafkaError(ErrorCode.SASL_AUTHENTICATION_FAILED, WRONG)
        if self.user not in (ANONYMOUS, user):
            self._fail(ErrorCode.SASL_AUTHENTICATION_FAILED, "a connection cannot change its user")
        self.user, self._verifier, self.lifetime_ms = user, None, self._logins.session_lifetime_ms
        self._is_exchanging = self.expects_bare_token = False
        self._expires_at = trio.current_time() + self.lifetime_ms / 1000 if self.lifetime_ms else math.inf
        self.is_guarded = bool(self.lifetime_ms)
        self._logins.watch(user, self.on_revoked)

    def _fail(self, code: ErrorCode, cause: str) -> NoReturn:
        self.has_failed = self.is_guarded = True
        self.note_failure(cause)
        raise KafkaError(code, cause) from None
