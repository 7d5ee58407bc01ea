"""Known ways to get things wrong, each as a patch. The simulation is worth something only if it catches them."""

import math
from contextlib import suppress
from unittest.mock import AsyncMock, patch

from logbroker.coordinators.groups.pending import PendingOffsets
from logbroker.coordinators.queues.dead_letters import Undertaker
from logbroker.coordinators.queues.jobs import Jobs
from logbroker.coordinators.queues.ledger import Ledger
from logbroker.coordinators.queues.source import Source
from logbroker.coordinators.transactions.markers import Markers
from logbroker.coordinators.transactions.transaction import Transaction
from logbroker.partition.transactions import Transactions
from logbroker.replication import rules
from logbroker.replication.follower import Follower
from logbroker.replication.replica import Replica
from logbroker.replication.trust import Trust
from logbroker.wire.errors import KafkaError

_follow, _write, _append = Follower.follow, Ledger.write, Undertaker._append
_deliver, _end_pending = Markers.deliver, PendingOffsets.end


def _truncate_and_follow(follower, replica):
    _follow(follower, replica)
    if replica.log.committed_offset < replica.log.end_offset:
        follower._rewind(replica, replica.log.committed_offset)


def _write_for_any_claim(ledger, turn, claim, sequence, change):
    _write(ledger, turn, ledger.head.claim, ledger.head.sequence + 1, change)


async def _append_and_hope(*arguments):
    with suppress(KafkaError):
        await _append(*arguments)


async def _abort_in_the_last_partition(markers, decision):
    if len(decision.partitions) > 1:
        await _deliver(markers, _aborting(decision)._replace(partitions=decision.partitions[-1:], groups=()))
    return await _deliver(markers, decision)


def _aborting(decision):
    return decision._replace(marker=decision.marker._replace(commits=False))


async def _abort_large_ones(markers, decision):
    return await _deliver(markers, _aborting(decision) if len(decision.partitions) > 1 else decision)


def _end_only_commits(pending, turn, marker):
    return _end_pending(pending, turn, marker) if marker.commits else {}


def _drop_odd_commits(pending, turn, marker):
    return _end_pending(pending, turn, marker._replace(commits=marker.commits and marker.serial % 2 == 0))


def _never_time_out(transaction, turn, standing):
    transaction.deadline_s, transaction._is_timed = math.inf, True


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
    "a stable offset that ignores transactions": patch.object(Transactions, "stable_offset", lambda _, end: end),
    "markers that disagree": patch.object(Markers, "deliver", _abort_in_the_last_partition),
    "aborting after the commit's reply": patch.object(Markers, "deliver", _abort_large_ones),
    "offsets left out of a commit": patch.object(PendingOffsets, "end", _drop_odd_commits),
    "offsets that outlive an abort": patch.object(PendingOffsets, "end", _end_only_commits),
    "transactions that never time out": patch.object(Transaction, "_set_deadline", _never_time_out),
}
