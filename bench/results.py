"""The contents of `results.json`."""

from statistics import median

import msgspec

from bench.machine import Limits
from bench.rows import Row
from bench.topic import Run


class Cpu(msgspec.Struct):
    """Median CPU seconds per million records."""

    broker: float
    client: float


class RowResult(msgspec.Struct):
    name: str
    work: str
    unit: str
    ours: float
    peer: float
    advantage: float
    target: float | None
    ours_runs: list[float]
    peer_runs: list[float]
    ours_cpu: Cpu | None
    peer_cpu: Cpu | None
    peer_name: str = "Kafka"

    @property
    def is_missed(self) -> bool:
        return self.target is not None and self.advantage < self.target


class PauseResult(msgspec.Struct):
    name: str
    work: str
    seconds: float
    target_s: float | None
    runs_s: list[float]


class Failover(msgspec.Struct):
    """It has no peer, and may be measured apart from the rows."""

    commit: str
    machine: str
    pauses: list[PauseResult]


class Results(msgspec.Struct):
    commit: str
    machine: str
    limits: Limits
    rows: list[RowResult]
    failover: Failover | None = None


def summarize(row: Row, ours: list[Run], peer: list[Run]) -> RowResult:
    figure = row.figure
    ours_runs, peer_runs = [figure.of(run) for run in ours], [figure.of(run) for run in peer]
    ratio = median(ours_runs) / median(peer_runs)
    return RowResult(
        name=row.name,
        work=row.work,
        unit=figure.unit,
        ours=median(ours_runs),
        peer=median(peer_runs),
        advantage=ratio if figure.is_rate else 1 / ratio,
        target=row.target,
        ours_runs=ours_runs,
        peer_runs=peer_runs,
        ours_cpu=cpu_of(ours) if figure.is_rate else None,
        peer_cpu=cpu_of(peer) if figure.is_rate else None,
        peer_name=row.peer.name,
    )


def cpu_of(runs: list[Run]) -> Cpu:
    return Cpu(
        broker=median(1e6 * run.broker_cpu_s / run.records for run in runs),
        client=median(1e6 * run.client_cpu_s / run.records for run in runs),
    )
