"""What this broker may write under one limit without asking.

No broker keeps the limit. Each leader writes only within a claim that it has published. To get more it first raises
that claim, then asks the other leaders for their backlogs and claims, and lowers it to what is left. Two that do so at
once see each other's raise, so the sum never passes the limit.
"""

import logging
import math
from typing import NamedTuple

import trio

from logbroker.replication.leader import Leader
from logbroker.server.admission.backlog.figures import NOTHING, Amount, Share, Shortage, Tally
from logbroker.server.admission.backlog.meter import Measure, Meter, Surroundings
from logbroker.server.admission.backlog.peer_calls import PEER_TIMEOUT_S, Compare

logger = logging.getLogger(__name__)

RENEW_AFTER_S = 1
LAPSE_AFTER_S = 2
UNHEARD_PATIENCE_S = 10
"""Longer than a failover. After it, a partition that nothing was ever heard of counts as empty."""
_RECENT_S = 0.05


class Verdict(NamedTuple):
    """What the last look at the backlog found."""

    began_s: float = -math.inf
    ended_s: float = -math.inf
    granted: bool = True
    certain: bool = False
    tally: Tally = Tally([])
    written: Amount = NOTHING


class Allowance:
    def __init__(self, meter: Meter, around: Surroundings, nursery: trio.Nursery) -> None:
        self.meter = meter
        self.limit = meter.limit
        self.verdict = Verdict()
        self._around = around
        self._nursery = nursery
        self._ceiling = self._asked_ceiling = NOTHING
        """For `meter.written`: how far it may go, and how far a look that is under way may let it."""
        self._measured: Measure | None = None
        self._others: dict[int, Share] = {}
        self._unheard_since_s = math.inf
        self._looking: trio.Event | None = None

    def covers(self, leader: Leader, size: Amount, now_s: float) -> bool:
        """A batch that is larger than the limit needs all of it."""
        return (
            now_s - self.verdict.ended_s < LAPSE_AFTER_S
            and self._measured is not None
            and leader in self._measured.extents
            and (self.meter.written + size.at_most(self.limit.most)).within(self._ceiling)
        )

    def spend(self, size: Amount, now_s: float) -> None:
        self.meter.written += size
        if now_s - self.verdict.ended_s > RENEW_AFTER_S:
            self.ask_for(NOTHING)

    def shortage(self, size: Amount) -> Shortage | None:
        most = self.limit.most
        return self.verdict.tally.shortage(most, self.meter.written - self.verdict.written, size.at_most(most))

    def was_denied(self, since_s: float) -> bool:
        """Whether a look that was begun since then has found no room."""
        return not self.verdict.granted and self.verdict.began_s >= since_s

    def was_just_denied(self, now_s: float) -> bool:
        return not self.verdict.granted and now_s - self.verdict.ended_s < _RECENT_S

    def ask_for(self, size: Amount) -> trio.Event:
        """Begins a look, unless one is under way. The event is set when that ends."""
        if self._looking is None:
            self._looking = trio.Event()
            self._nursery.start_soon(self._look, size.at_most(self.limit.most), self._looking)
        return self._looking

    async def compare(self, call: Compare) -> Share:
        self._others[call.node] = call.share
        measure = await self.meter.measure(trio.current_time() - (0 if call.tight else RENEW_AFTER_S))
        if call.tight:
            self._ceiling = NOTHING
        return self._share(measure)

    def _share(self, measure: Measure) -> Share:
        ceiling = self._ceiling if trio.current_time() - self.verdict.ended_s < LAPSE_AFTER_S else NOTHING
        claim = ceiling.at_least(self._asked_ceiling) - self.meter.written
        return self.meter.share(measure, claim.at_least(NOTHING))

    async def _look(self, need: Amount, ended: trio.Event) -> None:
        try:
            if not (last := self.verdict).granted:  # A storm of refusals must not keep the broker looking.
                await trio.sleep_until(last.ended_s + min(3 * (last.ended_s - last.began_s), _RECENT_S))
            tight = not last.granted or not self.meter.other_leaders()
            if not await self._claim(need, tight) and not tight:
                await self._claim(need, tight=True)
        except Exception:
            logger.exception("cannot measure the backlog of %s", self.limit.title)
            await trio.sleep(RENEW_AFTER_S)
        finally:
            self._asked_ceiling, self._looking = NOTHING, None
            ended.set()

    async def _claim(self, need: Amount, tight: bool) -> bool:
        meter, most, began_s = self.meter, self.limit.most, trio.current_time()
        measure = await meter.measure(began_s)
        nodes = meter.other_leaders()
        room = most - self.verdict.tally.worst
        # Half of a fair part: asking is then rare far from the limit, and the others' claims seldom stand in the way.
        self._asked_ceiling = meter.written + (need.at_least(room // (2 * len(nodes) + 2)) if nodes else most)
        call = Compare(self.limit.owner, self._around.cluster.node_id, self._share(measure), tight)
        answers = await self._around.switchboard.ask_each(dict.fromkeys(nodes, call), PEER_TIMEOUT_S) if nodes else {}

        now_s, own = trio.current_time(), meter.share(measure)
        others, is_exact, has_unheard = self._fill_gaps(own, answers)
        self._unheard_since_s = min(self._unheard_since_s, now_s) if has_unheard else math.inf
        tally = Tally([own, *others])
        ceiling = self._asked_ceiling.at_most(meter.written + most - tally.worst - tally.claims)
        must_wait = has_unheard and now_s - self._unheard_since_s < UNHEARD_PATIENCE_S
        granted = (meter.written + need).within(ceiling) and not must_wait
        self._ceiling, self._asked_ceiling, self._measured = ceiling if granted else NOTHING, NOTHING, measure
        self.verdict = Verdict(began_s, now_s, granted, tight and is_exact and tally.certain, tally, meter.written)
        return granted

    def _fill_gaps(self, own: Share, answers: dict[int, Share]) -> tuple[list[Share], bool, bool]:
        """The others' shares; whether each partition is in one fresh share; and whether any is in none at all."""
        partitions = self.meter.leaders().keys()
        fresh = [each for share in (own, *answers.values()) for each in share.partitions]
        gaps = partitions - fresh
        silent = {n: s for n, s in self._others.items() if n not in answers and gaps.intersection(s.partitions)}
        self._others = silent | answers
        unheard = gaps.difference(*(share.partitions for share in silent.values()))
        return list(self._others.values()), not gaps and len(fresh) == len(partitions), bool(unheard)
