"""Runs the command `PYTHON -m MODULE ...` in this process. From a SIGUSR2 on, it prints each new longest pause."""

import gc
import os
import runpy
import signal
import sys
import time
from functools import partial

import trio


class Longest:
    def __init__(self, name: str) -> None:
        self._name = name
        self._began = self._longest_s = 0.0

    def begin(self) -> None:
        self._began = time.perf_counter()

    def end(self) -> None:
        if self._began and (seconds := time.perf_counter() - self._began) > self._longest_s:
            self._longest_s = seconds
            os.write(2, f"longest {self._name}: {seconds:.6f}\n".encode())


class Watch(trio.abc.Instrument):
    """A turn of the loop is all that it does between two looks at its sockets."""

    def __init__(self) -> None:
        self._turn, self._collection = Longest("turn"), Longest("collection")
        self._is_on = False

    def switch_on(self, *_: object) -> None:
        self._is_on = True
        gc.callbacks.append(lambda phase, _: self._collection.begin() if phase == "start" else self._collection.end())

    def after_io_wait(self, timeout: float) -> None:
        if self._is_on:
            self._turn.begin()

    def before_io_wait(self, timeout: float) -> None:
        self._turn.end()


if __name__ == "__main__":
    watch = Watch()
    signal.signal(signal.SIGUSR2, watch.switch_on)
    trio.run = partial(trio.run, instruments=[watch])  # type: ignore[assignment]
    sys.argv = sys.argv[3:]
    runpy.run_module(sys.argv[0], run_name="__main__")
