"""Known ways to get things wrong, each as a patch. The simulation is worth something only if it catches them."""

from contextlib import suppress
from unittest.mock import AsyncMock, patch

from logbroker.coordinators.queues.dead_letters import Undertaker
from logbroker.coordinators.queues.jobs import Jobs
from logbroker.coordinators.queues.ledger import Ledger
from logbroker.coordinators.queues.source import Source
from logbroker.replication import rules
from logbroker.replication.follower import Follower
from logbroker.replication.replica import Replica
from logbroker.replication.trust import Trust
from logbroker.wire.errors import KafkaError

_follow, _write, _append = Follower.follow, Ledger.write, Undertaker._append


def _truncate_and_follow(follower, replica):
    _follow(follower, replica)
    if replica.log.committed_offset < replica.log.end_offset:
        follower._rewind(replica, replica.log.committed_offset)


def _write_for_any_claim(ledger, turn, claim, sequence, change):
    _write(ledger, turn, ledger.head.claim, ledger.head.sequence + 1, change)


async def _append_and_hope(*arguments):
    with suppress(KafkaError):
        await _append(*arguments)


PLANTED = {
    "acknowledging before the follower's sync": patch.object(Replica, "can_report", True),
    "truncating to the high watermark": patch.object(Follower, "follow", _truncate_and_follow),
    "electing outside the in-sync set": patch.object(rules, "may_lead", lambda state, node: node in state.replicas),
    "trusting a wiped replica": patch.object(Trust, "is_wiped", lambda _: False),
    "replying before the ledger has stored a change": patch.object(Source, "stored", AsyncMock()),
    "a ledger that does not fence": patch.object(Ledger, "write", _write_for_any_claim),
    "settling before the dead letter is stored": patch.object(Undertaker, "_append", _append_and_hope),
    "retention that ignores queues": patch.object(Source, "limit_retention", lambda _, offset: offset),
    "a new leader that drops locks": patch.object(Jobs, "restart_locks", lambda jobs, _: jobs.expire_locks(2**62)),
}
