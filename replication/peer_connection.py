"""A connection to another broker, on which both ends have proved the cluster's secret."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import trio

from logbroker.metadata.cluster import Cluster
from logbroker.replication.peer_calls import NONCE_BYTES, Guest, Hello, Prove, proof
from logbroker.wire.batch import MAX_BATCH_BYTES
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.frames import SIZE, read_response, write_request
from logbroker.wire.own import OwnCall, OwnRequest, OwnResponse

Dial: TypeAlias = Callable[[str, int], Awaitable[trio.abc.Stream]]
"""Raises ConnectionRefusedError only if nothing listens there, and otherwise any OSError."""

_MAX_REPLY_BYTES = 2 * MAX_BATCH_BYTES
_RECEIVE_BYTES = 2**20


class PeerConnection:
    """Its calls raise BrokenResourceError, MalformedMessage or KafkaError. The caller bounds the waits."""

    def __init__(self, stream: trio.abc.Stream, on_bytes: Callable[[], None]) -> None:
        self._stream = stream
        self._on_bytes = on_bytes
        self._sending = trio.Lock()
        self._buffer = bytearray()

    async def authenticate(self, cluster: Cluster, peer: int, follows: bool = True, guest: Guest | None = None) -> None:
        hello = Hello(cluster.this_broker, cluster.random.randbytes(NONCE_BYTES))
        await self.send(hello)
        challenge = hello.result(await self.receive())
        if not hmac.compare_digest(challenge.proof, proof(cluster.secret, b"answerer", hello, peer, challenge.nonce)):
            raise KafkaError(ErrorCode.CLUSTER_AUTHORIZATION_FAILED, f"it is not broker {peer} of this cluster")
        prove = Prove(proof(cluster.secret, b"caller", hello, peer, challenge.nonce), follows, guest)
        await self.send(prove)
        prove.result(await self.receive())

    async def close(self) -> None:
        with trio.CancelScope(shield=True):
            await trio.aclose_forcefully(self._stream)

    async def send(self, call: OwnCall[Any]) -> None:
        async with self._sending:
            await self._stream.send_all(write_request(call.request(), 0, 0, "peer"))

    async def receive(self) -> OwnResponse:
        await self._fill(SIZE.size)
        (size,) = SIZE.unpack_from(self._buffer)
        if not 0 < size <= _MAX_REPLY_BYTES:
            raise MalformedMessage(f"a reply of {size} bytes")
        await self._fill(SIZE.size + size)
        frame, self._buffer = self._buffer, self._buffer[SIZE.size + size :]
        return read_response(OwnRequest, 0, memoryview(frame)[SIZE.size : SIZE.size + size])[1]

    async def _fill(self, size: int) -> None:
        while len(self._buffer) < size:
            wanted = min(max(size - len(self._buffer), 2**14), _RECEIVE_BYTES)
            if not (data := await self._stream.receive_some(wanted)):
                raise trio.BrokenResourceError("it closed the connection")
            self._buffer += data
            self._on_bytes()
