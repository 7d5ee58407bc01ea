"""What a broker needs to compact ten million records over a million keys: `python -m bench.compaction`."""

import argparse
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import trio

import logbroker.blocking
from bench.machine import describe
from bench.topic import cpu_s
from logbroker.wire.batch import build_batch
from tests.support.local import Wire
from tests.support.process import BrokerProcess
from tests.support.waiting import wait_until

LIMIT_MB = 200
_TOPIC = "table"
_BATCH_RECORDS = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000_000, help="(default: %(default)s)")
    parser.add_argument("--keys", type=int, default=1_000_000, help="(default: %(default)s)")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, BrokerProcess(Path(folder) / "data") as broker:
        with logbroker.blocking.connect(broker.bootstrap) as client:
            # No segment is closed, and so nothing is compacted, until the greatest lag is set.
            settings = {"cleanup.policy": "compact", "segment.bytes": str(2**31 - 1)}
            client.create_topic(_TOPIC, partitions=1, settings=settings)
            last_offsets = trio.run(_fill, broker.port, given.records, given.keys)
            before_bytes, idle_mb, idle_s = _size(broker, "*.log"), _megabytes(broker, "VmRSS"), cpu_s(broker.pid)
            began = time.monotonic()
            client.configure_topic(_TOPIC, {"max.compaction.lag.ms": 1})
            wait_until(lambda: _size(broker, f"*-{given.records:020}-*.log"), "compaction", timeout_s=600)
            took_s, busy_s = time.monotonic() - began, cpu_s(broker.pid) - idle_s
            peak_mb = _megabytes(broker, "VmHWM")
            with client.replay(_TOPIC) as replay:
                left = [(record.offset, int(record.raw_key or b"")) for record in replay]
        after_bytes = _size(broker, "*-*-*.log")
    print(f"{describe()}\n")
    print("| Records | Keys | Before | After | Time | Broker's CPU | Its memory before | Its peak |")
    print("|---|---|---|---|---|---|---|---|")
    sizes = f"{before_bytes / 1e6:.0f} MB | {after_bytes / 1e6:.0f} MB"
    costs = f"{took_s:.1f} s | {busy_s:.1f} s | {idle_mb:.0f} MB | {peak_mb:.0f} MB"
    print(f"| {given.records:,} | {len(last_offsets):,} | {sizes} | {costs} |")
    if left != sorted((offset, key) for key, offset in last_offsets.items()):
        raise SystemExit("error: the log does not hold exactly the last record of each key")
    if peak_mb >= LIMIT_MB:
        raise SystemExit(f"error: the broker took more than {LIMIT_MB} MB")


async def _fill(port: int, records: int, keys: int) -> dict[int, int]:
    """Each key once, and then keys at random. Returns the last offset of each."""
    chance, value = random.Random(0), b"v" * 40
    last_offsets: dict[int, int] = {}
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        wire: Any = Wire(stream)  # type: ignore[no-untyped-call]
        for first in range(0, records, _BATCH_RECORDS):
            offsets = range(first, min(first + _BATCH_RECORDS, records))
            chosen = offsets if offsets.stop <= keys else chance.choices(range(keys), k=len(offsets))
            answer = await wire.produce(_TOPIC, build_batch([(1, b"%d" % key, value, ()) for key in chosen]))
            if answer.base_offset != first:
                raise SystemExit(f"error: a batch was not stored: {answer}")
            last_offsets.update(zip(chosen, offsets, strict=True))
    return last_offsets


def _size(broker: BrokerProcess, pattern: str) -> int:
    return sum(path.stat().st_size for path in broker.data_dir.glob(f"partitions/*/{pattern}"))


def _megabytes(broker: BrokerProcess, field: str) -> float:
    lines = Path(f"/proc/{broker.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith(field))


if __name__ == "__main__":
    main()
