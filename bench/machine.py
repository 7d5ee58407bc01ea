"""What the machine itself can do, to read the brokers' figures against."""

import os
import platform
import re
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import psutil

_MB = 1_000_000
_TRIES = 3


class Limits(msgspec.Struct):
    write_mb_per_s: float
    synced_write_mb_per_s: float
    small_sync_us: float
    loopback_mb_per_s: float
    cores: int


def describe() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return (
        f"{os.cpu_count()} cores ({model[1] if model else platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, Python {platform.python_version()}"
    )


def measure_limits(folder: Path, scale: float) -> Limits:
    """Each is the best of a few tries."""
    count, tries = max(1, round(500 * scale)), range(_TRIES)
    return Limits(
        write_mb_per_s=1 / min(_append_s(folder, _MB, count, sync=False) for _ in tries),
        synced_write_mb_per_s=1 / min(_append_s(folder, _MB, count, sync=True) for _ in tries),
        small_sync_us=1e6 * min(_append_s(folder, 300, count, sync=True) for _ in tries),
        loopback_mb_per_s=1 / min(_send_s(_MB, 4 * count) for _ in tries),
        cores=os.cpu_count() or 1,
    )


def _append_s(folder: Path, size_bytes: int, count: int, *, sync: bool) -> float:
    """The mean time to append one block to a file."""
    block = os.urandom(size_bytes)
    sync_data = getattr(os, "fdatasync", os.fsync)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        began = time.perf_counter()
        for _ in range(count):
            file.write(block)
            if sync:
                sync_data(file)
        return (time.perf_counter() - began) / count


def _send_s(size_bytes: int, count: int) -> float:
    """The mean time to copy one block over loopback TCP."""

    def drain(server: socket.socket) -> None:
        buffer = bytearray(size_bytes)
        with server.accept()[0] as connection:
            while connection.recv_into(buffer):
                pass

    block = os.urandom(size_bytes)
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as thread:
        with socket.create_connection(server.getsockname()) as connection:
            drained = thread.submit(drain, server)
            began = time.perf_counter()
            for _ in range(count):
                connection.sendall(block)
        drained.result()
        return (time.perf_counter() - began) / count
