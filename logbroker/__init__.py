"""A durable, partitioned commit log that Kafka clients use unchanged.

The names in `__all__` are public; start at `connect` or `embedded`. Every module below this one is internal, except
`blocking`.

PYTEST_DONT_REWRITE: else pytest warns if a program has imported this package before it loads our plugin.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Acl",
    "BrokerError",
    "BrokerStatus",
    "CallTimeoutError",
    "Client",
    "ClusterStatus",
    "Consumer",
    "DeadLetter",
    "DecodeError",
    "DeliveryError",
    "DeniedError",
    "Election",
    "FencedError",
    "GroupInfo",
    "GroupOffset",
    "GroupSummary",
    "Job",
    "JobError",
    "Lag",
    "LogbrokerError",
    "LoginError",
    "MemberInfo",
    "Move",
    "OffsetChange",
    "OffsetOutOfRangeError",
    "Origin",
    "PartitionInfo",
    "PartitionLoad",
    "PartitionStatus",
    "Place",
    "Producer",
    "Queue",
    "QueueInfo",
    "Quota",
    "Receipt",
    "Record",
    "RefusedError",
    "Reject",
    "Replay",
    "SetAside",
    "SpoolError",
    "Stored",
    "Ticket",
    "TopicInfo",
    "TopicSummary",
    "TransactionAbortedError",
    "TransactionInDoubtError",
    "UnavailableError",
    "connect",
    "embedded",
]

if TYPE_CHECKING:
    import logbroker.blocking as blocking
    from logbroker.client.acls import Acl
    from logbroker.client.client import Client, connect
    from logbroker.client.consumer import Consumer
    from logbroker.client.errors import (
        BrokerError,
        CallTimeoutError,
        DecodeError,
        DeliveryError,
        DeniedError,
        FencedError,
        JobError,
        LogbrokerError,
        LoginError,
        OffsetOutOfRangeError,
        RefusedError,
        Reject,
        SpoolError,
        TransactionAbortedError,
        TransactionInDoubtError,
        UnavailableError,
    )
    from logbroker.client.groups import GroupInfo, GroupOffset, GroupSummary, MemberInfo, OffsetChange
    from logbroker.client.outbox import Receipt, Stored
    from logbroker.client.producer import Producer
    from logbroker.client.queues.admin import QueueInfo
    from logbroker.client.queues.dead import DeadLetter
    from logbroker.client.queues.job import Job, Origin
    from logbroker.client.queues.queue import Queue, Ticket
    from logbroker.client.quotas import Quota
    from logbroker.client.record import Record, SetAside
    from logbroker.client.replay import Replay
    from logbroker.client.topics import PartitionInfo, TopicInfo, TopicSummary
    from logbroker.in_process import embedded
    from logbroker.wire.admin_calls import BrokerStatus, ClusterStatus, Election, Move, PartitionStatus
    from logbroker.wire.lag_calls import Lag
    from logbroker.wire.queue_calls import PartitionLoad, Place

    __all__ += ["blocking"]  # Else type checkers call the module private.
else:
    _IN_CLIENT = ("client", "consumer", "errors", "groups", "outbox", "producer", "record", "replay", "topics")
    _IN_QUEUES = ("queues.admin", "queues.dead", "queues.job", "queues.queue")
    # In this order, as `replay` knows another `Place`.
    _HOMES = (*(f"client.{home}" for home in (*_IN_QUEUES, *_IN_CLIENT)), "wire.admin_calls", "in_process")

    def __getattr__(name):
        # Loaded on first use: the broker and `lb --help` import this package too, and need none of them.
        if name == "blocking":
            return import_module("logbroker.blocking")
        if name not in __all__:
            raise AttributeError(f"module 'logbroker' has no attribute {name!r}")
        homes = (vars(import_module(f"logbroker.{home}")) for home in _HOMES)
        globals()[name] = found = next(home[name] for home in homes if name in home)
        return found

    def __dir__():
        return sorted({*globals(), *__all__})
