"""What the `lb_broker` fixture costs, as pytest reports it in suites of their own: `python -m bench.fixture [RUNS]`."""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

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
        yield name, seconds * 1000


def main(runs: int = 5) -> None:
    if sys.dont_write_bytecode:
        print("PYTHONDONTWRITEBYTECODE is set, so the first use may include compiling.", file=sys.stderr)
    figures = defaultdict(list)
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            for name, figure in fixture_ms(Path(folder)):
                figures[name].append(figure)
    for name, each in figures.items():
        print(f"{name:60} {median(each):7.1f} ms   {min(each):.1f} to {max(each):.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
