"""Who is in a share group, and what each is told to read."""

import math

import pytest

from logbroker.coordinators.groups import describing, share
from logbroker.coordinators.groups.share import read_share_beat
from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.errors import KafkaError
from logbroker.wire.messages.share_groups import ShareGroupHeartbeatRequest
from tests.coordinators.story import ORDERS, REFUNDS


def beat(story, member_id, epoch, topics=None):
    """The member's epoch and, if it was sent them, its partitions; or the error."""
    request = ShareGroupHeartbeatRequest("g", member_id, epoch, None, topics or (["orders"] if epoch == 0 else None))
    answer = story.play(lambda group, turn: group.share_beat(turn, read_share_beat(request, "app", "h")))
    if answer.error:
        return answer.error
    assignment = answer.value.assignment
    return answer.value.member_epoch, assignment and {t.topic_id: t.partitions for t in assignment.topic_partitions}


def test_members_come_and_go_without_disturbing_each_other(story):
    assert beat(story, "a", 0) == beat(story, "b", 0) == (1, {ORDERS: [0, 1, 2, 3]})
    assert beat(story, "b", -1) == (-1, None)
    assert (beat(story, "a", 1), story.written) == ((1, None), {})


def test_a_member_is_told_of_changes_to_its_topics_until_it_has_heard(story):
    beat(story, "a", 0, ["orders", "refunds"])
    story.catalog.put("refunds", REFUNDS, 1)
    assert beat(story, "a", 1) == beat(story, "a", 1) == (2, {ORDERS: [0, 1, 2, 3], REFUNDS: [0]})
    story.catalog.remove("orders")
    assert beat(story, "a", 1) == beat(story, "a", 1) == (3, {REFUNDS: [0]})
    story.catalog.put("refunds", REFUNDS, 2)
    assert beat(story, "a", 3) == (4, {REFUNDS: [0, 1]})
    assert (beat(story, "a", 4), beat(story, "a", 1)) == ((4, None), E.FENCED_MEMBER_EPOCH)


def test_members_outlive_a_restart_but_not_their_silence(story):
    beat(story, "a", 0)
    beat(story, "b", 0)
    story.wait(40)
    story.restart()
    story.wait(40)
    assert beat(story, "a", 1) == (1, None)
    story.wait(6)
    assert (beat(story, "a", 1), beat(story, "b", 1)) == ((1, None), E.UNKNOWN_MEMBER_ID)
    story.wait(46)
    assert (story.group.exists, story.log, story.group.deadline_s) == (False, {}, math.inf)


def test_a_consumer_group_keeps_its_name(story):
    story.commit({(ORDERS, 0): 5})
    assert (beat(story, "a", 0), story.written) == (E.GROUP_ID_NOT_FOUND, {})


def test_the_members_and_their_description_are_bounded(story, monkeypatch):
    monkeypatch.setattr(share, "MAX_MEMBERS", 2)
    monkeypatch.setattr(describing, "MAX_DESCRIBED_PARTITIONS", 7)
    beat(story, "a", 0)
    assert len(describing.describe_share("g", story.group.share).members) == 1
    beat(story, "b", 0)
    assert (beat(story, "c", 0), beat(story, "b", 0)[0]) == (E.GROUP_MAX_SIZE_REACHED, 1)
    with pytest.raises(KafkaError, match="more than 7 partitions"):
        describing.describe_share("g", story.group.share)
