"""A schedule of faults, drawn from the seed. They overlap, and most are timed to hit something in progress."""

from contextlib import contextmanager, suppress

import trio

from logbroker.metadata import model
from logbroker.replication import rules
from logbroker.wire.errors import KafkaError
from tests.simulation import store
from tests.simulation.workload import HOSTS


async def change_state(world, machine, partition, rule):
    """As an admin's request to that broker would. It may not take effect."""
    cluster, key = machine.broker.cluster, model.partition_key(world.topic(partition[0]).id, partition[1])
    with suppress(KafkaError), trio.move_on_after(3):
        await cluster.change_each({key: lambda: (state := cluster.get(key, model.PartitionState)) and rule(state)})


class Faults:
    def __init__(self, random, world, workload, copies):
        self._world = world
        self._workload = workload
        self._copies = copies
        self._random = random
        self._machines = list(world.machines.values())
        self._cuts = []
        self._back_at = {}
        self._is_deposing = False

    async def run(self, duration_s, only=None):
        """Returns with every fault over, and every broker starting or running. `only` names one kind to keep to."""
        random, world = self._random, self._world
        every = [
            self.kill, self.terminate, self.cut_power, self.cut_all_power, self.cut_power_in_disk_step, self.wipe,
            self.flip_byte, self.freeze, self.partition, self.break_connections, self.slow_disk, self.slow_network,
            self.jump_clock, self.slow_store, self.stop_store, self.move, self.depose_unawares,
        ]  # fmt: skip
        # A few kinds, often, get deeper than all kinds evenly.
        kinds = random.sample(every, random.choice([3, 5, 8, len(every)]))
        themes = [self.fail_over_to_rebooted, self.fall_in_turn, self.move, self.flip_byte, self.partition]
        kinds += random.sample(themes, random.randint(1, 2)) * max(1, len(kinds) // 3)
        kinds = [getattr(self, only)] if only else kinds
        mean_gap_s = random.choice([0.3, 0.6, 1.2])
        with trio.move_on_after(duration_s):
            async with trio.open_nursery() as nursery:
                for machine in self._machines:
                    nursery.start_soon(self._restart, machine)
                while True:
                    await self._next_moment(mean_gap_s)
                    nursery.start_soon(random.choice(kinds), self._victim())
        world.note("the faults end")
        for machine in self._machines:
            machine.disk.on_step = None
            machine.thaw()
        for machine in self._shuffled():
            if machine.is_ending:
                await machine.until_down()
            if not machine.running:
                self._launch(machine)
                await trio.sleep(random.uniform(0, 0.5))

    async def kill(self, machine):
        self._world.note(f"kill {machine}")
        await machine.kill()

    async def terminate(self, machine):
        if machine.running:
            self._world.note(f"terminate {machine}")
            await machine.stop()

    async def cut_power(self, machine):
        self._cut_power(machine)

    async def cut_all_power(self, _):
        self._cut_power(*self._machines)

    async def fail_over_to_rebooted(self, machine):
        """Just after an acknowledgement, the others lose what they had not synced, and must go on without this one."""
        await self._write(patience_s=0.3)
        self._back_at[machine] = trio.current_time() + 2
        self._cut_power(*[other for other in self._machines if other is not machine])
        await self.kill(machine)

    async def fall_in_turn(self, _):
        """Each broker goes with more records than the last, and any of them may be the first to return."""
        if any(at > trio.current_time() for at in self._back_at.values()):
            return  # The last fall is not over.
        random, end = self._random, trio.current_time() + self._random.choice([1, 4.5])
        for machine in (order := self._shuffled()):
            self._back_at[machine] = end + random.uniform(0, 1.5)
            if random.random() < (0.6 if machine is order[-1] else 0.15):
                self._back_at[machine] = end - 0.5
                await self.wipe(machine)
            await self.kill(machine)
            await trio.sleep(random.uniform(0, 0.1))
            await self._write(patience_s=0.3)

    async def cut_power_in_disk_step(self, machine):
        steps = self._random.randint(1, 12)
        victims = self._machines if self._random.random() < 0.25 else [machine]

        def on_step(action, path):
            nonlocal steps
            if (steps := steps - 1) == 0 and machine.disk is disk:
                self._world.note(f"{machine} is about to {action} {path.name}")
                self._cut_power(*victims)

        disk = machine.disk
        disk.on_step = on_step

    async def wipe(self, machine):
        if self._copies.may_wipe(machine):
            self._world.note(f"wipe {machine}")
            machine.wipe_now()
            self._copies.excuse_losses()

    async def flip_byte(self, machine):
        partition = self._random.choice(self._world.partitions())
        if self._copies.may_damage(partition):
            self._copies.flip_byte(machine, partition)

    async def freeze(self, machine):
        machine.freeze()
        await self._last(f"freeze {machine}")
        machine.thaw()

    async def partition(self, machine):
        random = self._random
        others = [other.host for other in self._machines if other is not machine]
        near = [machine.host, *random.sample(others, random.choice([0, 0, 1]))]
        far = [host for host in (*others, store.HOST, *HOSTS) if host not in near]
        far = random.choice([far, [host for host in far if host in others], random.sample(far, random.randint(1, 3))])
        out, back = {(a, b) for a in near for b in far}, {(b, a) for a in near for b in far}
        way, pairs = random.choice([("to", out), ("from", back), ("to and from", out | back)])
        with self._cut(pairs):
            await self._last(f"cut {near} {way} {far}")

    async def depose_unawares(self, machine):
        """It is cut off until others lead in its place, and is then back among them before it can read of that."""
        if self._is_deposing:
            return
        world, host, self._is_deposing = self._world, machine.host, True
        led = [each for each in self._workload.partitions if world.state(*each).leader == machine.id]
        others = [other.host for other in self._machines if other is not machine]
        world.note(f"cut {machine} from the store, and until it is deposed from the brokers")
        with self._cut({(host, store.HOST), (store.HOST, host)}):
            with self._cut({pair for other in others for pair in [(host, other), (other, host)]}):
                with trio.move_on_after(5):
                    while any(world.state(*each).leader == machine.id for each in led):
                        await world.store.changed.wait()
                await trio.sleep(self._random.uniform(0.5, 1.5) if led else 0)
            await trio.sleep(3 if led else 0)
        self._is_deposing = False

    async def break_connections(self, machine):
        self._world.note(f"break the connections of {machine}")
        self._world.network.break_connections(machine.host)

    async def slow_disk(self, machine):
        with _raised(machine, "max_disk_delay_s", self._random.choice([0.05, 0.3, 2])):
            await self._last(f"slow the disk of {machine}")

    async def slow_network(self, _):
        with _raised(self._world.network, "max_delay_s", self._random.choice([0.03, 0.3])):
            await self._last("slow the network")

    async def slow_store(self, _):
        with _raised(self._world.store, "max_delay_s", self._random.choice([0.1, 1, 3])):
            await self._last("slow the store")

    async def stop_store(self, _):
        network = self._world.network
        network.dark.add(store.HOST)
        try:
            await self._last("stop the store")
        finally:
            network.dark.discard(store.HOST)
            network.notify()

    async def jump_clock(self, machine):
        machine.clock_offset_ms = self._random.choice([-1, 1]) * self._random.choice([2000, 60_000, 6 * 3_600_000])
        self._world.note(f"set the clock of {machine} off by {machine.clock_offset_ms} ms")

    async def move(self, machine):
        partition = self._random.choice(self._world.partitions())
        count = len(self._world.state(*partition).target)
        target = tuple(self._random.sample(list(self._world.machines), count))
        if machine.broker:
            self._world.note(f"move {partition} to {target}")
            await change_state(self._world, machine, partition, lambda state: rules.begin_move(state, target))

    async def _next_moment(self, mean_gap_s):
        random = self._random
        moment = random.choice(["any", "writing", "acknowledged", "acknowledged", "metadata changed"])
        if moment == "metadata changed":
            with trio.move_on_after(2 * mean_gap_s):
                await self._world.store.changed.wait()
            await trio.sleep(random.uniform(0, 0.02))
            return
        await trio.sleep(random.expovariate(1 / mean_gap_s))
        if moment != "any":
            await self._write(random.uniform(0, 0.01) if moment == "writing" else 0.3)

    async def _write(self, patience_s):
        self._workload.hurry()
        with trio.move_on_after(patience_s):
            await self._workload.acknowledged.wait()

    def _shuffled(self):
        return self._random.sample(self._machines, len(self._machines))

    def _victim(self):
        leader = self._world.state(*self._random.choice(self._workload.partitions)).leader
        return self._random.choice([self._world.machines.get(leader), None]) or self._random.choice(self._machines)

    async def _restart(self, machine):
        while True:
            await machine.until_down()
            if self._back_at.get(machine, 0) > trio.current_time():
                await trio.sleep_until(self._back_at[machine])
            else:
                await trio.sleep(self._random.choice([0.02, 0.3, 1, 5]) * self._random.uniform(0.5, 1.5))
            self._launch(machine)

    def _launch(self, machine):
        self._world.note(f"start {machine}")
        machine.launch()

    def _cut_power(self, *machines):
        self._world.note(f"cut the power of {list(machines)}")
        for machine in machines:
            machine.cut_power_now()
        self._copies.excuse_losses()

    @contextmanager
    def _cut(self, pairs):
        self._cuts.append(pairs)
        try:
            self._apply_cuts()
            yield
        finally:
            self._cuts.remove(pairs)
            self._apply_cuts()

    def _apply_cuts(self):
        self._world.network.cut = set().union(*self._cuts)
        self._world.network.notify()

    async def _last(self, words):
        duration_s = self._random.choice([0.3, 2, 6]) * self._random.uniform(0.5, 1.5)
        self._world.note(f"{words} for {duration_s:.2f} s")
        await trio.sleep(duration_s)


@contextmanager
def _raised(owner, name, value):
    """By adding, so that faults of one kind can overlap and end in any order."""
    setattr(owner, name, getattr(owner, name) + value)
    try:
        yield
    finally:
        setattr(owner, name, getattr(owner, name) - value)
