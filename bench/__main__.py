"""Measures logbroker beside its peers, and writes bench/results.json and the figures of docs/performance.md."""

import argparse
import signal
import subprocess
import sys
from pathlib import Path

import msgspec

from bench import chart, failover, machine, report
from bench.contenders import OURS
from bench.results import Failover, Results, summarize
from bench.rows import ROWS, Row
from bench.topic import load_program
from bench.workloads import alternate
from tests.support.peers import PEERS, ROOT, PeerError

RESULTS = ROOT / "bench/results.json"
PAGE = ROOT / "docs/performance.md"
CHART = PAGE.with_suffix(".svg")
RUNS, MIN_RUNS = 9, 5
FAILOVER = "failover"


def measure(rows: list[Row], folder: Path, runs: int, scale: float) -> Results:
    load_program()  # Built now, not inside a timed run.
    commit = _commit()
    limits = machine.measure_limits(folder, scale)
    pairings = dict.fromkeys((work, row.peer) for row in rows for work in row.workloads)
    measured = {(work, peer): alternate(work, [OURS, peer], folder, runs, scale) for work, peer in pairings}
    summaries = [
        min((summarize(row, *measured[work, row.peer]) for work in row.workloads), key=lambda each: each.advantage)
        for row in rows
    ]
    return Results(commit, machine.describe(), limits, summaries)


def measure_alone(rows: list[Row], folder: Path, runs: int, scale: float) -> None:
    load_program()
    works = dict.fromkeys(work for row in rows for work in row.workloads)
    measured = {work: alternate(work, [OURS], folder, runs, scale) for work in works}
    for row in rows:
        for work in row.workloads:
            print(report.alone(row, *measured[work]))


def measure_failover(faults: list[failover.Fault], folder: Path, runs: int, scale: float) -> Failover:
    return Failover(_commit(), machine.describe(), [failover.measure(fault, folder, runs, scale) for fault in faults])


def _commit() -> str:
    return subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=ROOT, text=True).strip()


def main() -> None:
    names = [*(row.name for row in ROWS), FAILOVER]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("rows", nargs="*", default=names, metavar="ROW", help=f"default: {' '.join(names)}")
    parser.add_argument("--runs", type=int, default=RUNS, help=f"fewer than {MIN_RUNS} is a trial, and not saved")
    parser.add_argument("--scale", type=float, default=1.0, help="of the record counts; any but 1 is a trial")
    parser.add_argument("--dir", type=Path, default=PEERS, help="a folder on the disk to measure, with 3 GB free")
    parser.add_argument("--alone", action="store_true", help="a trial of our side only, as for profiling")
    options = parser.parse_args()
    if unknown := sorted(set(options.rows) - set(names)):
        parser.error(f"no row named {', '.join(unknown)}; choose from {', '.join(names)}")

    # The rows and the failover are measured apart, and each keeps what was saved of the other.
    results = msgspec.json.decode(RESULTS.read_bytes(), type=Results)
    how = options.dir, options.runs, options.scale
    PEERS.mkdir(exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the brokers are stopped too.
    rows = [row for row in ROWS if row.name in options.rows]
    try:
        if rows and options.alone:
            measure_alone(rows, *how)
        elif rows:
            results = msgspec.structs.replace(measure(rows, *how), failover=results.failover)
            print(report.tables(results))
        if FAILOVER in options.rows:
            results.failover = measure_failover(failover.FAULTS, *how)
            print(report.failover_table(results.failover))
    except PeerError as error:
        sys.exit(f"error: {error}")
    if options.runs >= MIN_RUNS and options.scale == 1 and not options.alone:
        RESULTS.write_bytes(msgspec.json.format(msgspec.json.encode(results)) + b"\n")
        PAGE.write_text(report.with_tables(PAGE.read_text("utf-8"), results), "utf-8")
        CHART.write_text(chart.svg(results), "utf-8")


if __name__ == "__main__":
    main()
