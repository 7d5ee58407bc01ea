"""The Python API's own costs: `python -m bench.python_api [RUNS]`. Each figure is the median of its runs.

The fixture is timed as pytest reports it, in suites of their own. The clients use an `lb serve` beside them, or embed.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path
from statistics import median
from time import perf_counter

import trio

import logbroker
from logbroker import blocking
from tests.support.process import BrokerProcess

RECORDS = 300_000
VALUE = b"x" * 100
KEYS = [b"%d" % number for number in range(1000)] * (RECORDS // 1000)

_CONFTEST = """
import json, pathlib, time, pytest

figures = []

@pytest.hookimpl(wrapper=True)
def pytest_collection_finish():
    began = time.perf_counter()
    yield
    figures.append(("imports, once at collection", time.perf_counter() - began))

def pytest_runtest_logreport(report):
    assert report.passed, report.longrepr
    use = "first" if report.nodeid.endswith("[0]") else "later"
    if report.when == "call":
        figures.extend((f"{name}, {use} use", seconds) for name, seconds in report.user_properties)
    else:
        figures.append((f"{report.when}, {use} use", report.duration))

def pytest_sessionfinish():
    pathlib.Path("figures.json").write_text(json.dumps(figures))
"""
_SUITE = """
import time, pytest

@pytest.mark.parametrize("number", range(11))
def test_it(lb_broker, number, record_property):
    from logbroker import blocking

    began = time.perf_counter()
    with blocking.connect(lb_broker.bootstrap) as lb, lb.producer() as producer:
        producer.send("t", b"x").wait()
        produced = time.perf_counter()
        with lb.consumer("t", group="g") as consumer:
            next(consumer)
            record_property("connect, create a topic and store a record", produced - began)
            record_property("join a group and read that record", time.perf_counter() - produced)
"""


def fixture_ms(folder: Path) -> Iterator[tuple[str, float]]:
    """With no other plugin, so that collection also pays for importing trio."""
    (folder / "conftest.py").write_text(_CONFTEST)
    (folder / "test_it.py").write_text(_SUITE)
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "logbroker"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    for name, seconds in json.loads((folder / "figures.json").read_text()):
        yield f"lb_broker: {name} (ms)", seconds * 1000


def blocking_s(block: AbstractContextManager[blocking.Client], partitions: int) -> tuple[float, float]:
    with block as lb:
        lb.create_topic("t", partitions=partitions)
        began = perf_counter()
        with lb.producer() as producer:
            for key in KEYS:
                producer.send("t", VALUE, key=key)
        produced = perf_counter()
        with lb.consumer("t", group="g", follow=False) as consumer:
            count = 0
            for _ in consumer:
                count += 1
        return _checked(count, produced - began, perf_counter() - produced)


async def async_s(block: AbstractAsyncContextManager[logbroker.Client], partitions: int) -> tuple[float, float]:
    async with block as lb:
        await lb.create_topic("t", partitions=partitions)
        began = perf_counter()
        async with lb.producer() as producer:
            for key in KEYS:
                await producer.send("t", VALUE, key=key)
        produced = perf_counter()
        async with lb.consumer("t", group="g", follow=False) as consumer:
            count = 0
            async for _ in consumer:
                count += 1
        return _checked(count, produced - began, perf_counter() - produced)


def _checked(count: int, produce_s: float, consume_s: float) -> tuple[float, float]:
    if count != RECORDS:
        raise RuntimeError(f"read {count} of {RECORDS} records")
    return produce_s, consume_s


def records_per_s(folder: Path) -> Iterator[tuple[str, float]]:
    times = {}
    for partitions in (1, 64):
        shape = f"{partitions} partition{'s' * (partitions > 1)}"
        with BrokerProcess(folder / f"async-{partitions}") as broker:
            times[f"async, {shape}"] = trio.run(async_s, logbroker.connect(broker.bootstrap), partitions)
        with BrokerProcess(folder / f"blocking-{partitions}") as broker:
            times[f"blocking, {shape}"] = blocking_s(blocking.connect(broker.bootstrap), partitions)
    times["async embedded, 1 partition"] = trio.run(async_s, logbroker.embedded(folder / "async"), 1)
    times["blocking embedded, 1 partition"] = blocking_s(blocking.embedded(folder / "blocking"), 1)
    for index, action in enumerate(("send", "consume")):
        for name, seconds in times.items():
            yield f"{action}: {name} (records/s)", RECORDS / seconds[index]


def main(runs: int = 5) -> None:
    if sys.dont_write_bytecode:
        print("PYTHONDONTWRITEBYTECODE is set, so the first use may include compiling.", file=sys.stderr)
    figures = defaultdict(list)
    for _ in range(runs):
        for measure in (fixture_ms, records_per_s):
            with tempfile.TemporaryDirectory() as folder:
                for name, figure in measure(Path(folder)):
                    figures[name].append(figure)
    for name, each in figures.items():
        digits = 1 if name.endswith("(ms)") else 0
        print(f"{name:72} {median(each):11,.{digits}f}   {min(each):,.{digits}f} to {max(each):,.{digits}f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
