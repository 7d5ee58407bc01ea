"""The live farms, in a process of their own so that the replay and the writer cannot delay their stopwatch.

It prints a line once all are connected. A line on stdin has it stop and print its `Report`; the end of stdin ends it.
"""

import gc
import os
import random
import sys
import threading
import time
from contextlib import AsyncExitStack
from itertools import count

import msgspec
import trio

from logbroker.client.client import connect
from logbroker.client.producer import Producer
from logbroker.tools.wind.readings import EVERY_S, LIVE, LIVE_FARMS, key_of, reading

_TIMER_SLACK_S = 0.002


class Report(msgspec.Struct):
    sent: dict[int, int]
    acks_s: list[float]
    """For each reading but a farm's first, from when it was due until the broker's acknowledgement."""


async def _send_steadily(producer: Producer, farm: int, began: float, report: Report, stop: threading.Event) -> None:
    for number in count():
        # The farms take turns, each at a random moment of its own, so that none keeps step with the replay's batches.
        due = began + (number + (farm - random.random()) / LIVE_FARMS) * EVERY_S
        await _sleep_exactly_until(due)
        if stop.is_set():
            return
        report.sent[farm] = number + 1
        due_ms = int(1000 * (time.time() - (trio.current_time() - due)))
        receipt = await producer.send(LIVE, reading(farm, number), key=key_of(farm), timestamp=due_ms)
        await receipt.wait()
        if number:  # The first also looks up the topic and gets a producer id.
            report.acks_s.append(trio.current_time() - due)


async def _sleep_exactly_until(due: float) -> None:
    """trio's timers round up to a millisecond, which would count as half of an acknowledgement."""
    await trio.sleep_until(due - _TIMER_SLACK_S)
    time.sleep(max(0, due - trio.current_time()))  # noqa: ASYNC251


async def _run(bootstrap: str, stop: threading.Event) -> Report:
    report = Report({}, [])
    async with AsyncExitStack() as stack:
        producers = {}
        for farm in range(1, LIVE_FARMS + 1):
            client = await stack.enter_async_context(connect(bootstrap, client_id=key_of(farm)))
            producers[farm] = await stack.enter_async_context(client.producer(compression="none"))
        gc.freeze()
        print("connected", flush=True)
        began = trio.current_time()
        async with trio.open_nursery() as nursery:
            for farm, producer in producers.items():
                nursery.start_soon(_send_steadily, producer, farm, began, report, stop)
    return report


def _obey_stdin(stop: threading.Event) -> None:
    while os.read(sys.stdin.fileno(), 1):
        stop.set()
    os._exit(0)  # The demo is gone, and its broker with it: there is nothing to flush to.


def main() -> None:
    stop = threading.Event()
    threading.Thread(target=_obey_stdin, args=[stop], daemon=True).start()
    print(msgspec.json.encode(trio.run(_run, sys.argv[1], stop)).decode(), flush=True)


if __name__ == "__main__":
    main()
