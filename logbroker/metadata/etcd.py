"""The metadata store of a cluster: the keys under one prefix in etcd. Importing this is slow, because of httpx."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import trio

from logbroker.metadata.etcd_gateway import CALL_TIMEOUT_S, EtcdConfig, Gateway, Json
from logbroker.metadata.etcd_watch import Watch
from logbroker.metadata.store import Changes, StoreError, Swap

LEASE_S = 4
_RENEW_S = 1
_RENEW_RETRY_S = 0.1
_MAX_WRITERS = 16
# etcd's default limits are 128 operations along any path through nested transactions, and 1.5 MiB a request.
_MAX_OPERATIONS = 128
_MAX_REQUEST_BYTES = 2**20
_BYTES_PER_OPERATION = 32


class EtcdStore:
    def __init__(self, config: EtcdConfig) -> None:
        """Raises CannotServe if a certificate cannot be read."""
        self._config = config
        self._gateway = Gateway(config)
        self._watch = Watch(self._gateway, config.key_of(""))
        self._writers = trio.Semaphore(_MAX_WRITERS)
        self._lease: str | None = None

    @property
    def is_reachable(self) -> bool:
        return not self._watch.is_away

    async def load(self) -> Changes:
        return await self._watch.load()

    async def next_changes(self) -> Changes:
        return await self._watch.next_changes()

    async def swap_each(self, swaps: Sequence[Swap]) -> list[int | None]:
        return [revision for batch in self._batches(swaps) for revision in await self._transact(batch)]

    async def hold(self, key: str, value: bytes, expected: int) -> int | None:
        lease = self._lease
        if lease is None or not await self._renew(lease):
            granted = await self._gateway.call("lease/grant", {"TTL": LEASE_S})
            if self._lease in (lease, None):  # Else another call was quicker, and this lease can lapse unused.
                self._lease = granted["ID"]
        return (await self._transact([Swap({key: expected}, {key: value})], self._lease))[0]

    async def keep_held(self) -> None:
        while True:
            try:
                if self._lease:
                    await self._renew(self._lease)
                await trio.sleep(_RENEW_S)
            except StoreError:
                await trio.sleep(_RENEW_RETRY_S)

    async def release(self) -> None:
        lease, self._lease = self._lease, None
        if lease:
            try:
                await self._gateway.call("lease/revoke", {"ID": lease})
            except StoreError as error:
                if "lease not found" not in str(error):
                    raise

    async def aclose(self) -> None:
        await self._watch.aclose()
        await self._gateway.aclose()

    async def _renew(self, lease: str) -> bool:
        """Whether the lease was still there. It gives up on a member in time to try another."""
        return int((await self._gateway.call("lease/keepalive", {"ID": lease}, _RENEW_S)).get("TTL", 0)) > 0

    def _batches(self, swaps: Sequence[Swap]) -> Iterator[list[Swap]]:
        batch: list[Swap] = []
        widest = total_bytes = 0
        for swap in swaps:
            width = max(len(swap.expected), len(swap.values))
            size = sum(len(self._config.key_of(key)) + _BYTES_PER_OPERATION for key in (*swap.expected, *swap.values))
            size += sum(len(value or b"") for value in swap.values.values())
            if batch and (
                len(batch) + max(widest, width) >= _MAX_OPERATIONS or total_bytes + size > _MAX_REQUEST_BYTES
            ):
                yield batch
                batch, widest, total_bytes = [], 0, 0
            batch.append(swap)
            widest, total_bytes = max(widest, width), total_bytes + size
        if batch:
            yield batch

    async def _transact(self, swaps: list[Swap], lease: str | None = None) -> list[int | None]:
        request = {"success": [{"request_txn": self._transaction(swap, lease)} for swap in swaps]}
        with suppress(trio.TooSlowError), trio.fail_after(CALL_TIMEOUT_S) as queueing:
            async with self._writers:
                queueing.deadline += CALL_TIMEOUT_S
                reply = await self._gateway.call("kv/txn", request)
                revision = int(reply["header"]["revision"])
                return [revision if each["response_txn"].get("succeeded") else None for each in reply["responses"]]
        raise StoreError("too many writes are waiting for etcd")

    def _transaction(self, swap: Swap, lease: str | None) -> Json:
        key_of = self._config.key_of
        return {
            "compare": [
                {"key": key_of(key), "target": "MOD", "result": "EQUAL", "mod_revision": revision}
                for key, revision in swap.expected.items()
            ],
            "success": [
                {"request_delete_range": {"key": key_of(key)}}
                if value is None
                else {"request_put": {"key": key_of(key), "value": value, "lease": lease or 0}}
                for key, value in swap.values.items()
            ],
        }
