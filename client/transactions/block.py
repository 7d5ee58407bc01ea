"""`async with producer.transaction():`, from its entry to what its exit raises."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from typing import NamedTuple, NoReturn
from uuid import uuid4

import trio

from logbroker.client.background import despite_cancellation, log, report_beside
from logbroker.client.cluster import Cluster, checked_name
from logbroker.client.errors import (
    DeliveryError,
    FencedError,
    LogbrokerError,
    TransactionAbortedError,
    TransactionInDoubtError,
)
from logbroker.client.intake import Defer, DirectIntake, Intake
from logbroker.client.member import Member
from logbroker.client.outbox import Receipt
from logbroker.client.tally import Tally
from logbroker.client.times import Duration, to_seconds
from logbroker.client.transactions.custody import Stake
from logbroker.client.transactions.session import Session
from logbroker.client.transactions.writing import Outboxes, TransactionSender
from logbroker.client.values import Encoding
from logbroker.wire.compression import Codec
from logbroker.wire.messages.transactions import GENERATED_ID_PREFIX
from logbroker.wire.schema import NewRecord


class Terms(NamedTuple):
    transactional_id: str | None
    timeout_ms: int


def make_terms(transactional_id: str | None, timeout: Duration) -> Terms:
    if not 0.001 <= (timeout_s := to_seconds(timeout, "transaction_timeout")) < 2**31 / 1000:
        raise ValueError(f"{timeout_s:g} seconds cannot be a transaction's time-out")
    name = None if transactional_id is None else checked_name(transactional_id, "transaction")
    return Terms(name, int(timeout_s * 1000))


def is_doomed(intake: Intake) -> bool:
    """Whether it is that of a transaction in which a record has failed."""
    return isinstance(intake.tally, TransactionSender) and intake.tally.doom is not None


class _Shut(Intake):
    """For a producer with a transactional id, between transactions. A write from there would escape fencing."""

    def try_queue(
        self, topic: str, record: NewRecord, size: int, partition: int | None, defer: Defer | None = None
    ) -> Receipt | None:
        return None

    async def _make_ready(self, topic: str) -> None:
        raise RuntimeError("a producer with a transactional id sends only inside `producer.transaction()`")


class Transactions:
    """One producer's, one at a time. `use` is told where the producer's records go from then on."""

    def __init__(
        self, cluster: Cluster, codec: Codec, encoding: Encoding, buffer_bytes: int, terms: Terms, plain: DirectIntake
    ) -> None:
        self._cluster = cluster
        self._codec = codec
        self._encoding = encoding
        self._buffer_bytes = buffer_bytes
        self._terms = terms
        self._session: Session | None = None
        self._outboxes = Outboxes()
        self._is_open = False
        self._plain = plain.tally
        self.between: Intake = plain if terms.transactional_id is None else _Shut(plain.tally, encoding)

    async def start(self) -> Session:
        """The first call fences earlier producers of the id, and ends the transaction that they left open."""
        if self._session is None:
            name = self._terms.transactional_id or f"{GENERATED_ID_PREFIX}{uuid4()}"
            self._session = Session(self._cluster, name, self._terms.timeout_ms)
        await self._session.settle()
        return self._session

    @asynccontextmanager
    async def open(self, member: Member | None, use: Callable[[Intake], None]) -> AsyncIterator[None]:
        if self._plain.closed:
            raise trio.ClosedResourceError("the producer's block has ended")
        if self._is_open:
            raise RuntimeError("this producer is in a transaction already: they neither nest nor run side by side")
        self._is_open = True
        try:
            with member.in_transaction(self._terms.timeout_ms / 1000) if member else nullcontext() as stake:
                await self._plain.flush()  # Earlier records keep their place in the order.
                session = await self.start()
                sender = TransactionSender(self._cluster, self._codec, session, self._outboxes)
                use(DirectIntake(sender, self._encoding, self._buffer_bytes))
                async with _Transaction(session, sender, stake, self._plain).run():
                    yield
        finally:
            use(self.between)
            self._is_open = False


class _Transaction:
    def __init__(self, session: Session, sender: TransactionSender, stake: Stake | None, total: Tally) -> None:
        self._session = session
        self._sender = sender
        self._stake = stake
        self._total = total
        self._is_committed = False

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        is_ending = False
        try:
            async with self._sender.running():
                try:
                    yield
                finally:
                    self._sender.close()
                is_ending = True
                await self._sender.drain()
            if self._sender.doom:
                raise self._sender.doom
            if self._stake:
                await self._stake.offer(self._session.add_offsets)
            await trio.lowlevel.checkpoint()  # The last moment at which a cancellation means an abort.
        except BaseException as error:
            is_our_own = is_ending or (isinstance(error, DeliveryError) and self._sender.doom)
            if is_our_own and isinstance(error, LogbrokerError):
                await self._fail(error)
            if failure := await self._abort():
                report_beside(error, failure)
            raise
        await self._commit()

    async def _commit(self) -> None:
        async def attempt() -> None:
            await self._session.commit()
            self._is_committed = True
            self._total.stored += self._sender.stored
            if self._stake:
                self._stake.outcome = "committed"

        if self._stake:
            self._stake.outcome = "unknown"
        try:
            await despite_cancellation(attempt)
        except TransactionInDoubtError:
            raise
        except LogbrokerError as error:
            await self._fail(error)
        except KeyboardInterrupt:
            log.warning("interrupted while committing: the transaction may or may not be committed")
            raise
        if not self._is_committed:
            raise TransactionInDoubtError("the transaction may or may not be committed: the wait for it was cancelled")

    async def _fail(self, cause: LogbrokerError) -> NoReturn:
        if isinstance(failure := await self._abort(), FencedError):
            raise FencedError(f"the transaction was aborted: {failure}") from cause
        error = TransactionAbortedError(f"the transaction was aborted: {cause}")
        if failure:
            report_beside(error, failure)
        raise error from cause

    async def _abort(self) -> LogbrokerError | None:
        """If the coordinator cannot be told, it aborts the transaction by itself when that times out."""
        self._sender.drop_the_rest()
        if self._stake:
            self._stake.outcome = "aborted"
        try:
            await despite_cancellation(self._session.settle)
        except LogbrokerError as failure:
            return failure
        return None
