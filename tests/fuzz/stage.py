"""Simulated brokers with some of everything in them, which stay up from one input to the next.

An input is a script: chunks, each after its length in two bytes. A chunk is a request without its size. One that begins
with RAW is sent as it is, and an empty one ends a conversation. So scripts can be joined, and since the simulation is
deterministic, all those since the brokers started replay a finding exactly.
"""

import hashlib
import logging
import threading
from contextlib import AsyncExitStack, suppress
from functools import lru_cache, partial
from queue import SimpleQueue
from random import Random
from unittest.mock import patch

import trio

from logbroker.broker import Config
from logbroker.client.client import open_client
from logbroker.replication.peer_connection import PeerConnection
from logbroker.server import table
from logbroker.server.login.startup import LoginSetup
from logbroker.wire.acls import Operation, Pattern, Permission, Resource
from logbroker.wire.batch import read_records, split_batches
from logbroker.wire.errors import KafkaError
from logbroker.wire.frames import SIZE, read_request_header, read_response
from logbroker.wire.messages.acls import CreateAclsRequest
from tests.simulation.network import Interface, Stream
from tests.simulation.world import PORT, START_MS, simulate
from tests.support.local import ADMIN_PASSWORD, Wire
from tests.support.logins import add_user, log_in

RAW = b"\xff"
_BARE_TOKENS_FOLLOW = b"\0\x11\0\0"  # SaslHandshake, version 0.
USER, STRANGER = "user", "stranger"
CALLERS = "admin", USER, STRANGER, "peer", "follower"
_LOGIN_SETUP = LoginSetup(ADMIN_PASSWORD.encode())
_remembered_pbkdf2 = lru_cache(hashlib.pbkdf2_hmac)
_SCRIPTS_PER_START = 200
_PATIENCE_S = 0.3
_REQUEST_TYPES = {route.request_type.api.key: route.request_type for route in table.ROUTES}


def split(script):
    chunks, at = [], 0
    while at + 2 <= len(script):
        end = at + 2 + int.from_bytes(script[at : at + 2])
        chunks.append(script[at + 2 : end])
        at = end
    return chunks


def join(chunks):
    return b"".join(len(chunk).to_bytes(2) + bytes(chunk) for chunk in chunks if len(chunk) < 2**16)


async def furnish(world, stack):
    """Leaves groups with members of each protocol, an open transaction, a queue with jobs, and a user with ACLs."""

    async def dial(host, port):
        await log_in(Wire(stream := await Interface(world.network, "client").connect(host, port)))
        return stream

    async with await dial("broker1", PORT) as stream:
        await add_user(wire := Wire(stream), USER, ADMIN_PASSWORD)
        granted = [(Resource.TOPIC, "t"), (Resource.GROUP, "classic"), (Resource.GROUP, "q")]
        terms = Pattern.PREFIXED, f"User:{USER}", "*", Operation.ALL, Permission.ALLOW
        await wire.call(CreateAclsRequest([CreateAclsRequest.Creation(*each, *terms) for each in granted]))
    client = await stack.enter_async_context(open_client(f"broker1:{PORT}", dial, "client", 60))
    await client.create_topic("t", partitions=2, settings={"lb.backlog.max.records": 50})
    await client.configure_topic("t", {"lb.backlog.policy": "drop-oldest"})
    await client.create_queue("spare")
    await client.create_topic("compacted", settings={"cleanup.policy": "compact", "segment.ms": 1000})
    await client.create_queue("q", attempts=2, retry_after=1, rate=100, max_waiting=100)
    await client.set_quota(client_id="slow", producer_byte_rate=1000)
    async with client.producer() as producer:
        for topic in ("t", "compacted", "q") * 3:
            await (await producer.send(topic, b"value", key="key", partition=0)).wait()

    async def fail(job):
        raise ValueError("a job that fails")

    with trio.move_on_after(0.5):
        await client.queue("q").work(fail, grace=0)
    await (await client.queue("q").put(b"waits")).position()
    for protocol in ("classic", "consumer"):
        async with client.consumer("t", group=protocol, protocol=protocol, follow=False) as consumer:
            async for _ in consumer:
                pass
    await client.lag()
    producer = await stack.enter_async_context(client.producer(transactional_id="x", transaction_timeout=300))
    async with producer.transaction():
        await producer.send("t", b"committed", partition=0)
    for protocol in ("classic", "consumer"):
        member = client.consumer("t", group=f"live-{protocol}", protocol=protocol, session_timeout=60)
        await stack.enter_async_context(member)
    await stack.enter_async_context(producer.transaction())
    await (await producer.send("t", b"open", partition=1)).wait()


class _Bugs(logging.Handler):
    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        if record.exc_info:
            self.errors.append(record.exc_info[1])
            record.exc_info = None  # Or the simulation would report it again.


class Stage:
    def __init__(self, brokers):
        self._brokers = brokers
        self._thread = self.world = None
        self.heard = []
        """Each request that was sent while the brokers were furnished."""
        self.ids = {}
        """Of each topic and queue, by name."""

    def rehearse(self):
        """Fills in `heard` and `ids`, which are the same at every start."""
        self._start()
        self.finish()

    def _start(self):
        if self._thread is None:
            self._scripts, self._outcomes, self._played = SimpleQueue(), SimpleQueue(), []
            self._thread = threading.Thread(target=self._simulate, daemon=True)
            self._thread.start()
            self._check()

    def play(self, script):
        """Raises what a broker did not expect. Its `replay` is the input that leads there."""
        self._start()
        self._played.append(join([*split(script), b""]))
        self._scripts.put(self._played[-1])
        self._check()
        if len(self._played) == _SCRIPTS_PER_START or self._has_lost_furniture():
            self.finish()

    def finish(self):
        """Lets timers fire, and restarts the brokers. All that they were made to store must be readable."""
        if self._thread:
            self._scripts.put(None)
            self._check()

    def _has_lost_furniture(self):
        """Later scripts would get no further than an unknown name."""
        cluster = self.world[1].broker.cluster
        left = {*cluster.topics_by_id, *(queue.id for queue in cluster.queues.values())}
        return not left >= {self.ids[name] for name in ("t", "q", "queue")}

    def _check(self):
        error, ended = self._outcomes.get()
        if ended:
            self._thread.join()
            self._thread = None
        if error:
            error.replay = b"".join(self._played)
            raise error

    def _simulate(self):
        logging.getLogger("logbroker").addHandler(bugs := _Bugs())
        self._errors = bugs.errors
        try:
            with (
                patch("logbroker.coordinators.groups.coordinator.PARTITIONS", 1),
                patch("logbroker.coordinators.queues.home.PARTITIONS", 1),
                patch("logbroker.coordinators.transactions.service.PARTITIONS", 1),
                patch("logbroker.metadata.topics.MAX_TOPIC_PARTITIONS", 20),  # The simulated disk is slow with many.
                patch("time.time_ns", lambda: START_MS * 10**6),
                patch("os.urandom", Random(0).randbytes),
                patch("hashlib.pbkdf2_hmac", _remembered_pbkdf2),
                patch("trio.to_thread.run_sync", _run_here),
                patch("tests.simulation.world.Config", partial(Config, auth=True, login_setup=_LOGIN_SETUP)),
            ):
                simulate(0, self._story, self._brokers)
        except BaseException as error:
            self._errors.insert(0, error)
        logging.getLogger("logbroker").removeHandler(bugs)
        self._report(ended=True)

    def _report(self, ended=False):
        self._outcomes.put((self._errors[0] if self._errors else None, ended))
        self._errors.clear()

    async def _story(self, world):
        self.world, self._idle = world, {}
        await self._furnish_and_leave(world)
        self._report()
        while (script := self._scripts.get()) is not None:  # This stops the loop, and with it the clock.
            chunks = split(script)
            while chunks:
                await self._converse(world, chunks[: (end := chunks.index(b""))])
                del chunks[: end + 1]
            self._report()
        await trio.sleep(5)
        for machine in world.machines.values():
            machine.clock_offset_ms += 10**9
            await machine.stop()
            await machine.start()
        await trio.sleep(3)
        for machine in world.machines.values():
            assert not machine.broker.replicas.offline
            for segment in machine.disk.files(".log").values():
                for header, batch in split_batches(bytes(segment.cached)):
                    assert len(read_records(header, batch)) == header.record_count

    async def _furnish_and_leave(self, world):
        """The clients vanish without a word, so that their members and transaction stay."""
        send_all, self.heard = Stream.send_all, []

        async def overhear(stream, data):
            if stream.peer.interface.host != "client" and len(data) == 4 + int.from_bytes(data[:4]):
                self.heard.append(bytes(data[4:]))
            await send_all(stream, data)

        with patch.object(Stream, "send_all", overhear), trio.CancelScope() as scope:
            async with AsyncExitStack() as stack:
                await furnish(world, stack)
                await trio.sleep(0.5)
                world.cut(["client"], [machine.host for machine in world.machines.values()])
                scope.cancel()
        cluster = world[1].broker.cluster
        self.ids = {name: topic.id for name, topic in cluster.topics.items()} | {"queue": cluster.queues["q"].id}

    async def _converse(self, world, chunks):
        caller, correlation_id = _caller_for(chunks), int.from_bytes(b"".join(chunks)[4:8])
        machine = world[1 + correlation_id % self._brokers]
        stream, in_step = self._idle.pop((caller, machine), None), True
        with suppress(trio.BrokenResourceError, KafkaError):
            if stream is None:
                stream = await Interface(world.network, "fuzzer").connect(machine.host, PORT)
                await _greet(world, stream, caller, machine.id)
            for chunk in chunks:
                await stream.send_all(chunk[1:] if chunk.startswith(RAW) else SIZE.pack(len(chunk)) + chunk)
                reply = await _next_frame(stream)
                if in_step := in_step and reply and not chunk.startswith((RAW, _BARE_TOKENS_FOLLOW)):
                    _check_reply(chunk, reply)
            if in_step and caller != STRANGER:
                self._idle[caller, machine] = stream  # Logging in costs more than most scripts.
                return
        await stream.aclose()


def _caller_for(chunks):
    """By the first request's client id, as its correlation id picks the broker."""
    client_id = b"".join(chunks)[10:]
    return next((each for each in CALLERS if client_id.startswith(each.encode())), "admin")


async def _greet(world, stream, caller, node):
    if caller in ("peer", "follower"):
        cluster = world[1 + node % len(world.machines)].broker.cluster
        await PeerConnection(stream, lambda: None).authenticate(cluster, node, follows=caller == "follower")
    elif caller != STRANGER:
        await log_in(Wire(stream), caller)


async def _run_here(work, *arguments, **_):
    """The simulated clock would not wait for a thread."""
    return work(*arguments)


async def _next_frame(stream):
    data = b""
    with trio.move_on_after(_PATIENCE_S):
        while len(data) < 4 + int.from_bytes(data[:4]):
            if not (more := await stream.receive_some()):
                raise trio.BrokenResourceError
            data += more
        return data[4:]


def _check_reply(request, reply):
    """Whatever was asked, a client must be able to read the answer."""
    header = read_request_header(memoryview(request))
    request_type = _REQUEST_TYPES[header.key]
    version = header.version if header.version <= request_type.api.newest else 0
    assert read_response(request_type, version, reply)[0] == header.correlation_id
