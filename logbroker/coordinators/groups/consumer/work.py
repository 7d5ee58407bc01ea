"""Computations that can be put aside half done, so that a large group does not hold up the broker."""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Work: TypeAlias = Generator[int, None, T]
"""Yields the cost of each step, in rough microseconds. Counting in place of timing keeps the rules free of a clock."""
