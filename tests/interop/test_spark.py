"""Spark reads a topic. Every example of docs/spark.md runs here, in order, and the tests go on from what they left."""

import csv
import io
import os
import re
import signal
import subprocess
import sys
from contextlib import redirect_stdout
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.clients.drivers import Record, confluent
from tests.support import peers
from tests.support.stored import CODECS
from tests.support.waiting import wait_until

PAGE = (peers.ROOT / "docs/spark.md").read_text()
with open(peers.ROOT / "examples/readings.csv") as file:
    READINGS = sorted(
        (row["turbine"], datetime.fromisoformat(row["time"]).timestamp(), float(row["wind_m_s"]), float(row["kw"]))
        for row in csv.DictReader(file)
    )

pytestmark = pytest.mark.timeout(600)  # The first test may have to fetch Spark.


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGE, re.M | re.S)


@pytest.fixture(scope="module")
def page(module_broker, tmp_path_factory):
    """The names that the examples define, and what they `printed`. Only the broker's address is changed."""
    folder = tmp_path_factory.mktemp("spark")
    (folder / "examples").symlink_to(peers.ROOT / "examples")
    variables = peers.spark_environment() | {"LB_BOOTSTRAP": module_broker.bootstrap}
    on_interrupt = signal.getsignal(signal.SIGINT)
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(variables["PYTHONPATH"])
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        for name, value in variables.items():
            patch.setenv(name, value)
        for block in blocks("sh"):
            subprocess.run(["sh", "-ec", block], check=True, timeout=60)
        try:
            with redirect_stdout(io.StringIO()) as printed:
                for block in blocks("python"):
                    exec(block.replace("127.0.0.1:9092", module_broker.bootstrap), names)
            yield SimpleNamespace(**names, printed=printed.getvalue())
        finally:
            signal.signal(signal.SIGINT, on_interrupt)  # Spark takes it over.
            if spark := names.get("spark"):
                jvm = spark.sparkContext._gateway.proc
                spark.stop()
                jvm.stdin.close()  # Its cue to exit.
                jvm.wait(60)
    assert "Traceback" not in module_broker.log


def values(frame):
    return sorted((row.turbine, row.timestamp.timestamp(), row.wind_m_s, row.kw) for row in frame.collect())


def places(frame):
    return sorted((row.partition, row.offset) for row in frame.collect())


def test_the_page_shows_what_its_examples_print(page):
    assert page.printed.split() == "".join(blocks("text")).split()
    assert f"tested with Spark {page.spark.version} " in PAGE


def test_a_batch_reads_the_whole_topic(page):
    assert values(page.readings.where("turbine != 'late'")) == READINGS


def test_a_batch_reads_between_offsets(page):
    assert places(page.by_offset) == [(0, 1), (0, 2), (0, 3), (1, 0), (1, 1)]


def test_a_batch_reads_between_times(page):
    ten_past = datetime.fromisoformat("2026-01-05T09:10:00Z").timestamp()
    assert values(page.by_time) == [reading for reading in READINGS if reading[1] == ten_past]


def test_a_stream_takes_new_records_and_resumes_from_its_checkpoint(page, module_broker):
    sent = []

    def send(codec):
        numbers = range(len(sent), len(sent) + 1000)
        records = [Record(None, b'{"turbine": "late", "kw": %d}' % n, partition=n % 2) for n in numbers]
        stored = confluent.produce(module_broker.bootstrap, "readings", records, codec=codec)
        sent.extend((*place, n) for place, n in zip(stored, numbers, strict=True))

    def copied():
        return page.spark.read.parquet("readings.parquet")

    def catch_up(query):
        wait_until(lambda: query.awaitTermination(0.2) or copied().count() >= len(READINGS) + len(sent), "the copy", 90)

    for while_stopped, while_running in CODECS[1:3], CODECS[3:5]:
        send(while_stopped)
        query = page.start_copying()
        catch_up(query)
        send(while_running)
        catch_up(query)
        query.stop()

    assert values(copied().where("turbine != 'late'")) == READINGS
    late = copied().where("turbine = 'late'").collect()
    assert sorted((row.partition, row.offset, row.kw) for row in late) == sorted(sent)
