"""A shared metadata store in memory, as slow, absent and ambiguous as etcd can be."""

from collections import Counter

import trio

from logbroker.metadata.store import MAX_SWAP_KEYS, Changes, Entry, StoreError, Swap

HOST = "store"
LEASE_S = 4
_TIMEOUT_S = 2.5


class StoreServer:
    """It is a host on the network: make that dark for an outage, which stops the leases too."""

    def __init__(self, network, nursery):
        self.network = network
        self.nursery = nursery
        self.max_delay_s = 0.004
        self.entries = {}
        self.history = []
        """What each revision changed, from revision 1."""
        self.travelling = Counter()
        """How many requests from each host have yet to land."""
        self.holders = {}
        self.expiries = {}
        self.changed = trio.Event()
        nursery.start_soon(self._expire_leases)

    def delay(self):
        return self.network.random.uniform(self.max_delay_s / 10, self.max_delay_s)

    def swap(self, swap, holder=None):
        assert 0 < len(swap.values) <= MAX_SWAP_KEYS
        if any(self.entries.get(key, Entry(None, 0)).revision != revision for key, revision in swap.expected.items()):
            return None
        changes = {key: Entry(value, len(self.history) + 1) for key, value in swap.values.items()}
        self.history.append(changes)
        for key, entry in changes.items():
            self.entries[key], self.holders[key] = entry, holder
            if entry.value is None:
                del self.entries[key], self.holders[key]
        self.changed.set()
        self.changed = trio.Event()
        return len(self.history)

    def revoke(self, holder):
        self.expiries.pop(holder, None)
        for key in [key for key, held_by in self.holders.items() if held_by is holder]:
            self.swap(Swap({}, {key: None}))

    async def _expire_leases(self):
        while True:
            await trio.sleep(0.5)
            for holder, expiry in list(self.expiries.items()):
                if HOST in self.network.dark:
                    self.expiries[holder] = trio.current_time() + LEASE_S
                elif expiry < trio.current_time():
                    self.revoke(holder)


class MemoryStore:
    is_reachable = True

    def __init__(self, server, host):
        self._server = server
        self._host = host
        self._seen = 0

    async def load(self):
        changes = await self._call(lambda: Changes(len(self._server.history), dict(self._server.entries)))
        self._seen = changes.revision
        return changes

    async def next_changes(self):
        server = self._server
        while len(server.history) == self._seen:
            await server.changed.wait()
        await server.network.until_connected(self._host, HOST)
        revision = len(server.history)
        await trio.sleep(server.delay())
        unseen, self._seen = server.history[self._seen : revision], revision
        return Changes(revision, {key: entry for changes in unseen for key, entry in changes.items()})

    async def swap_each(self, swaps):
        return await self._call(lambda: [self._server.swap(swap) for swap in swaps])

    async def hold(self, key, value, expected):
        def hold():
            self._server.expiries[self] = trio.current_time() + LEASE_S
            return self._server.swap(Swap({key: expected}, {key: value}), holder=self)

        return await self._call(hold)

    async def keep_held(self):
        while True:
            await trio.sleep(1)
            if self in self._server.expiries and self._server.network.passes(self._host, HOST):
                self._server.expiries[self] = trio.current_time() + LEASE_S

    async def release(self):
        await self._call(lambda: self._server.revoke(self))

    async def aclose(self):
        pass

    async def _call(self, action):
        """The request travels by itself, so it can land after its caller has given up, or died."""
        server, network, results, answered = self._server, self._server.network, [], trio.Event()

        async def travel():
            await trio.sleep(server.delay())
            server.travelling[self._host] -= 1
            if network.passes(self._host, HOST):
                results.append(action())
                await trio.sleep(server.delay())
                if network.passes(HOST, self._host):
                    answered.set()

        await trio.lowlevel.checkpoint_if_cancelled()
        server.travelling[self._host] += 1
        server.nursery.start_soon(travel, name="store request")
        with trio.move_on_after(_TIMEOUT_S):
            await answered.wait()
            return results[0]
        raise StoreError("timed out")
