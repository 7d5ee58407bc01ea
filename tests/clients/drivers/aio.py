import asyncio
import threading

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition

from tests.clients.drivers import Poller, given


def produce(bootstrap, topic, records, *, codec=None, acks=None, idempotent=None):
    settings = given({"compression_type": codec, "acks": acks, "enable_idempotence": idempotent})

    async def send():
        async with AIOKafkaProducer(bootstrap_servers=bootstrap, **settings) as producer:
            futures = [
                await producer.send(topic, r.value, r.key, r.partition, r.timestamp_ms, list(r.headers))
                for r in records
            ]
            return await asyncio.gather(*futures)

    return [receipt and (receipt.partition, receipt.offset) for receipt in asyncio.run(send())]


class Member(ConsumerRebalanceListener):
    """Has an event loop in a thread, so that it heartbeats between calls as the other clients do."""

    def __init__(self, bootstrap, topic, group, *, instance_id=None, cooperative=False, heartbeat_ms=None):
        assert not cooperative, "aiokafka has eager rebalances only"
        settings = given({"group_instance_id": instance_id, "heartbeat_interval_ms": heartbeat_ms})
        self.revoked = []
        self._topic = topic
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

        async def join():
            self._consumer = AIOKafkaConsumer(
                bootstrap_servers=bootstrap, group_id=group, auto_offset_reset="earliest", **settings
            )
            await self._consumer.start()
            self._consumer.subscribe([topic], listener=self)

        self._run(join())
        self.poll = Poller(lambda: self._submit(self._consumer.getmany(timeout_ms=250))).poll

    def on_partitions_revoked(self, revoked):
        self.revoked.extend(entry.partition for entry in revoked)

    def on_partitions_assigned(self, assigned):
        pass

    def assignment(self):
        return {entry.partition for entry in self._consumer.assignment()}

    def commit(self):
        self._run(self._consumer.commit())

    def offset_at(self, partition, timestamp_ms):
        wanted = {TopicPartition(self._topic, partition): timestamp_ms}
        (found,) = self._run(self._consumer.offsets_for_times(wanted)).values()
        return found and found.offset

    def close(self):
        self._run(self._consumer.stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _submit(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _run(self, coroutine):
        return self._submit(coroutine).result(timeout=30)
