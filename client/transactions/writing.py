"""Sends one transaction's records."""

import trio

from logbroker.client.cluster import Cluster, TopicPartition
from logbroker.client.connection import Address
from logbroker.client.errors import LogbrokerError
from logbroker.client.outbox import Identity, Outbox
from logbroker.client.sender import METADATA_MAX_AGE_S, Sender
from logbroker.client.tally import not_stored
from logbroker.client.transactions.session import Session
from logbroker.wire.batch import TRANSACTIONAL
from logbroker.wire.compression import Codec
from logbroker.wire.messages.produce import ProduceRequest


class Outboxes:
    """They outlast a transaction, as sequences go on for as long as the epoch does."""

    def __init__(self) -> None:
        self.every: dict[TopicPartition, Outbox] = {}
        self._by_topic: dict[str, list[Outbox]] = {}
        self._since = trio.current_time()

    def by_topic(self) -> dict[str, list[Outbox]]:
        """Topics are forgotten now and then, so that added partitions are found."""
        if trio.current_time() - self._since > METADATA_MAX_AGE_S:
            self._by_topic, self._since = {}, trio.current_time()
        return self._by_topic


class TransactionSender(Sender):
    """Each transaction has its own, so a `send` that is still waiting when one ends cannot slip into the next."""

    _batch_flags = TRANSACTIONAL

    def __init__(self, cluster: Cluster, codec: Codec, session: Session, outboxes: Outboxes) -> None:
        super().__init__(cluster, codec)
        self.outboxes, self._every_outbox = outboxes.by_topic(), outboxes.every
        self.doom: LogbrokerError | None = None
        """The first failure. It stands even if the caller has caught it."""
        self._session = session

    async def learn(self, topic: str) -> None:
        try:
            await super().learn(topic)
        except LogbrokerError as error:
            self.doom = self.doom or error
            raise

    def close(self) -> None:
        self.closed = True
        self.room.unpark_all()

    def drop_the_rest(self) -> None:
        """Call once nothing runs."""
        for outbox in self._every_outbox.values():
            self._give_up(outbox, LogbrokerError("its transaction was aborted"))

    async def _produce(self, leader: Address, outboxes: list[Outbox]) -> dict[Outbox, LogbrokerError]:
        if self.doom:
            raise LogbrokerError(f"its transaction cannot be committed: {self.doom}")
        await self._session.add_partitions([outbox.partition for outbox in outboxes])
        for outbox in outboxes:
            if outbox.identity != self._session.identity:
                outbox.forget_identity()
        return await super()._produce(leader, outboxes)

    def _request(self, topics: list[ProduceRequest.Topic]) -> ProduceRequest:
        plain = super()._request(topics)
        return self._session.flow.produce(self._session.name, plain.acks, plain.timeout_ms, topics)

    async def _new_identity(self) -> Identity:
        return self._session.identity

    def _retire_identity(self, outbox: Outbox) -> None:
        """A sequence cannot begin again within an epoch, and the abort brings a new one."""
        self.doom = self.doom or LogbrokerError(f"the leader of {outbox.partition} has lost track of this producer")

    def _fail(self, outbox: Outbox, cause: LogbrokerError) -> None:
        self.doom = self.doom or not_stored(cause, outbox.in_doubt)
        super()._fail(outbox, cause)
