"""Measures a broker at one size and at ten times that, and prints a table."""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bench.growth import connections, groups, log, partitions, topics
from bench.growth.subject import Figures, Subject
from bench.machine import describe

_IDLE_S = 3


class Part(NamedTuple):
    measure: Callable[[Subject, int], Figures]
    size: int
    unit: str


PARTS = {
    "partitions": Part(partitions.measure, 1000, "partitions"),
    "topics": Part(topics.measure, 200, "topics"),
    "connections": Part(connections.measure, 500, "connections"),
    "log": Part(log.measure, 1000, "MB of log"),
    "groups": Part(groups.measure, 100, "groups"),
}


def measure(part: Part, size: int, parent: Path | None, idle_s: float) -> dict[str, float]:
    figures = {}
    os.sync()  # What an earlier part removed is not this one's work.
    with tempfile.TemporaryDirectory(dir=parent) as folder, Subject(Path(folder), idle_s) as broker:
        for name, value in part.measure(broker, size):
            print(f"{size:,} {part.unit}: {name}: {value:.3g}", file=sys.stderr)
            figures[name] = value
        return figures | dict(broker.pauses())


def rows(part: Part, parent: Path | None, scale: float) -> list[list[str]]:
    size = max(1, round(part.size * scale))
    less, more = (measure(part, each, parent, _IDLE_S * scale) for each in (size, 10 * size))
    return [
        [f"**{size:,} and {10 * size:,} {part.unit}**", "", "", ""],
        *([name, _number(one), _number(more[name]), _ratio(one, more[name])] for name, one in less.items()),
    ]


def _ratio(less: float, more: float) -> str:
    return f"{more / less:.1f}" if less else ""


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.growth", description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART", help=f"default: {' '.join(PARTS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="of the sizes; below 1 for a trial")
    parser.add_argument("--dir", type=Path, help="a folder on the disk to measure, with 11 GB free")
    options = parser.parse_args()
    if unknown := sorted(set(options.parts) - set(PARTS)):
        parser.error(f"no part named {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    if not 0 < options.scale <= 1:
        parser.error("--scale must be above 0, and at most 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that neither the broker nor its data is left.
    table = [["Cost", "At one", "At ten times", "Ratio"], ["---"] * 4]
    for name in options.parts:
        table += rows(PARTS[name], options.dir, options.scale)
    print(describe(), "", *(f"| {' | '.join(cells)} |" for cells in table), sep="\n")


if __name__ == "__main__":
    main()
