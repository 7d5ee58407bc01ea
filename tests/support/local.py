"""A real broker in the test's own event loop, and a connection that sends it exactly the requests it is given."""

import itertools
import time
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from logbroker.broker import Config, Seams, open_broker
from logbroker.metadata.sqlite import SqliteStore
from logbroker.server.login.startup import LoginSetup
from logbroker.server.network import Address
from logbroker.wire.batch import build_batch, read_records, split_batches
from logbroker.wire.frames import SIZE, read_response, write_request
from logbroker.wire.messages.cluster import MetadataRequest
from logbroker.wire.messages.fetch import FetchRequest, ListOffsetsRequest
from logbroker.wire.messages.produce import ProduceRequest
from logbroker.wire.messages.topics import CreateTopicsRequest

BY_NAME = 12
"""The last version of Produce and of Fetch that takes a topic's name."""
ADMIN_PASSWORD = "admin-s3cret"


def local_broker(folder, disk=None, max_descriptors=1024, auth=False, **seams):
    """With a simulated `disk`, only the metadata is kept in `folder`. Cancel the block to crash the broker."""
    if disk is not None:
        seams = {"disk": disk, "open_store": lambda _: SqliteStore(folder / "metadata.sqlite3")} | seams
    data_dir = folder if disk is None else Path("/data")
    logins = {"auth": True, "login_setup": LoginSetup(ADMIN_PASSWORD.encode())} if auth else {}
    config = Config(data_dir, Address("127.0.0.1", 0), max_descriptors=max_descriptors, **logins)
    return open_broker(config, Seams(**seams))


async def eventually(condition, timeout_s=30):
    with trio.fail_after(timeout_s):
        while not condition():  # noqa: ASYNC110 - the condition is any expression, with no event behind it.
            await trio.sleep(0.002)


def batch_of(*values, key=b"k", timestamp=None, **options):
    timestamp = time.time_ns() // 1_000_000 if timestamp is None else timestamp
    return build_batch([(timestamp, key, value, ()) for value in values], **options)


def first_batch_of(producer_id):
    return batch_of(b"", timestamp=1, producer_id=producer_id, producer_epoch=0, base_sequence=0)


def values_in(records):
    return [record[3] for header, batch in split_batches(records) for record in read_records(header, batch)]


def produce_request(topic, batch, partition=0, acks=-1):
    data = [ProduceRequest.Topic(topic, partition_data=[ProduceRequest.Partition(partition, batch)])]
    return ProduceRequest(None, acks, 30_000, data)


def fetch_request(topic, offsets, max_wait_ms=0, min_bytes=1, max_bytes=2**26, partition_max_bytes=2**20):
    """`offsets` maps each partition to its fetch offset."""
    partitions = [
        FetchRequest.Partition(index, fetch_offset=offset, partition_max_bytes=partition_max_bytes)
        for index, offset in offsets.items()
    ]
    topics = [FetchRequest.Topic(topic, partitions=partitions)]
    return FetchRequest(max_wait_ms=max_wait_ms, min_bytes=min_bytes, max_bytes=max_bytes, topics=topics)


def create_request(topic, partitions=1, settings=None):
    configs = [CreateTopicsRequest.Config(name, str(value)) for name, value in (settings or {}).items()]
    return CreateTopicsRequest([CreateTopicsRequest.Topic(topic, partitions, -1, configs=configs)])


class Wire:
    def __init__(self, stream):
        self.stream = stream
        self._ids = itertools.count(1)

    async def send(self, request, version=None):
        """Returns what `receive` needs to read the reply."""
        if version is None:
            version = BY_NAME if isinstance(request, ProduceRequest | FetchRequest) else request.api.newest
        correlation_id = next(self._ids)
        await self.stream.send_all(write_request(request, version, correlation_id, "test"))
        return type(request), version, correlation_id

    async def receive(self, sent):
        """Raises BrokenResourceError if the broker hangs up instead."""
        request_type, version, correlation_id = sent
        frame = await self._exactly(SIZE.unpack(await self._exactly(SIZE.size))[0])
        replied_to, response = read_response(request_type, version, frame)
        assert replied_to == correlation_id
        return response

    async def call(self, request, version=None):
        return await self.receive(await self.send(request, version))

    async def is_hung_up(self):
        """Waits for the broker's next move, and says whether that was to close the connection."""
        try:
            return not await self.stream.receive_some(1)
        except trio.BrokenResourceError:
            return True

    async def is_served(self):
        try:
            return bool((await self.call(MetadataRequest([]))).brokers)
        except trio.BrokenResourceError:
            return False

    async def create(self, topic, partitions=1, settings=None):
        (answer,) = (await self.call(create_request(topic, partitions, settings))).topics
        assert answer.error_code == 0, answer.error_message
        return answer

    async def produce(self, topic, batch, partition=0):
        return await self.produced(await self.send(produce_request(topic, batch, partition)))

    async def produced(self, sent):
        return (await self.receive(sent)).responses[0].partition_responses[0]

    async def fetch(self, topic, offset, partition=0, **options):
        return (await self.call(fetch_request(topic, {partition: offset}, **options))).responses[0].partitions[0]

    async def values(self, topic, partition=0):
        """Every value that can be read now."""
        offset, found = (await self.offset(topic, -2, partition)).offset, []
        while (answer := await self.fetch(topic, offset, partition)).high_watermark != offset:
            assert answer.error_code == 0
            for header, batch in split_batches(answer.records):
                found += [record[3] for record in read_records(header, batch) if record[0] >= offset]
                offset = header.next_offset
        return found

    async def offset(self, topic, timestamp, partition=0):
        asked = ListOffsetsRequest.Topic(topic, [ListOffsetsRequest.Partition(partition, timestamp=timestamp)])
        return (await self.call(ListOffsetsRequest(-1, topics=[asked]))).topics[0].partitions[0]

    async def _exactly(self, size):
        data = bytearray()
        while len(data) < size:
            if not (more := await self.stream.receive_some(size - len(data))):
                raise trio.BrokenResourceError("the broker closed the connection")
            data += more
        return data


@asynccontextmanager
async def connect(broker):
    async with await trio.open_tcp_stream(*broker.listening) as stream:
        yield Wire(stream)
