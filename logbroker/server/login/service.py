"""Judging passwords, for every connection and for HTTP, and ending the sessions of a user whose password has gone."""

import hmac
import logging
from collections.abc import Callable, Hashable, Iterable
from typing import NoReturn
from weakref import WeakValueDictionary

import trio

from logbroker.metadata import settings
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import USERS_PREFIX, user_key
from logbroker.server.login import slowing
from logbroker.server.login.slowing import Slowing, source_of
from logbroker.server.spells import Spells
from logbroker.wire import scram
from logbroker.wire.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

MAX_DERIVATIONS = 1
"""At once. Each takes a core for a few milliseconds, and a flood of logins must leave the others to the broker."""
TELL_EVERY_S = 10
MAX_LINES = 20
"""In each such spell. One source gets a quarter of them."""


class Logins:
    def __init__(self, cluster: Cluster, required: bool) -> None:
        self.required = required
        self.failures = 0
        self._cluster = cluster
        self._slowing = Slowing()
        self._deriving = trio.CapacityLimiter(MAX_DERIVATIONS)
        self._turns: WeakValueDictionary[Hashable, trio.Lock] = WeakValueDictionary()
        self._checked: dict[str, bytes] = {}
        """By a user's key in the store, a keyed hash of the password that last passed, to save deriving it again."""
        self._pepper = cluster.random.randbytes(32) if required else b""
        self._sessions: dict[str, dict[Callable[[], None], tuple[str, tuple[scram.Keys, ...]]]] = {}
        self._spells = Spells(TELL_EVERY_S, MAX_LINES, per_subject=MAX_LINES // 4)
        if required:
            cluster.observers.append(self._end_outdated)

    @property
    def session_lifetime_ms(self) -> int:
        return int(settings.layers(self._cluster).value(settings.MAX_REAUTH_MS))

    def nonce(self) -> bytes:
        return scram.printable(self._cluster.random.randbytes(scram.NOISE_BYTES))

    def keys_for(self, name: str, mechanism: scram.Mechanism | None) -> scram.Keys:
        """With no mechanism, those set last. Where there are none, a decoy that every broker always gives alike."""
        kind = mechanism or scram.SHA_256
        noise = hmac.digest(self._cluster.secret, f"decoy {kind.name} {name}".encode(errors="replace"), "sha256")
        nothing = bytes(kind.key_bytes)  # No key is known to hash to this.
        decoy = scram.Keys(kind.code, scram.printable(noise), scram.MIN_ITERATIONS, nothing, nothing)
        return next((keys for keys in self.keys_of(name) if not mechanism or keys.mechanism == kind.code), decoy)

    def keys_of(self, name: str) -> tuple[scram.Keys, ...]:
        user = self._cluster.users.get(name)
        return user.keys if user else ()

    def holds(self, name: str, keys: Iterable[scram.Keys]) -> bool:
        """Whether a login made when the user had these keys is still good."""
        now = self.keys_of(name)
        return bool(now) and all(each in now for each in keys)

    async def check_password(self, name: str, password: bytes, host: str) -> bool:
        """For PLAIN and HTTP Basic. It slows, logs and raises as `judge` does."""
        started = trio.current_time()
        # One at a time for each source, so that its flood delays nobody else. A password that is quick to check
        # queues too, or the right one of many guesses would overtake those that are about to fill the line.
        async with self._turns.setdefault(source_of(host), trio.Lock()):
            keys = self.keys_for(name, None)
            has_room = self._slowing.has_room(host, name, trio.current_time())
            is_right = has_room and await self._matches(name, password, keys)
        if not has_room:
            await self._turn_away(host, started)
        return await self.judge(name, keys, is_right, host, started)

    async def _matches(self, name: str, password: bytes, keys: scram.Keys) -> bool:
        """It is cheap for a password that has passed."""
        digest = hmac.digest(self._pepper, keys.stored_key + password, "sha256")
        if name in self._cluster.users and hmac.compare_digest(self._checked.get(user_key(name), b""), digest):
            return True
        mechanism = scram.BY_CODE[keys.mechanism]
        salted = await trio.to_thread.run_sync(
            mechanism.salted, password, keys.salt, keys.iterations, limiter=self._deriving
        )
        is_right = hmac.compare_digest(mechanism.keys(salted, keys.salt, keys.iterations).stored_key, keys.stored_key)
        if is_right and self.holds(name, [keys]):
            self._checked[user_key(name)] = digest
        return is_right

    async def judge(self, name: str, keys: scram.Keys, is_right: bool, host: str, started: float) -> bool:
        """Waits as long as the failures from there have earned, and says whether the user is in as of now.

        Raises a retriable KafkaError, whether or not the password is right, if too many are waiting.
        """
        if not self._slowing.has_room(host, name, trio.current_time()):
            await self._turn_away(host, started)
        if is_right:
            if delay_s := self._slowing.succeeded(host, name, trio.current_time()):
                await trio.sleep_until(started + delay_s)
            return self.holds(name, [keys])
        is_detour = name in self._cluster.users and not self.holds(name, [keys])
        if name not in self._cluster.users:
            self.note_failure(host, "there is no such user")  # The name may be a password in the wrong field.
        elif not is_detour:
            self.note_failure(host, f"wrong password for user {name!r}", name)
        else:
            self.note_failure(host, f"user {name!r} has no password for {scram.BY_CODE[keys.mechanism].name}", name)
        await trio.sleep_until(started + self._slowing.failed(host, name, trio.current_time(), is_detour))
        return False

    async def _turn_away(self, host: str, started: float) -> NoReturn:
        self.note_failure(host, "it was not judged, as too many from there have just failed")
        await trio.sleep_until(started + slowing.LONGEST_DELAY_S)
        raise KafkaError(ErrorCode.THROTTLING_QUOTA_EXCEEDED, "too many logins from this address have just failed")

    def note_failure(self, host: str, cause: str, user: str | None = None) -> None:
        self.failures += 1
        if self._spells.may_tell(host):
            facts = {"host": host, "user": user, "count": self.failures}
            logger.warning("failed login from %s: %s (%d failed so far)", host, cause, self.failures, extra=facts)

    def watch(self, name: str, end: Callable[[], None]) -> None:
        """Until `unwatch`, calls `end` as soon as one of the keys that the user has now is replaced or removed."""
        self._sessions.setdefault(user_key(name), {})[end] = name, self.keys_of(name)

    def unwatch(self, name: str, end: Callable[[], None]) -> None:
        sessions = self._sessions.get(key := user_key(name), {})
        sessions.pop(end, None)
        if not sessions:
            self._sessions.pop(key, None)

    def _end_outdated(self, changed: Iterable[str]) -> None:
        for key in changed:
            if key.startswith(USERS_PREFIX):
                self._checked.pop(key, None)
                for end, (name, keys) in list(self._sessions.get(key, {}).items()):
                    if self.holds(name, keys):
                        self.watch(name, end)
                    else:
                        self.unwatch(name, end)
                        end()
