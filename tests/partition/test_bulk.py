"""Syncing and writing many real files at once, compiled and not."""

import errno
import os
import sys
from contextlib import ExitStack

import pytest

from logbroker.partition import bulk
from logbroker.partition.disk import LocalDisk, LocalFile


@pytest.fixture(params=[True, False] if sys.platform == "linux" else [False], ids=lambda on: f"compiled={on}")
def opened(request, monkeypatch, tmp_path):
    """Two sound files, and between them a pipe, which can be neither synced nor written at a position."""
    assert bulk.COMPILED or not request.param
    monkeypatch.setattr(bulk, "COMPILED", request.param)
    reading, writing = os.pipe()
    first, last = (LocalDisk().open(tmp_path / name, create=True) for name in "ab")
    with ExitStack() as stack:
        for file in first, last, LocalFile(reading), (pipe := LocalFile(writing)):
            stack.callback(file.close)
        yield first, pipe, last


def numbers(errors):
    return [error and error.errno for error in errors]


def test_a_failed_sync_is_told_of_its_own_file(opened):
    for file in opened[::2]:
        file.write(0, b"data")
    assert [bool(error) for error in bulk.sync_each(opened)] == [False, True, False]
    assert bulk.sync_each(opened[:1]) == [None]
    assert numbers(bulk.sync_each(opened[1:2])) == [errno.EINVAL]
    assert bulk.sync_each([]) == bulk.write_each([]) == []


def test_a_failed_write_stops_only_those_behind_it_to_the_same_file(opened):
    first, pipe, last = opened
    writes = [
        (first, 2, b"cd"),
        (first, -1, b"x"),
        (first, 0, b"ab"),
        (pipe, 0, b"x"),
        (last, 1, b"z"),
        (last, 0, b"y"),
    ]
    assert numbers(bulk.write_each(writes)) == [None, errno.EINVAL, errno.EINVAL, errno.ESPIPE, None, None]
    assert (first.read(0, 9), last.read(0, 9)) == (b"\0\0cd", b"yz")


def test_a_subclass_keeps_its_own_way_to_sync(opened):
    class Unsynced(LocalFile):
        def sync(self):
            pass

    assert bulk.sync_each([opened[0], Unsynced(opened[1].descriptor())]) == [None, None]
