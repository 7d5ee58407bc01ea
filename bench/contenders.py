"""The two brokers, and the topic setting that makes each keep a given promise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tests.support.kafka import STOCK_JVM, KafkaProcess
from tests.support.process import BrokerProcess

Broker = BrokerProcess | KafkaProcess
Durability = Literal["durable", "relaxed", "default"]


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[[Path], Broker]  # In an empty folder; `with` starts it.
    setting: Mapping[Durability, str]


def _kafka(folder: Path) -> KafkaProcess:
    # By default a deleted topic's files stay for a minute, and their removal would fall into a later run.
    prompt_deletion = {"log.segment.delete.delay.ms": "500", "log.initial.task.delay.ms": "0"}
    return KafkaProcess(folder, settings=prompt_deletion, jvm_flags=STOCK_JVM)


OURS = Contender("logbroker", BrokerProcess, {"durable": "", "relaxed": "lb.sync=interval", "default": ""})
PEER = Contender("Kafka", _kafka, {"durable": "flush.messages=1", "relaxed": "", "default": ""})
