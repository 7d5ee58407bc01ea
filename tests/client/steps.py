"""The steps that the client's tests share, and a network that loses what it is told to."""

import struct

import trio

from logbroker.client.client import open_client


async def until_async(ask, condition, timeout_s=30):
    """For a broker's state."""
    with trio.fail_after(timeout_s):
        while not condition(await ask()):  # noqa: ASYNC110 - only asking tells.
            await trio.sleep(0.01)


async def fill(lb, topic, values, partitions=1):
    """Makes the topic if need be, and deals the values out to its partitions in turn."""
    await lb.create_topic(topic, partitions=partitions, exist_ok=True)
    async with lb.producer() as producer:
        for index, value in enumerate(values):
            await producer.send(topic, value, partition=index % partitions)


async def replayed(lb, topic, **options):
    async with lb.replay(topic, **options) as records:
        return [record async for record in records]


async def values_of(lb, topic, **options):
    return [record.value for record in await replayed(lb, topic, **options)]


async def drained(consumer_of, *topic, **options):
    async with consumer_of(*topic, follow=False, **options) as consumer:
        return [record.value async for record in consumer]


async def take(reader, count):
    with trio.fail_after(30):
        return [(await anext(reader)).value for _ in range(count)]


async def committed(lb, group):
    return [offset.committed for offset in (await lb.describe_group(group)).offsets]


class FaultyNetwork:
    """Real connections. `faults` maps a request type to what befalls its next requests, in order:

    "lose reply" breaks the connection once the broker has answered, and "hang" never sends the request.
    """

    def __init__(self):
        self.faults = {}
        self.sent = []
        self.received_bytes = 0
        self.down = False
        self.dials = []

    def connect(self, bootstrap, timeout_s=20):
        return open_client(bootstrap, self.dial, "test", timeout_s)

    def count(self, request_type):
        return self.sent.count(request_type.api.key)

    async def dial(self, host, port):
        self.dials.append(trio.current_time())
        if self.down:
            await trio.lowlevel.checkpoint()
            raise ConnectionRefusedError("the network is down")
        return _FaultyStream(self, await trio.open_tcp_stream(host, port))


class _FaultyStream(trio.abc.Stream):
    def __init__(self, network, stream):
        self._network, self._stream, self._fault = network, stream, None

    async def send_all(self, data):
        if self._network.down:
            raise trio.BrokenResourceError("the network is down")
        (key,) = struct.unpack_from(">h", data, 4)
        self._network.sent.append(key)
        planned = next((faults for kind, faults in self._network.faults.items() if kind.api.key == key), [])
        self._fault = planned.pop(0) if planned else None
        if self._fault == "hang":
            await trio.sleep_forever()
        await self._stream.send_all(data)

    async def receive_some(self, max_bytes=None):
        data = await self._stream.receive_some(max_bytes)
        if self._fault == "lose reply":
            raise trio.BrokenResourceError("the reply was lost")
        self._network.received_bytes += len(data)
        return data

    async def wait_send_all_might_not_block(self):
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self):
        await self._stream.aclose()
