"""Waiting for a condition, where a fixed sleep would be slow or flaky."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], what: str, timeout_s: float = 30) -> T:
    """The first true value that `condition` returns. Raises `TimeoutError`, naming `what`, if none comes."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}")
        time.sleep(0.005)
    return value
