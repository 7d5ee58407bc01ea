"""How busy a queue keeps its workers, and what its jobs cost in memory: `python -m bench.queues`."""

import argparse
import logging
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import psutil
import trio

import logbroker
from bench.machine import describe
from tests.support.process import BrokerProcess

WORKERS = 32
JOB_S = 0.05
VALUE = bytes(200)


async def fill(lb: logbroker.Client, topic: str, count: int) -> None:
    async with lb.producer() as producer:
        for _ in range(count):
            await producer.send(topic, VALUE)


async def share_of_ideal_rate(lb: logbroker.Client, name: str, count: int, in_threads: bool) -> float:
    """From the call to `work` until the last job's handler has returned."""
    await lb.create_queue(name)
    await fill(lb, name, count)
    ends = []

    async def job(_: logbroker.Job) -> None:
        await trio.sleep(JOB_S)
        ends.append(time.monotonic())

    def plain_job(_: logbroker.Job) -> None:
        time.sleep(JOB_S)
        ends.append(time.monotonic())

    began = time.monotonic()
    await lb.queue(name).work(plain_job if in_threads else job, workers=WORKERS, until_empty=True)
    if len(ends) != count:
        raise RuntimeError(f"{len(ends)} of {count} jobs were run")
    return count * JOB_S / WORKERS / (ends[-1] - began)


async def work_until(lb: logbroker.Client, name: str, count: int, fails: bool) -> None:
    left = count

    async def job(_: logbroker.Job) -> None:
        nonlocal left
        if (left := left - 1) <= 0:
            scope.cancel()
        if fails:
            raise RuntimeError("the provider is down")

    with trio.CancelScope() as scope:
        await lb.queue(name).work(job, workers=256)


async def measure(broker: BrokerProcess, scale: float) -> None:
    def resident_mb() -> float:
        return psutil.Process(broker.pid).memory_info().rss / 1e6

    async with logbroker.connect(broker.bootstrap) as lb:
        for kind in ("async", "plain"):
            count, in_threads = round(3200 * scale), kind == "plain"
            shares = [await share_of_ideal_rate(lb, f"{kind}-{run}", count, in_threads) for run in range(5)]
            spread = f"{median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
            print(f"{WORKERS} {kind} workers, {JOB_S * 1000:g} ms jobs, one partition: {spread} of the ideal rate")

        await lb.create_queue("backlog", retry_after="1h")
        before, backlog, failed = resident_mb(), round(5_000_000 * scale), round(200_000 * scale)
        await fill(lb, "backlog", backlog)
        await work_until(lb, "backlog", failed // 4, fails=False)
        waiting, with_backlog = (await lb.describe_queue("backlog")).waiting, resident_mb()
        print(
            f"{waiting:,} jobs waiting, once workers have been at them: {with_backlog - before:+.1f} MB in the broker"
        )
        await work_until(lb, "backlog", failed, fails=True)
        delayed = (await lb.describe_queue("backlog")).delayed
        print(f"{delayed:,} of them then waiting for a retry: {resident_mb() - with_backlog:+.1f} MB more")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the job counts")
    scale = parser.parse_args().scale
    logging.getLogger("logbroker").setLevel(logging.CRITICAL)  # Each failed job would be a line.
    print(describe())
    with tempfile.TemporaryDirectory() as folder, BrokerProcess(Path(folder) / "data") as broker:
        trio.run(partial(measure, broker, scale))


if __name__ == "__main__":
    main()
