"""Known ways to get replication wrong, each as a patch. The simulation is worth something only if it catches them."""

from unittest.mock import patch

from logbroker.replication import rules
from logbroker.replication.follower import Follower
from logbroker.replication.replica import Replica
from logbroker.replication.trust import Trust

_follow = Follower.follow


def _truncate_and_follow(follower, replica):
    _follow(follower, replica)
    if replica.log.committed_offset < replica.log.end_offset:
        follower._rewind(replica, replica.log.committed_offset)


PLANTED = {
    "acknowledging before the follower's sync": patch.object(Replica, "can_report", True),
    "truncating to the high watermark": patch.object(Follower, "follow", _truncate_and_follow),
    "electing outside the in-sync set": patch.object(rules, "may_lead", lambda state, node: node in state.replicas),
    "trusting a wiped replica": patch.object(Trust, "is_wiped", lambda _: False),
}
