"""The `lb_broker` fixture. pytest loads this file for every suite on the machine, so the broker is imported late."""

from collections.abc import Iterator
from typing import NamedTuple

import pytest


class RunningBroker(NamedTuple):
    bootstrap: str


@pytest.fixture
def lb_broker() -> Iterator[RunningBroker]:
    """A fresh, empty Kafka-protocol broker for this test. Give its `.bootstrap` to any Kafka client."""
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from logbroker.broker_thread import BrokerThread, throwaway_seams

    with TemporaryDirectory(prefix="lb_broker-") as folder:
        thread = BrokerThread(Path(folder), ("127.0.0.1", 0), throwaway_seams())
        thread.start()
        try:
            if broker := thread.started.result():
                yield RunningBroker(str(broker.advertised))
        finally:
            thread.stop(in_good_order=False)  # Nothing is worth finishing, and clients may still be connected.
            failure = thread.join()
    if failure:
        raise failure
