"""`drop-oldest`: cutting a topic's backlog back to its limit, shortly after the writes that took it past."""

import logging
import math
from functools import partial

import trio

from logbroker.metadata.model import NOBODY
from logbroker.partition import sizes
from logbroker.partition.counting import offsets_between
from logbroker.partition.scanning import Damage
from logbroker.replication.leader import Leader
from logbroker.server.admission.backlog.figures import Amount, Share, Tally, apportion
from logbroker.server.admission.backlog.meter import Extent, Meter, Surroundings
from logbroker.server.admission.backlog.peer_calls import PEER_TIMEOUT_S, Compare, Drop, NoteWritten
from logbroker.wire.errors import KafkaError

logger = logging.getLogger(__name__)

DROP_EVERY_S = 0.25
"""Each drop syncs the log and its checkpoint, on every replica."""
_KEEP_TRYING_S = 30


class Dropper:
    """Of a topic's leaders, the one with the lowest id decides. Two would each count on records that the other drops.

    Nothing is dropped on a guess: a broker whose figures are in doubt is left out, and asked again.
    """

    def __init__(self, meter: Meter, around: Surroundings, nursery: trio.Nursery) -> None:
        self.meter = meter
        self.limit = meter.limit
        self.is_retired = False
        """Its limit is no longer in force."""
        self._around = around
        self._nursery = nursery
        self._written_s = -math.inf
        self._running = False
        self._dropping = trio.Lock()

    def note_written(self, now_s: float) -> None:
        self._written_s = now_s
        if not self._running:
            self._running = True
            self._nursery.start_soon(self._run)

    async def compare(self, call: Compare) -> Share:
        return self.meter.share(await self.meter.measure(trio.current_time()))

    async def drop(self, call: Drop) -> bool:
        async with self._dropping:
            measure = await self.meter.measure(trio.current_time())
            if not measure.certain or (backlog := measure.backlog.get(call.reader)) is None:
                return False
            outcomes = []

            async def cut(leader: Leader, keep: Amount) -> None:
                try:
                    outcomes.append(await self._cut(leader, measure.extents[leader], backlog[leader], keep))
                except (KafkaError, OSError, Damage) as error:
                    logger.debug("cannot yet drop records of %s: %s", self.limit.title, error)
                    outcomes.append(False)

            async with trio.open_nursery() as nursery:
                for leader, keep in apportion(call.keep, backlog).items():
                    if keep != backlog[leader]:
                        nursery.start_soon(cut, leader, keep)
            return all(outcomes)

    async def _run(self) -> None:
        try:
            while not self.is_retired:
                await trio.sleep(DROP_EVERY_S)
                began_s = trio.current_time()
                if any(leader.log.transactions.open for leader in self.meter.led()):
                    self._written_s = began_s  # Its commit will add to the backlog, and passes no gate.
                is_done = await self._bring_within_limit()
                if self._written_s < began_s and (is_done or began_s - self._written_s > _KEEP_TRYING_S):
                    break
        except Exception:
            logger.exception("cannot drop the oldest records of %s", self.limit.title)
        finally:
            self._running = False

    async def _bring_within_limit(self) -> bool:
        switchboard, me = self._around.switchboard, self._around.cluster.node_id
        if (decider := min(set(self.meter.leaders().values()) - {NOBODY}, default=me)) != me:
            return bool(await switchboard.ask_each({decider: NoteWritten(self.limit.owner)}, PEER_TIMEOUT_S))
        own = self.meter.share(await self.meter.measure(trio.current_time()))
        calls = dict.fromkeys(self.meter.other_leaders(), Compare(self.limit.owner, me, own, tight=True))
        answers = {me: own} | await switchboard.ask_each(calls, PEER_TIMEOUT_S)
        shares = {node: share for node, share in sorted(answers.items()) if share.certain}
        tally = Tally(list(shares.values()))
        covered = [each for share in shares.values() for each in share.partitions]
        if not tally.certain or len(covered) > len(set(covered)) or self.is_retired:
            return False
        behind = [reader for reader, backlog in tally.backlog.items() if not backlog.within(self.limit.most)]
        is_done = len(covered) == len(self.meter.leaders())
        if behind:
            reader = max(behind, key=lambda each: tally.backlog[each].records)
            backlog = {node: share.backlog[reader] for node, share in shares.items()}
            kept = apportion(self.limit.most, backlog)
            drops = {node: Drop(self.limit.owner, reader, keep) for node, keep in kept.items() if keep != backlog[node]}
            outcomes = await switchboard.ask_each(drops)
            is_done &= len(behind) == 1 and sum(outcomes.values()) == len(drops)
        return is_done

    async def _cut(self, leader: Leader, extent: Extent, backlog: Amount, keep: Amount) -> bool:
        """Returns False if it stopped short, at records that are not yet committed, or whose transaction is open."""
        if not leader.log.settings.trimmable:  # Compacted by the brokers' default, which no check of the topic sees.
            return True
        storage, stock = self._around.replicas.storage, extent.stock

        async def records_from(offset: int) -> int:
            if stock:
                return await storage.read(partial(stock.records_from, offset))
            return offsets_between(offset, extent.end_offset)

        wanted = extent.end_offset - keep.records if keep.records < backlog.records else 0
        if stock and keep.records < backlog.records:
            wanted = await storage.read(partial(stock.offset_keeping, keep.records, extent.start_offset))
        if keep.bytes < backlog.bytes:
            find = partial(sizes.offset_keeping, storage.files, extent.segments, keep.bytes)
            wanted = max(wanted, await storage.read(find))
        offset = min(wanted, leader.stable_offset)
        kept, present = await records_from(offset), await records_from(leader.log.doomed_before)
        if (unprocessed := backlog.records - kept) > 0 and offset > leader.log.doomed_before and not leader.closed:
            await leader.trim(offset, min(unprocessed, max(0, present - kept)))
        return offset == wanted
