"""The same API without `async`: start at `connect` or `embedded`. Threads may share a client and a producer.

Each class stands for the async one of its name, which does the work in a thread of the client's own. Ctrl-C cancels
the call that is waiting, and the `with` blocks then clean up as they do after a cancellation.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Self, TypeVar

from logbroker import in_process
from logbroker.client import client, consumer, inbox, outbox, producer, replay
from logbroker.client.errors import DeliveryError
from logbroker.client.intake import GivenHeaders
from logbroker.client.outbox import Stored
from logbroker.client.queues import queue
from logbroker.client.queues.fan_out import in_chunks
from logbroker.client.record import Record
from logbroker.client.transactions.block import is_doomed
from logbroker.client.twins import Shown, Twin, entered, giving, iterated, on_the_loop, opened, waited

__all__ = ["Client", "Consumer", "Producer", "Queue", "Receipt", "Replay", "Ticket", "connect", "embedded"]

_ReaderT = TypeVar("_ReaderT", bound=inbox.Reader)


class Receipt(Twin[outbox.Receipt]):
    """The promise of an answer about one record."""

    __slots__ = ()

    def wait(self) -> Stored:
        """Returns once the record is stored, or raises DeliveryError. Ctrl-C here does not recall the record."""
        with self._portal.turn:
            stored = outbox.outcome_at_hand(self._original)
        return stored or self._portal.call(self._original.wait)


class Producer(Twin[producer.Producer]):
    """Stores each record once, and in order within its partition. Any number of threads may share it."""

    stored = Shown[int]()
    spooled = Shown[int]()
    set_aside = Shown[int]()
    flush = waited(producer.Producer.flush)
    drain = waited(producer.Producer.drain)
    take_set_aside = iterated(producer.Producer.take_set_aside)

    def send(
        self,
        topic: str,
        value: object,
        *,
        key: str | bytes | None = None,
        headers: GivenHeaders | None = None,
        timestamp: datetime | int | None = None,
        partition: int | None = None,
    ) -> Receipt:
        """Queues a record, waiting only for room in the buffer. An int `timestamp` is in epoch milliseconds.

        If this raises, the record was not queued, except that Ctrl-C may come just after. It raises DeliveryError when
        an earlier record has failed with nobody waiting on its receipt, so that a caller who never looks is still told.
        """
        portal, intake = self._portal, self._original._intake
        is_plain = type(value) is bytes and headers is None and timestamp is None and partition is None
        if is_plain and (receipt := portal.at_hand(intake.try_plain, topic, value, key)) is not None:
            return Receipt(portal, receipt)
        record, size = intake.prepare(value, key, headers, timestamp)
        if (receipt := portal.at_hand(intake.try_queue, topic, record, size, partition, portal.defer)) is None:
            receipt = portal.call(partial(intake.queue, topic, record, size, partition))
        return Receipt(portal, receipt)

    @contextmanager
    def transaction(self, consumer: "Consumer | None" = None) -> Iterator[None]:
        """What any thread sends during the block is committed as it ends, or aborted if it raises.

        The offsets of all that `consumer` has handed out are committed with it, and an abort rewinds the consumer.
        Leaving the block raises TransactionAbortedError, FencedError or TransactionInDoubtError unless it committed.
        """
        if consumer is not None and getattr(consumer, "_portal", None) is not self._portal:
            raise ValueError("a transaction takes a consumer of the same client as its producer")
        with self._portal.enter(self._original.transaction(consumer._original if consumer else None)):
            try:
                yield
            except DeliveryError:
                # The loop sees only a stand-in for an exception. Left to commit, it says why it cannot.
                if not is_doomed(self._original._intake):
                    raise


class _Reader(Twin[_ReaderT]):
    next_batch = waited(inbox.Reader.next_batch)
    batches = iterated(inbox.Reader.batches)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Record:
        if (record := self._portal.at_hand(self._original._inbox.record_at_hand)) is not None:
            return record
        try:
            return self._portal.call(self._original.__anext__)
        except StopAsyncIteration:
            raise StopIteration from None


class Consumer(_Reader[consumer.Consumer]):
    """A record or batch counts as processed when the next is asked for, and only what is processed is committed.

    It is for one thread to read. Heartbeats go on in the client's thread, however long a record takes.
    """

    assignment = Shown[list[tuple[str, int]]]()
    paused = Shown[list[tuple[str, int]]]()
    commit = waited(consumer.Consumer.commit)
    work = waited(consumer.Consumer.work)
    seek = waited(consumer.Consumer.seek)
    pause = on_the_loop(consumer.Consumer.pause)
    resume = on_the_loop(consumer.Consumer.resume)


class Replay(_Reader[replay.Replay]):
    """The records of a replay: iterate over it or its `batches()`, or give it to DuckDB, Polars, pandas or pyarrow."""

    arrow_schema = waited(replay.Replay.arrow_schema)
    arrow_batches = iterated(replay.Replay.arrow_batches)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Arrow's stream protocol. Each stream begins at the first row, and any thread may pull from it."""
        schema = self.arrow_schema()  # First, as it says what to do if pyarrow is missing.
        import pyarrow

        return pyarrow.RecordBatchReader.from_batches(schema, self.arrow_batches()).__arrow_c_stream__(requested_schema)


class Ticket(Twin[queue.Ticket]):
    """Stands for one job."""

    id = Shown[str]()
    position = waited(queue.Ticket.position)


class Queue(Twin[queue.Queue]):
    """Any number of threads may share it, its handlers too. Ctrl-C in `work` is what a cancellation is there."""

    name = Shown[str]()
    workers = Shown[int]()
    put = giving(waited(queue.Queue.put), Ticket)
    ticket = giving(on_the_loop(queue.Queue.ticket), Ticket)
    call = waited(queue.Queue.call)
    work = waited(queue.Queue.work)
    dead = iterated(queue.Queue.dead)
    redrive = waited(queue.Queue.redrive)

    def fan_out(self, value: object, keys: Iterable[str | bytes], *, key: str | bytes | None = None) -> int:
        """Stores a job for each of `keys`, which is its `target`, and its key too unless `key` is given.

        More than the queue's `heavy_fan_out` go to the lowest lane. Returns how many there were; an error says how many
        were stored before it. `keys` is read in the caller's thread.
        """
        chunks = in_chunks(keys)
        with self._portal.enter(self._original._open_fan_out(value, key)) as fan_out:
            for chunk in chunks:
                if not self._portal.call(partial(fan_out.add, chunk)):
                    break
        return fan_out.stored


class Client(Twin[client.Client]):
    """A cluster, for any number of threads to share. Its calls raise BrokerError or UnavailableError.

    Ctrl-C in a call leaves the client usable; a change that the call had asked for may still be made.
    """

    bootstrap = Shown[str]()
    producer = entered(client.Client.producer, Producer)
    consumer = entered(client.Client.consumer, Consumer)
    replay = entered(client.Client.replay, Replay)
    create_topic = waited(client.Client.create_topic)
    list_topics = waited(client.Client.list_topics)
    describe_topic = waited(client.Client.describe_topic)
    configure_topic = waited(client.Client.configure_topic)
    grow_topic = waited(client.Client.grow_topic)
    trim_topic = waited(client.Client.trim_topic)
    close_topic = waited(client.Client.close_topic)
    open_topic = waited(client.Client.open_topic)
    delete_topic = waited(client.Client.delete_topic)
    list_groups = waited(client.Client.list_groups)
    describe_group = waited(client.Client.describe_group)
    reset_group = waited(client.Client.reset_group)
    delete_group = waited(client.Client.delete_group)
    lag = waited(client.Client.lag)
    queue = giving(on_the_loop(client.Client.queue), Queue)
    create_queue = waited(client.Client.create_queue)
    configure_queue = waited(client.Client.configure_queue)
    list_queues = waited(client.Client.list_queues)
    describe_queue = waited(client.Client.describe_queue)
    delete_queue = waited(client.Client.delete_queue)
    set_quota = waited(client.Client.set_quota)
    list_quotas = waited(client.Client.list_quotas)
    delete_quota = waited(client.Client.delete_quota)
    grant = waited(client.Client.grant)
    revoke = waited(client.Client.revoke)
    revoke_all = waited(client.Client.revoke_all)
    list_acls = waited(client.Client.list_acls)
    cluster_status = waited(client.Client.cluster_status)
    drain_broker = waited(client.Client.drain_broker)
    undrain_broker = waited(client.Client.undrain_broker)
    rebalance = waited(client.Client.rebalance)
    elect_stale = waited(client.Client.elect_stale)


connect = opened(client.connect, Client)
embedded = opened(in_process.embedded, Client)
