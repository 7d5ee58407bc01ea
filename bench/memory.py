"""Whether ten times the rows takes the same memory to load and to export: `python -m bench.memory`."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.machine import describe
from tests.support.process import BrokerProcess

_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Cost:
    peak_mib: float
    cpu_s: float


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=60_000, help="the smaller size (default: %(default)s)")
    rows = parser.parse_args().rows
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, BrokerProcess(Path(folder) / "data") as broker:
        small, large = (dict(_costs(broker.bootstrap, Path(folder), count)) for count in (rows, 10 * rows))
    print(f"{describe()}; {time.monotonic() - began:.0f} s in all\n")
    print(f"| Command | Peak, {rows:,} rows | Peak, {10 * rows:,} rows | Ratio | Rows per CPU second |")
    print("|---|---|---|---|---|")
    for name, less in small.items():
        more = large[name]
        peaks = f"{less.peak_mib:.0f} MiB | {more.peak_mib:.0f} MiB | {more.peak_mib / less.peak_mib:.2f}"
        print(f"| {name} | {peaks} | {10 * rows / more.cpu_s:,.0f} |")


def _costs(bootstrap: str, folder: Path, count: int) -> Iterator[tuple[str, Cost]]:
    _write_sources(folder, count)
    for form in ("csv", "json"):
        source = folder / f"in.{form}"
        yield f"`lb produce`, {form}", _run(bootstrap, "stored", count, "produce", f"{form}-{count}", source)
    for form in ("parquet", "csv", "jsonl"):
        out = folder / f"out-{count}.{form}"
        yield f"`lb export`, {form}", _run(bootstrap, "exported", count, "export", f"csv-{count}", out)


def _write_sources(folder: Path, count: int) -> None:
    """The same rows, of about 200 bytes as records, as CSV and as a JSON array on one line."""
    chance = random.Random(0)
    with (folder / "in.csv").open("w") as table, (folder / "in.json").open("w") as array:
        for number in range(count):
            row = {
                "zip_code": f"{number % 100_000:05}",
                "latitude": round(chance.uniform(-90, 90), 6),
                "delay": chance.randrange(-30, 300),
                "trace": f"t{chance.randbytes(64).hex()}",
            }
            if not number:
                print(*row, sep=",", file=table)
            print(",".join(map(str, row.values())), file=table)
            array.write(("," if number else "[") + json.dumps(row))
        array.write("]")


def _run(bootstrap: str, counter: str, count: int, *arguments: object) -> Cost:
    """Raises unless the command reports `count` records under `counter`."""
    command = [sys.executable, "-m", "logbroker.tools", *map(str, arguments), "--json", "--bootstrap", bootstrap]
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        said = output.read()
    if child.returncode or json.loads(said.splitlines()[-1])[counter] != count:
        raise RuntimeError(f"{' '.join(command)} did not handle {count} records: {said}")
    return Cost(usage.ru_maxrss * _MAXRSS_BYTES / 2**20, usage.ru_utime + usage.ru_stime)


if __name__ == "__main__":
    main()
