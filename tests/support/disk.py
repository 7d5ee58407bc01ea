"""A disk in memory that can lose power, fill up, and fail a sync the way Linux does."""

import errno
import os
from pathlib import Path

import trio

SECTOR = 512


def _error(code, path=None):
    return OSError(code, os.strerror(code), *([str(path)] if path else []))


class Inode:
    def __init__(self, content=b""):
        self.cached = bytearray(content)
        self.durable = bytearray(content)
        self.dirty = set()
        self.locked = False

    def after_power_cut(self, random):
        """Each unsynced sector survives or not on its own, and the size is anywhere between the old and the new."""
        size = random.choice([len(self.cached), len(self.durable), random.randint(*sorted(self._sizes()))])
        content = self.durable[:size].ljust(size, b"\0")
        survival = random.choice([0, 0.5, 0.9, 1])
        for sector in sorted(self.dirty):
            if random.random() < survival:
                self._copy(sector, content)
        return Inode(content)

    def write_back(self):
        self.durable = self.durable[: len(self.cached)].ljust(len(self.cached), b"\0")
        for sector in self.dirty:
            self._copy(sector, self.durable)
        self.dirty.clear()

    def _sizes(self):
        return len(self.cached), len(self.durable)

    def _copy(self, sector, target):
        span = slice(sector * SECTOR, min((sector + 1) * SECTOR, len(target), len(self.cached)))
        target[span] = self.cached[span]


class SimulatedFile:
    def __init__(self, disk, path, inode, locking=False):
        self._disk, self._path, self._inode, self._locking = disk, path, inode, locking
        disk.open_files += 1
        disk.most_open_files = max(disk.most_open_files, disk.open_files)

    def read(self, position, size):
        data = bytes(self._inode.cached[position : position + size])
        self._disk.bytes_read[self._path.suffix] = self._disk.bytes_read.get(self._path.suffix, 0) + len(data)
        return data

    def write(self, position, data):
        self._disk.step("write", self._path)
        cached = self._inode.cached
        fits = bytes(data[: max(0, len(cached) + self._disk.free_bytes - position)])
        if fits:
            self._touch(min(position, len(cached)), position + len(fits))
            cached += bytes(max(0, position - len(cached)))
            cached[position : position + len(fits)] = fits
        if len(fits) < len(data):
            raise _error(errno.ENOSPC)

    def truncate(self, size):
        self._disk.step("truncate", self._path)
        self._touch(len(self._inode.cached), size)
        self._inode.cached = self._inode.cached[:size].ljust(size, b"\0")

    def size(self):
        return len(self._inode.cached)

    def sync(self):
        try:
            self._disk.step("sync", self._path)
        except OSError:
            self._inode.dirty.clear()  # The pages stay readable, but no later sync will write them.
            raise
        self._inode.write_back()

    def descriptor(self):
        return None

    def close(self):
        self._disk.open_files -= 1
        self._inode.locked &= not self._locking
        self._inode = None

    def _touch(self, start, end):
        self._inode.dirty.update(range(start // SECTOR, -(-end // SECTOR)) if start < end else ())


class SimulatedDisk:
    """Set `on_step(action, path)` to watch each change before it happens, or to raise in its place."""

    def __init__(self, capacity=2**40):
        self.capacity = capacity
        self.on_step = None
        self.boots = 0
        self.delay = None
        """If set, gives how long each piece of off-loop work takes."""
        self.entries = {Path("/"): None}
        """Each path's inode, or None for a folder."""
        self.open_files = self.most_open_files = 0
        self.bytes_read = {}
        self._unsynced_names = []
        self._durable_entries = dict(self.entries)
        self._resumed = trio.Event()
        self._resumed.set()

    def step(self, action, path):
        if self.on_step:
            self.on_step(action, path)

    def fail_next(self, failing_action, suffix, code=errno.EIO):
        def fail_once(action, path):
            if (action, path.suffix) == (failing_action, suffix):
                self.on_step = None
                raise _error(code)

        self.on_step = fail_once

    def hold(self):
        """Stalls all off-loop work, syncs included, until `resume`."""
        self._resumed = trio.Event()

    def resume(self):
        self._resumed.set()

    def after_power_cut(self, random):
        """A new disk with what could be found after a power cut now. This one is not disturbed."""
        entries = dict(self._durable_entries)
        for change in self._unsynced_names:
            if random.random() < 0.5:
                self._apply(change, entries)
        disk = SimulatedDisk(self.capacity)
        disk.boots = self.boots + 1
        for path, inode in sorted(entries.items()):
            if path.parent in disk.entries:
                disk.entries[path] = inode and inode.after_power_cut(random)
        disk._durable_entries = dict(disk.entries)
        return disk

    def files(self, suffix):
        return {path: inode for path, inode in sorted(self.entries.items()) if inode and path.suffix == suffix}

    @property
    def used_bytes(self):
        return sum(len(inode.cached) for inode in self.entries.values() if inode)

    @property
    def free_bytes(self):
        return max(0, self.capacity - self.used_bytes) if self.capacity < 2**40 else self.capacity

    def open(self, path, create=False):
        if path not in self.entries:
            if not create or path.parent not in self.entries:
                raise _error(errno.ENOENT, path)
            self._change("create", {path: Inode()})
        return SimulatedFile(self, path, self.entries[path])

    def lock(self, path):
        self.open(path, create=True).close()
        if self.entries[path].locked:
            raise _error(errno.EAGAIN)
        self.entries[path].locked = True
        return SimulatedFile(self, path, self.entries[path], locking=True)

    def names(self, folder):
        if folder not in self.entries:
            raise _error(errno.ENOENT, folder)
        return sorted(path.name for path in self.entries if path.parent == folder != path)

    def make_folder(self, folder):
        if folder.parent not in self.entries:
            raise _error(errno.ENOENT, folder)
        if missing := folder not in self.entries:
            self._change("create", {folder: None})
        return missing

    def sync_folder(self, folder):
        self.step("sync_folder", folder)
        self.write_back_names(folder)

    def write_back_names(self, folder):
        for change in [change for change in self._unsynced_names if next(iter(change)).parent == folder]:
            self._apply(change, self._durable_entries)
            self._unsynced_names.remove(change)

    def rename(self, source, target):
        self._change("rename", {source: ..., target: self.entries[source]})

    def remove(self, path):
        if path in self.entries:
            self._change("remove", {path: ...})

    def boot_id(self):
        return f"boot {self.boots}"

    def space(self, folder):
        return self.capacity, self.free_bytes

    async def offload(self, work):
        await self._resumed.wait()
        if self.delay:
            await trio.sleep(self.delay())
        result = work()
        await trio.lowlevel.cancel_shielded_checkpoint()  # What is written now came too late for that work.
        return result

    def _change(self, action, change):
        self.step(action, next(iter(change)))
        self._apply(change, self.entries)
        self._unsynced_names.append(change)

    @staticmethod
    def _apply(change, entries):
        for path, inode in change.items():
            if inode is ...:
                entries.pop(path, None)
            else:
                entries[path] = inode
