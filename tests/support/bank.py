"""A bank's programs, for each of two clients: `python -m tests.support.bank CLIENT ROLE BOOTSTRAP NAME LIFE`.

A teller debits the payer and files the transfer in one transaction. A worker credits the payee of each filed transfer,
in one transaction with its offset. Each prints a line of JSON for each transaction that it knows to be committed.
"""

import itertools
import json
import sys
import time
from contextlib import suppress
from random import Random

TRANSFERS, ENTRIES, GROUP = "transfers", "entries", "workers"
ACCOUNTS = [f"account-{number}" for number in range(12)]
FENCED = 3
"""The exit status of a program that was told to stop. librdkafka says that of a time-out too."""
_TIMEOUT_S = 8


def transfer(name):
    """The payer, the payee and the amount."""
    random = Random(name)
    return *random.sample(ACCOUNTS, 2), random.randint(1, 10**6)


def _orders(life):
    for number in itertools.count():
        names = [f"{life}/{number}/{each}" for each in range(3)]
        debits = [(ENTRIES, transfer(name)[0], [name, -transfer(name)[2]]) for name in names]
        yield names, debits + [(TRANSFERS, name, name) for name in names]


def _credits(names):
    return [(ENTRIES, transfer(name)[1], [name, transfer(name)[2]]) for name in names]


class _ChangeOfMind(Exception):
    pass


def _write(send, flush, records, random):
    """In two halves, and slowly, so that most kills find a transaction half written."""
    for half in (records[: len(records) // 2], records[len(records) // 2 :]):
        for topic, key, value in half:
            send(topic, json.dumps(value).encode(), key=key.encode())
        flush()
        time.sleep(random.uniform(0, 0.05))
    if random.random() < 0.1:
        raise _ChangeOfMind


def _report(names):
    print(json.dumps(names), flush=True)


def ours(role, bootstrap, name, life):
    from logbroker import FencedError, TransactionAbortedError, TransactionInDoubtError, blocking

    def transact(names, records, consumer=None):
        try:
            with suppress(_ChangeOfMind, TransactionAbortedError, TransactionInDoubtError):
                with producer.transaction(consumer):
                    _write(producer.send, producer.flush, records, random)
                _report(names)
        except FencedError:
            sys.exit(FENCED)

    random = Random(life)
    with (
        blocking.connect(bootstrap) as lb,
        lb.producer(transactional_id=name, transaction_timeout=_TIMEOUT_S) as producer,
    ):
        if role == "teller":
            for names, records in _orders(life):
                transact(names, records)
        with lb.consumer(TRANSFERS, group=GROUP, session_timeout=6, transactional=True) as consumer:
            for batch in consumer.batches():
                names = [json.loads(record.raw_value) for record in batch]
                transact(names, _credits(names), consumer)


def confluent(role, bootstrap, name, life):
    from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

    def persist(call, *arguments):
        while True:
            try:
                return call(*arguments)
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise

    def transact(names, records, offsets=None, membership=None):
        producer.begin_transaction()
        try:
            _write(producer.produce, producer.flush, records, random)
            if offsets:
                persist(producer.send_offsets_to_transaction, offsets, membership)
            persist(producer.commit_transaction)
        except (_ChangeOfMind, KafkaException):  # After a fatal error, this raises too.
            persist(producer.abort_transaction)
            return False
        _report(names)
        return True

    def work():
        joining = {"group.id": GROUP, "group.instance.id": name, "session.timeout.ms": 6000}
        reading = {"auto.offset.reset": "earliest", "enable.auto.commit": False, "heartbeat.interval.ms": 500}
        consumer, messages = Consumer(common | joining | reading), []
        consumer.subscribe([TRANSFERS], on_revoke=lambda *_: messages.clear())
        while True:
            messages.clear()
            while len(messages) < 200 and (message := consumer.poll(0 if messages else 1)) is not None:
                messages += [] if message.error() else [message]
            if not messages:
                continue
            names = [json.loads(each.value()) for each in messages]
            ends = {each.partition(): each.offset() + 1 for each in messages}
            offsets = [TopicPartition(TRANSFERS, *each) for each in ends.items()]
            if not transact(names, _credits(names), offsets, consumer.consumer_group_metadata()):
                for start in {each.partition(): each.offset() for each in reversed(messages)}.items():
                    consumer.seek(TopicPartition(TRANSFERS, *start))

    random, common = Random(life), {"bootstrap.servers": bootstrap, "reconnect.backoff.max.ms": 500}
    producer = Producer(common | {"transactional.id": name, "transaction.timeout.ms": 1000 * _TIMEOUT_S})
    try:
        persist(producer.init_transactions)
        if role == "teller":
            for names, records in _orders(life):
                transact(names, records)
        work()
    except KafkaException as error:
        if "FENCED" not in error.args[0].name():
            raise
        sys.exit(FENCED)


if __name__ == "__main__":
    {"ours": ours, "confluent": confluent}[sys.argv[1]](*sys.argv[2:])
