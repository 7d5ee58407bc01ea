"""The `lb_broker` fixture. pytest loads this file for every suite on the machine, so the broker is imported late."""

import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pytest


class RunningBroker(NamedTuple):
    bootstrap: str


@pytest.fixture
def lb_broker() -> Iterator[RunningBroker]:
    """A fresh, empty Kafka-protocol broker for this test. Give its `.bootstrap` to any Kafka client."""
    from logbroker import guest_seams
    from logbroker.broker_thread import BrokerThread

    with TemporaryDirectory(prefix="lb_broker-") as folder:
        thread = BrokerThread(Path(folder), ("127.0.0.1", 0), guest_seams.throwaway())
        thread.start()
        try:
            if broker := thread.started.result():
                yield RunningBroker(str(broker.advertised))
        finally:
            thread.stop(in_good_order=False)  # Nothing is worth finishing, and clients may still be connected.
            failure = thread.join()
    if failure:
        raise failure


def pytest_collection_finish(session: pytest.Session) -> None:
    """As a test module's own imports are, ours are made now, and not within the time limit of some one test."""
    if any("lb_broker" in getattr(item, "fixturenames", ()) for item in session.items):
        import_module("logbroker.broker_thread")
        import_module("logbroker.guest_seams")


class _PlainImports:
    """pytest rewrites the asserts of every module in a plugin's package, which makes ours load several times slower."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("logbroker.") else None


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    sys.meta_path.insert(0, finder := _PlainImports())
    early_config.add_cleanup(lambda: sys.meta_path.remove(finder))
