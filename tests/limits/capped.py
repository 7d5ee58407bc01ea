"""A real broker that cannot have more than 1 GiB, and an ordinary client that must not notice what is done to it."""

import re
import resource
import socket
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

from confluent_kafka import Consumer, Producer

from logbroker.wire.messages.cluster import ApiVersionsRequest
from tests.support.local import create_request
from tests.support.process import BrokerProcess
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until

CAP_BYTES = 2**30
OPEN_FILES = 20_000
UNDER_THE_CAP = ["prlimit", f"--data={CAP_BYTES}"]
"""It needs no privilege, and counts every private mapping whether touched or not: so it binds before a cgroup would."""


class Bystander(threading.Thread):
    """Produces a record, consumes it in a group and commits it, over and over."""

    def __init__(self, bootstrap, settings):
        super().__init__(daemon=True)
        self.acknowledged, self.consumed, self.failures = [], [], []
        self._ending = threading.Event()
        common = {"bootstrap.servers": bootstrap, "log_level": 0} | settings
        self._producer = Producer(common | {"enable.idempotence": True})
        reading = {"group.id": "bystander", "auto.offset.reset": "earliest", "auto.commit.interval.ms": 200}
        self._consumer = Consumer(common | reading)

    def run(self):
        self._consumer.subscribe(["normal"])
        while not self._ending.wait(0.02):
            self._producer.produce("normal", b"%d" % len(self.acknowledged), on_delivery=self._note)
            while self._producer.flush(0.1) and not self._ending.is_set():
                pass
            for message in self._consumer.consume(100, 0.01):
                (self.failures if message.error() else self.consumed).append(message.error() or message.value())
        self._producer.flush(20)  # The last may have been consumed already.
        self._consumer.close()

    def goes_on(self):
        """Waits until records that are not yet sent have been consumed."""
        wanted = len(self.acknowledged) + 2
        wait_until(lambda: len(self.consumed) >= wanted, "the normal client to go on", 60)

    def end(self):
        self._ending.set()
        self.join(30)

    def _note(self, error, message):
        (self.failures if error else self.acknowledged).append(error or message.value())


class Trial:
    def __init__(self, broker, stack, connect):
        self.broker, self._stack, self._connect = broker, stack, connect
        self.bystander = None

    def connect(self):
        return self._stack.enter_context(self._connect(self.broker.bootstrap))

    def socket(self, source="127.0.0.1", port=None, window=None):
        opened = self._stack.enter_context(socket.socket())
        opened.settimeout(60)
        if window:
            opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        opened.setsockopt(socket.IPPROTO_IP, _BIND_ADDRESS_NO_PORT, 1)
        opened.bind((source, 0))
        opened.connect(("127.0.0.1", port or self.broker.port))
        return opened

    def create(self, topic, partitions=1, settings=None):
        with self._connect(self.broker.bootstrap) as connection:
            return connection.call(create_request(topic, partitions, settings)).topics[0]

    def logs(self, text):
        wait_until(lambda: text in self.broker.log, f"the broker to log {text!r}", 60)

    def memory_bytes(self, field="VmRSS"):
        return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{self.broker.pid}/status").read_text())[1]) * 1024


_BIND_ADDRESS_NO_PORT = 24


def is_closed(opened):
    """Waits for the broker's next move, and says whether that was to hang up."""
    try:
        return opened.recv(1) == b""
    except ConnectionError:
        return True


@contextmanager
def no_descriptors(process):
    """Those that it has open stay so."""
    _, hard = before = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (3, hard))
    try:
        yield
    finally:
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, before)


def patient(bootstrap):
    return RawConnection(bootstrap, timeout=120)


@contextmanager
def capped(folder, connect=patient, client=None, expects_errors=False, **options):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    process = BrokerProcess(folder, http_port=0, prefix=UNDER_THE_CAP, max_open_files=OPEN_FILES, **options)
    with process as broker, ExitStack() as stack:
        assert resource.prlimit(broker.pid, resource.RLIMIT_DATA) == (CAP_BYTES, CAP_BYTES)
        trial = Trial(broker, stack, connect)
        trial.create("normal")
        bystander = trial.bystander = Bystander(broker.bootstrap, client or {})
        bystander.start()
        try:
            bystander.goes_on()
            yield trial
            bystander.goes_on()
            print(f"the broker's memory peaked at {trial.memory_bytes('VmHWM') / 2**20:.0f} MiB")
            assert trial.memory_bytes("VmHWM") < CAP_BYTES
            stack.close()
            assert trial.connect().call(ApiVersionsRequest(), 0).api_keys
        finally:
            bystander.end()
            print(broker.log[-3000:])
        assert bystander.failures == []
        assert bystander.consumed == bystander.acknowledged[: len(bystander.consumed)]
        assert "MemoryError" not in broker.log
        assert expects_errors or "ERROR" not in broker.log
