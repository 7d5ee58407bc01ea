"""The network under TLS: every connection that it accepts, and every one that it makes to another broker."""

import logging
from contextlib import suppress

import trio

from logbroker.client.tls import TlsError, secured
from logbroker.server.network import Address, Bound, Network
from logbroker.server.spells import Spells
from logbroker.server.tls.certificates import Certificates
from logbroker.server.tls.stream import TlsStream

logger = logging.getLogger(__name__)

TELL_EVERY_S = 60
MAX_LINES = 20
"""In each such spell."""


class TlsNetwork:
    """`to_plain` is what a caller without TLS is told."""

    def __init__(self, plain: Network, certificates: Certificates, to_plain: bytes = b"") -> None:
        self.turn = trio.Lock()
        self._plain = plain
        self._certificates = certificates
        self._to_plain = to_plain
        self._spells = Spells(TELL_EVERY_S, MAX_LINES)

    async def listen(self, address: Address) -> Bound:
        listeners, port = await self._plain.listen(address)
        return Bound([_Listener(listener, self) for listener in listeners], port)

    async def connect(self, host: str, port: int) -> trio.abc.Stream:
        stream = await self._plain.connect(host, port)
        try:
            return await secured(stream, self._certificates.current.calling, host)
        except TlsError as error:
            self._tell(host, f"cannot reach the broker at {Address(host, port)}: {error}")
            raise

    def complain(self, host: str, text: str) -> None:
        self._tell(host, f"TLS: a client at {host} {text}")

    def wrap(self, stream: trio.abc.Stream) -> TlsStream:
        assert isinstance(stream, trio.SocketStream)
        return TlsStream(stream, self._certificates.current.accepting, self, self._to_plain)

    def _tell(self, host: str, line: str) -> None:
        if self._spells.may_tell(line):
            logger.warning("%s", line, extra={"host": host})


class _Listener(trio.abc.Listener[trio.abc.Stream]):
    def __init__(self, plain: trio.abc.Listener[trio.abc.Stream], network: TlsNetwork) -> None:
        self._plain = plain
        self._network = network

    async def accept(self) -> trio.abc.Stream:
        while True:
            stream = await self._plain.accept()
            with suppress(OSError):  # It has gone already.
                return self._network.wrap(stream)

    async def aclose(self) -> None:
        await self._plain.aclose()
