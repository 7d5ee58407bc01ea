"""The benchmark still runs and reports the right way round. No timing is asserted."""

import subprocess

import msgspec
import pytest

from bench import report
from bench.__main__ import PAGE, RESULTS, measure, measure_failover
from bench.failover import FAULTS
from bench.results import Results, summarize
from bench.rows import ROWS
from bench.topic import Run, Topic

ROW = {row.name: row for row in ROWS}


@pytest.mark.timeout(300)
def test_a_tiny_run_fills_the_page(tmp_path):
    results = measure([ROW["produce"], ROW["memory"]], tmp_path, runs=1, scale=0.001)
    page = report.with_tables(PAGE.read_text("utf-8"), results)
    assert [row.name for row in results.rows] == ["produce", "memory"]
    assert all(f"**{row.advantage:.2f}**" in page for row in results.rows)
    assert report.with_tables(page, results) == page
    assert list(tmp_path.iterdir()) == []


def test_a_failover_joins_the_saved_rows_on_the_page(tmp_path):
    results = msgspec.json.decode(RESULTS.read_bytes(), type=Results)
    results.failover = measure_failover(FAULTS[-1:], tmp_path, runs=2, scale=0.01)
    page = report.with_tables(PAGE.read_text("utf-8"), results)
    assert [len(pause.runs_s) for pause in results.failover.pauses] == [2]
    assert report.tables(results) in page
    assert report.failover_table(results.failover) in page
    assert list(tmp_path.iterdir()) == []


def test_counting_back_notices_a_surplus_record(broker_process):
    topic = Topic(broker_process, partitions=2, setting="")
    topic.produce(100)
    assert topic.consume(100).records == 100
    with pytest.raises(subprocess.CalledProcessError):
        topic.consume(99)


@pytest.mark.parametrize("row", ROWS, ids=ROW)
def test_half_the_median_cost_is_an_advantage_of_two(row):
    def runs(*costs):
        return [Run(1000, cost, cost, cost**2, cost, cost, cost) for cost in costs]

    assert summarize(row, runs(1, 2, 90), runs(4, 4, 4)).advantage == pytest.approx(2)
