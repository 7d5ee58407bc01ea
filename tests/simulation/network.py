"""TCP between named hosts, on trio's clock, with delays and one-way partitions."""

import errno
from collections import deque

import trio

from logbroker.server.network import Bound

_END, _RESET = object(), object()
_CONNECT_TIMEOUT_S = 20


class Network:
    def __init__(self, random):
        self.random = random
        self.max_delay_s = 0.002
        self.cut = set()
        """Pairs (from, to) between which nothing gets through. What was sent arrives once the cut heals."""
        self.dark = set()
        """Hosts without power, which do not even refuse."""
        self.listeners = {}
        self.streams = {}
        self._changed = trio.Event()

    def delay(self):
        return self.random.uniform(self.max_delay_s / 10, self.max_delay_s)

    def passes(self, source, target):
        return (source, target) not in self.cut and source not in self.dark and target not in self.dark

    def connects(self, one, other):
        return self.passes(one, other) and self.passes(other, one)

    def notify(self):
        """Call after changing `cut` or `dark`."""
        self._changed.set()
        self._changed = trio.Event()
        for stream in self.streams:
            stream.arrived.unpark_all()

    async def until_connected(self, one, other):
        while not self.connects(one, other):
            await self._changed.wait()

    def break_connections(self, host):
        """As a firewall that forgets its state."""
        for stream in [stream for stream in self.streams if stream.interface.host == host]:
            stream.deliver(_RESET)
            stream.peer.deliver(_RESET)


class Interface:
    """One process's use of the network: the broker's seam, and with `connect`, the client's."""

    def __init__(self, network, host):
        self.network = network
        self.host = host
        self.dead = False

    def die(self):
        """The kernel closes what the process had open, unless the host is dark."""
        self.dead = True
        for address, listener in list(self.network.listeners.items()):
            if listener.interface is self:
                del self.network.listeners[address]
        for stream in [stream for stream in self.network.streams if stream.interface is self]:
            stream.close(_RESET if self.host not in self.network.dark else None)

    async def listen(self, address):
        listener = self.network.listeners[tuple(address)] = Listener(self, tuple(address))
        return Bound([listener], address.port)

    async def connect(self, host, port):
        await trio.sleep(self.network.delay())
        with trio.move_on_after(_CONNECT_TIMEOUT_S) as patience:
            await self.network.until_connected(self.host, host)
        if patience.cancelled_caught:
            raise OSError(errno.ETIMEDOUT, "timed out")
        if (listener := self.network.listeners.get((host, port))) is None or self.dead:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "connection refused")
        ours, theirs = Stream(self), Stream(listener.interface)
        ours.peer, theirs.peer = theirs, ours
        listener.backlog.append(theirs)
        listener.arrived.unpark()
        return ours


class Listener(trio.abc.Listener):
    def __init__(self, interface, address):
        self.interface = interface
        self.backlog = deque()
        self.arrived = trio.lowlevel.ParkingLot()
        self._address = address

    async def accept(self):
        await trio.lowlevel.checkpoint()
        while not self.backlog:
            await self.arrived.park()
        return self.backlog.popleft()

    async def aclose(self):
        if self.interface.network.listeners.get(self._address) is self:
            del self.interface.network.listeners[self._address]
        while self.backlog:
            self.backlog.pop().close(_RESET)


class Stream(trio.abc.Stream):
    def __init__(self, interface):
        self.interface = interface
        self.peer = None
        self.arrived = trio.lowlevel.ParkingLot()
        self._network = interface.network
        self._incoming = deque()
        self._closed = False
        self._network.streams[self] = None

    def deliver(self, item):
        not_before = self._incoming[-1][0] if self._incoming else 0
        self._incoming.append((max(not_before, trio.current_time() + self._network.delay()), item))
        self.arrived.unpark_all()

    def close(self, last_word):
        if not self._closed:
            self._closed = True
            del self._network.streams[self]
            self.arrived.unpark_all()
            if last_word:
                self.peer.deliver(last_word)

    async def aclose(self):
        self.close(_END)

    async def wait_send_all_might_not_block(self):
        await trio.lowlevel.checkpoint()

    async def send_all(self, data):
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._closed:
            raise trio.ClosedResourceError
        if self.peer._closed:
            self.deliver(_RESET)
        elif data:
            self.peer.deliver(bytes(data))

    async def receive_some(self, max_bytes=None):
        waited = False
        while True:
            await trio.lowlevel.checkpoint_if_cancelled()
            if self._closed:
                raise trio.ClosedResourceError
            if not self._incoming or not self._network.passes(self.peer.interface.host, self.interface.host):
                await self.arrived.park()
            elif not waited or self._incoming[0][0] > trio.current_time():
                await trio.sleep_until(self._incoming[0][0])
                waited = True
            else:
                return self._take(max_bytes)

    def _take(self, max_bytes):
        due, item = self._incoming[0]
        if item is _RESET:
            raise trio.BrokenResourceError("connection reset")
        if item is _END:
            return b""
        if max_bytes and len(item) > max_bytes:
            self._incoming[0] = due, item[max_bytes:]
            return item[:max_bytes]
        return self._incoming.popleft()[1]
