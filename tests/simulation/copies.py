"""Which copies can be destroyed within the broker's promises, and when a partition is allowed to lose records."""

from contextlib import closing
from pathlib import Path

from logbroker.partition.index import read_mark
from logbroker.replication import rules
from tests.support.disk import SimulatedFile


class Copies:
    def __init__(self, world, history):
        self._world = world
        self._history = history
        self._flips = {}

    def may_wipe(self, machine):
        """Another candidate must be whole. A request that is still on its way could take that one's place away."""
        return not self._world.store.travelling[machine.host] and all(
            self._whole(partition) - {machine.id} and self.damaged(partition) in (None, machine)
            for partition in self._world.partitions()
            if machine.id in self._world.state(*partition).replicas
        )

    def may_damage(self, partition):
        """Damage can lie unnoticed for long, so the partition must never come to depend on one copy."""
        state, setting = self._world.state(*partition), self._settings(partition).get("min.insync.replicas")
        return (
            not self._is_relaxed(partition)
            and rules.minimum_in_sync(state, setting and int(setting)) > 1
            and len(self._whole(partition)) == len(state.candidates) > 1
            and not any(self._world[node].lost_disk for node in state.replicas)
            and not self.damaged(partition)
        )

    def flip_byte(self, machine, partition):
        """Only before a durable mark: past it, decay cannot be told from a torn write, which is a documented limit."""
        random, segments = self._world.random, machine.files(*partition)
        # A running broker reads its last segment from the page cache, where a disk's decay does not reach.
        names = list(segments)[: -1 if machine.running else None]
        indexes = machine.files(*partition, suffix=".index")
        if not names or not (index := indexes.get((name := random.choice(names)).replace(".log", ".index"))):
            return
        with closing(SimulatedFile(machine.disk, Path(name), index)) as file:
            mark = read_mark(file)
        if mark and 0 < mark.position <= len(segments[name].cached):
            index.write_back()
            machine.disk.write_back_names(machine.folder(*partition))  # A new index could vanish, mark and all.
            inode, position = segments[name], random.randrange(mark.position)
            inode.cached[position] = inode.durable[position] = inode.cached[position] ^ 1 << random.randrange(8)
            self._flips[partition] = machine, name, position, bytes(inode.cached[: position + 1])
            self._world.note(f"flip byte {position} of {len(inode.cached)} in {name} of {partition} on {machine}")

    def damaged(self, partition):
        """The machine whose copy still has a flipped byte."""
        if partition in self._flips:
            machine, name, position, content = self._flips[partition]
            if machine.segments(*partition).get(name, b"")[: position + 1] == content:
                return machine
        return None

    def excuse_losses(self):
        """With `lb.sync=interval`, records may go once every copy that was sure to have them has lost power."""
        for partition in self._world.partitions():
            if self._is_relaxed(partition) and not self._whole(partition):
                self._history.may_lose(partition)

    async def watch(self):
        while True:
            await self._world.store.changed.wait()
            self.excuse_losses()

    def _whole(self, partition):
        machines = [self._world[node] for node in self._world.state(*partition).candidates]
        return {m.id for m in machines if not (m.lost_power if self._is_relaxed(partition) else m.lost_disk)}

    def _is_relaxed(self, partition):
        return self._settings(partition).get("lb.sync") == "interval"

    def _settings(self, partition):
        return self._world.topic(partition[0]).settings
