"""`lb demo` at full size, held to its targets: `python -m bench.wind`. It exits with 1 if one is missed."""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import msgspec

from bench.machine import describe
from logbroker.tools.wind.play import REPLAYED, REPLAYED_PER_S, Figures
from logbroker.tools.wind.readings import EVERY_S, LIVE_FARMS, READING_BYTES
from logbroker.tools.wind.writer import ROWS_PER_S

PEAK_TOLERANCE = 0.02


def floor_ms() -> float:
    """The median for a server that only writes, syncs and answers, at the live farms' pace: rest slows a machine."""

    def serve(server: socket.socket) -> None:
        with server.accept()[0] as connection, tempfile.TemporaryFile(buffering=0) as file:
            while data := connection.recv(READING_BYTES):
                file.write(data)
                getattr(os, "fdatasync", os.fsync)(file)
                connection.sendall(b"!")

    took_s = []
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as thread:
        with socket.create_connection(server.getsockname()) as connection:
            served = thread.submit(serve, server)
            for _ in range(2 * LIVE_FARMS):
                due = time.monotonic() + EVERY_S / LIVE_FARMS
                time.sleep(EVERY_S / LIVE_FARMS)
                connection.sendall(bytes(READING_BYTES))
                connection.recv(1)
                took_s.append(time.monotonic() - due)
        served.result()
    return 1000 * median(took_s)


def verdicts(figures: Figures, scale: float) -> dict[str, bool]:
    """Each finding, and whether it meets its target."""
    f, replay_s = figures, scale * REPLAYED / REPLAYED_PER_S
    peak = round(replay_s * (REPLAYED_PER_S - ROWS_PER_S))
    return {
        f"{f.sent:,} sent, {f.written:,} written, {f.repeated:,} again, {f.lost:,} lost (target: none)": not f.lost,
        f"the backlog peaked at {f.peak_backlog:,} (target: within {PEAK_TOLERANCE:.0%} of {peak:,})": (
            abs(f.peak_backlog - peak) <= PEAK_TOLERANCE * peak
        ),
        f"the oldest live reading was {f.oldest_live_s:.2f} s old (target: under 1)": f.oldest_live_s < 1,
        f"live acknowledgements took {f.live_ack_median_ms:.2f} ms at the median (target: under 2)": (
            f.live_ack_median_ms < 2
        ),
        f"and {f.live_ack_p99_ms:.2f} ms at p99, of {f.live_acks:,} (target: under 10)": f.live_ack_p99_ms < 10,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the replay's length; the rates stay")
    scale = parser.parse_args().scale
    print(f"{describe()}; a bare write, sync and answer takes {floor_ms():.2f} ms", flush=True)
    command = [sys.executable, "-m", "logbroker.tools", "demo", "--json", f"--scale={scale}"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if not done.stdout:
        sys.exit(done.returncode)
    figures = msgspec.json.decode(done.stdout, type=Figures)
    print(f"the replay took {figures.replay_s:.1f} s, and was all written after {figures.drain_s:.1f} s")
    found = verdicts(figures, scale)
    for finding, is_met in found.items():
        print(f"{'ok' if is_met else 'MISSED':7}{finding}")
    sys.exit(not all(found.values()))


if __name__ == "__main__":
    main()
