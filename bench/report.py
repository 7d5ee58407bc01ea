"""Turns results into the tables of docs/performance.md."""

from statistics import median

from bench.machine import Limits
from bench.results import Failover, Results, RowResult, cpu_of
from bench.rows import ROWS, Row
from bench.topic import Run

_BEGIN = "<!-- Generated from bench/results.json by `make bench`. -->"
_END = "<!-- End of the generated part. -->"


def tables(results: Results) -> str:
    limits = results.limits
    figures = [
        [
            f"`{row.name}`",
            row.work,
            row.unit,
            _spread(row.ours_runs),
            f"{row.peer_name}: {_spread(row.peer_runs)}",
            f"**{row.advantage:.2f}**",
            "" if row.target is None else f"{row.target:g}: {'**missed**' if row.is_missed else 'met'}",
            _nearness(row, limits),
        ]
        for row in results.rows
    ]
    cpu = [
        [f"`{row.name}`", *(f"{seconds:.2f}" for seconds in (ours.broker, peer.broker, ours.client, peer.client))]
        for row in results.rows
        if row.target and (ours := row.ours_cpu) and (peer := row.peer_cpu)
    ]
    machine = [
        ["Sequential write, 1 MB blocks", f"{_number(limits.write_mb_per_s)} MB/s"],
        ["The same, each block synced", f"{_number(limits.synced_write_mb_per_s)} MB/s"],
        ["One 300 B append and its sync", f"{_number(limits.small_sync_us)} µs"],
        ["Copy over loopback TCP", f"{_number(limits.loopback_mb_per_s)} MB/s"],
    ]
    return "\n\n".join(
        [
            f"Commit `{results.commit}` on {results.machine}. Each figure is a median, with the range in brackets.",
            _table(["Row", "Work", "Unit", "logbroker", "Peer", "Advantage", "Target", "Of the machine"], figures),
            "CPU seconds per million records:",
            _table(["Row", "logbroker", "The peer's broker", "Our side's client", "The peer's client"], cpu),
            _table(["The machine's limits", "Measured in the same run"], machine),
        ]
    )


def _nearness(row: RowResult, limits: Limits) -> str:
    shares = []
    if cpu := row.ours_cpu:
        shares.append(f"{row.ours * (cpu.broker + cpu.client) / 1e6 / limits.cores:.0%} of the cores")
    if limit := next(each.limit for each in ROWS if each.name == row.name):
        shares.append(f"{limit.share(row.ours, limits):.0%} of {limit.name}")
    return "; ".join(shares)


def alone(row: Row, runs: list[Run]) -> str:
    cpu = cpu_of(runs)
    costs = f"; CPU s per million records: broker {cpu.broker:.2f}, client {cpu.client:.2f}"
    figure = f"{row.name}: {_spread([row.figure.of(run) for run in runs])} {row.figure.unit}"
    return figure + (costs if row.figure.is_rate else "")


def failover_table(failover: Failover) -> str:
    pauses = [
        [f"`{pause.name}`", pause.work, _spread(pause.runs_s), "" if pause.target_s is None else f"{pause.target_s:g}"]
        for pause in failover.pauses
    ]
    table = _table(["Row", "Fault", "Longest pause in writes, s", "Target"], pauses)
    return f"Failover of logbroker alone, at commit `{failover.commit}` on {failover.machine}:\n\n{table}"


def with_tables(page: str, results: Results) -> str:
    """The page with its generated part replaced."""
    generated = tables(results) + (f"\n\n{failover_table(results.failover)}" if results.failover else "")
    return f"{page[: page.index(_BEGIN)]}{_BEGIN}\n\n{generated}\n\n{page[page.index(_END) :]}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def _spread(runs: list[float]) -> str:
    return f"{_number(median(runs))} ({_number(min(runs))} to {_number(max(runs))})"


def _number(value: float) -> str:
    """Three significant digits: the runs differ by more than a fourth would show."""
    return f"{float(f'{value:.3g}'):,.10g}"
