"""The client's side of SASL."""

import os
from collections.abc import Awaitable, Callable
from typing import TypeAlias

import trio

from logbroker.wire import scram

Say: TypeAlias = Callable[[bytes], Awaitable[bytes]]
"""Sends a token and returns the broker's. Raises LoginError."""

_MAX_DERIVED = 8


class Credentials:
    """All of a client's connections share one, and so the derived keys and what is known of the mechanisms."""

    def __init__(self, user: str, password: str) -> None:
        if not (isinstance(user, str) and isinstance(password, str)):
            raise TypeError("`user` and `password` are both str")
        if not (user.isprintable() and 0 < len(user) <= 255):
            raise ValueError("a user's name is 1 to 255 printable characters")
        self.user = user
        self.mechanisms = [scram.SHA_512.name, scram.SHA_256.name]
        """In the order to try them. A user may have a password for only one, and no broker will say which."""
        self.password = scram.password_bytes(password)
        self._derived: dict[tuple[scram.Mechanism, bytes, int], bytes] = {}

    async def prove(self, mechanism: str, say: Say) -> None:
        """Raises LoginError or BadToken. Under SCRAM, the broker must prove in turn that it has this user's key."""
        if mechanism == scram.PLAIN:
            await say(b"\0%b\0%b" % (self.user.encode(), self.password))
            return
        kind = scram.BY_NAME[mechanism]
        prover = scram.Prover(kind, self.user, scram.printable(os.urandom(scram.NOISE_BYTES)))
        salted = await self._salted(kind, *prover.read_challenge(await say(prover.first)))
        prover.check(await say(prover.prove(salted)))
        self.mechanisms = sorted(self.mechanisms, key=lambda name: name != mechanism)

    async def _salted(self, mechanism: scram.Mechanism, salt: bytes, iterations: int) -> bytes:
        if (salted := self._derived.get(key := (mechanism, salt, iterations))) is None:
            salted = await trio.to_thread.run_sync(mechanism.salted, self.password, salt, iterations)
            self._derived = dict([*self._derived.items(), (key, salted)][-_MAX_DERIVED:])
        return salted


def credentials_of(user: str | None, password: str | None) -> Credentials | None:
    """For `connect`'s arguments. Raises TypeError or ValueError."""
    if user is None and password is None:
        return None
    if user is None or password is None:
        raise ValueError("give both `user` and `password`, or neither")
    return Credentials(user, password)
