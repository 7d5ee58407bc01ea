"""The benchmark still runs and reports the right way round. No timing is asserted."""

import subprocess

import msgspec
import pytest

from bench import chart, report
from bench.__main__ import CHART, PAGE, RESULTS, measure, measure_failover
from bench.failover import FAULTS
from bench.growth import __main__ as growth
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


def test_the_page_and_the_chart_are_those_of_the_saved_results():
    results, page = msgspec.json.decode(RESULTS.read_bytes(), type=Results), PAGE.read_text("utf-8")
    assert [row.name for row in results.rows] == list(ROW)
    assert report.with_tables(page, results) == page
    assert chart.svg(results) == CHART.read_text("utf-8")


def test_a_miss_is_shown_as_one():
    results = msgspec.json.decode(RESULTS.read_bytes(), type=Results)
    results.rows = [row := results.rows[0]]
    for share, is_missed in (1, False), (0.999, True):
        row.advantage = share * row.target
        assert ("missed" in report.tables(results)) == ("missed" in chart.svg(results)) == is_missed


def test_both_python_clients_do_the_whole_work(broker_process):
    for client in "async", "blocking", "confluent-kafka":
        topic = Topic(broker_process, partitions=2, setting="")
        topic.from_python(client, "produce", 1500)
        assert topic.consume(1500).records == topic.from_python(client, "lists", 1500).records


def test_every_part_of_the_growth_measurement_runs(tmp_path):
    for part in growth.PARTS.values():
        assert growth.measure(part, 3, tmp_path, idle_s=0.01)["Resident memory, MB"] > 0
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
