"""Syncs or writes of many files, for a thread. Each function gives an error for each item, or None.

Where compiled, a call lets go of the interpreter once. Passing it to and from the event loop for each file would cost
more than a small sync does.
"""

import os
from collections.abc import Iterable, Sequence
from typing import TypeAlias, cast

from logbroker.partition.disk import File, LocalFile

try:
    from logbroker.partition import _bulk

    COMPILED = True
except ImportError:
    COMPILED = False

Write: TypeAlias = tuple[File, int, bytes]
"""With a position and the data."""


def sync_each(files: Sequence[File]) -> list[OSError | None]:
    """Where compiled, the disk is given all their data before the first is waited for."""
    if _are_plain(files):
        return _errors(_bulk.sync_each(tuple([cast(int, file.descriptor()) for file in files])))
    errors: list[OSError | None] = [None] * len(files)
    for at, file in enumerate(files):
        try:
            file.sync()
        except OSError as error:
            errors[at] = error
    return errors


def write_each(writes: Sequence[Write]) -> list[OSError | None]:
    """A write that directly follows a failed one to the same file is left out, and has the same error."""
    if _are_plain(file for file, _, _ in writes):
        plain = [(cast(int, file.descriptor()), position, data) for file, position, data in writes]
        return _errors(_bulk.write_each(tuple(plain)))
    errors: list[OSError | None] = [None] * len(writes)
    for at, (file, position, data) in enumerate(writes):
        if at and errors[at - 1] and writes[at - 1][0] is file:
            errors[at] = errors[at - 1]
            continue
        try:
            file.write(position, data)
        except OSError as error:
            errors[at] = error
    return errors


def _are_plain(files: Iterable[File]) -> bool:
    """A subclass may sync or write in a way of its own."""
    return COMPILED and set(map(type, files)) == {LocalFile}


def _errors(numbers: list[int]) -> list[OSError | None]:
    return [OSError(number, os.strerror(number)) if number else None for number in numbers]
