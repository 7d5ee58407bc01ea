"""The rules alone, in any order, against the one thing that they must keep true."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from logbroker.metadata.model import NOBODY, Broker, LogEnd, PartitionState
from logbroker.replication import rules
from logbroker.replication.progress import MAX_LAG_S, Followers

NODES = (1, 2, 3, 4)
nodes = st.sampled_from(NODES)
THREE = PartitionState((1, 2, 3), (1, 2, 3), 1, 0)


class Partition(RuleBasedStateMachine):
    """Each log is a length. Only whether it reaches the committed offset matters here."""

    @initialize(setting=st.none() | st.integers(1, 3))
    def start(self, setting):
        self.state, self.setting, self.committed, self.length = THREE, setting, 0, dict.fromkeys(NODES, 0)

    @property
    def minimum(self):
        return rules.minimum_in_sync(self.state, self.setting)

    @rule()
    def write_to_the_in_sync_set(self):
        if self.state.leader != NOBODY:
            end = self.length[self.state.leader] + 1
            self.length |= dict.fromkeys(self.state.in_sync, end)
            self.committed = rules.high_watermark(self.state, self.minimum, [end], self.committed)

    @rule(members=st.sets(nodes))
    def change_the_in_sync_set(self, members):
        if self.state.leader != NOBODY:
            self.state = rules.with_in_sync(self.state, members | {self.state.leader}, self.minimum)
            self.length |= dict.fromkeys(self.state.in_sync, self.length[self.state.leader])

    @rule(node=nodes, running=st.sets(nodes))
    def elect(self, node, running):
        if rules.may_lead(self.state, node):
            epoch, self.state = (
                self.state.leader_epoch,
                rules.elect(self.state, Broker(node, "", 0), running, self.minimum),
            )
            assert self.state.leader_epoch > epoch

    @rule(node=nodes, how=st.sampled_from(["wiped", "power cut", "failed"]))
    def lose(self, node, how):
        if how == "failed":
            self.state = rules.step_aside(self.state, node, self.minimum)
        else:
            self.length[node] = 0
            self.state = rules.disqualify(self.state, node) if how == "wiped" else rules.doubt(self.state, node)

    @rule(setting=st.none() | st.integers(1, 3))
    def change_the_minimum(self, setting):
        self.setting = setting

    @rule(to=st.lists(nodes, min_size=1, unique=True).map(tuple))
    def move(self, to):
        self.state = rules.begin_move(self.state, to)

    @rule()
    def finish_move(self):
        if self.state.leader in self.state.target and rules.move_is_ready(self.state, self.setting):
            self.state = rules.finish_move(self.state)

    @invariant()
    def every_candidate_has_all_that_is_committed(self):
        assert all(self.length[node] >= self.committed for node in self.state.candidates)
        assert self.state.leader in (*self.state.in_sync, NOBODY)
        assert self.minimum >= 1


TestRules = Partition.TestCase
TestRules.settings = settings(max_examples=300, stateful_step_count=30)


@pytest.mark.parametrize(
    ("copies", "setting", "expected"), [(1, None, 1), (2, None, 2), (3, None, 2), (5, None, 3), (1, 2, 1)]
)
def test_the_minimum_is_a_majority_unless_set(copies, setting, expected):
    replicas = tuple(range(copies))
    assert rules.minimum_in_sync(PartitionState(replicas, replicas, 0, 0), setting) == expected


def test_after_a_power_cut_the_longest_log_leads_once_all_have_reported():
    state = THREE
    for node in (1, 2, 3):
        state = rules.doubt(state, node)
    for node, end in [(2, LogEnd(4, 90)), (3, LogEnd(3, 99)), (1, LogEnd(4, 80))]:
        assert rules.leads_after_power_cut(state, running={2, 3}) is None
        state = rules.report_end(state, node, end)
    assert rules.leads_after_power_cut(state, running={2, 3}) == 2


def test_a_stale_replica_wins_only_by_extending_the_last_candidates_log():
    state = PartitionState((1, 2, 3), (), NOBODY, 9, unsure=(1,), ends={1: LogEnd(3, 50), 2: LogEnd(4, 60)})
    assert rules.longest_log(state, running={1, 2, 3}) == 1
    assert rules.longest_log(rules.report_end(state, 3, LogEnd(3, 51)), running={1, 2, 3}) == 3


def test_a_wiped_replica_that_confesses_last_leaves_the_others_to_lead():
    state = rules.disqualify(rules.doubt(rules.doubt(THREE, 2), 3), 1)
    state = rules.report_end(rules.report_end(state, 2, LogEnd(0, 5)), 3, LogEnd(0, 6))
    assert rules.leads_after_power_cut(state, running={2, 3}) == 3


def test_a_redirected_move_remembers_who_never_caught_up():
    redirected = rules.begin_move(rules.begin_move(THREE, (1, 2, 4)), (1, 2, 5))
    assert rules.settled_replicas(redirected) == (1, 2, 3)
    assert not rules.move_is_ready(rules.begin_move(redirected, (1, 2, 4)), None)
    assert rules.move_is_ready(rules.begin_move(redirected, (1, 2, 3)), None)


def test_a_proposed_follower_is_counted_until_the_state_is_written_again():
    state = PartitionState((1, 2), (1,), 1, 0)
    followers = Followers(1, state, now=0)
    followers.progress[2].position = 10
    assert followers.review(10, must_have=10, available={2}, now=0, listening_since=0) == {1, 2}
    assert followers.review(20, must_have=10, available=(), now=1, listening_since=0) == {1}
    assert (followers.is_counted(2), followers.proposal_is_open) == (True, True)
    followers.update(state, now=2)
    followers.review(20, must_have=10, available=(), now=2, listening_since=0)
    assert (followers.is_counted(2), followers.proposal_is_open) == (False, False)


def test_a_follower_that_is_always_a_little_behind_stays_and_one_that_stands_still_goes():
    followers = Followers(1, THREE, now=0)
    for second in range(MAX_LAG_S + 2):
        followers.progress[2].position = 100 * second
        members = followers.review(100 * (second + 1), 0, {2, 3}, now=second, listening_since=0)
    assert members == {1, 2}
