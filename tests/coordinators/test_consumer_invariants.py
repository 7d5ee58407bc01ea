"""Members of both protocols come, go, die and miss replies, while topics change and the broker restarts."""

from collections import Counter
from itertools import count
from unittest.mock import patch

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from logbroker.coordinators.groups.consumer import planning
from logbroker.coordinators.groups.consumer.membership import Consumer
from logbroker.coordinators.groups.describing import describe_consumer, summarize
from tests.coordinators.members import Classic, Modern, partitions_of, settle
from tests.coordinators.story import DAY_S, REBALANCE_S, SESSION_S, Story

NAMES = ["orders", "refunds"]
seats = st.integers(0, 3)
subscriptions = st.sampled_from([("orders",), ("orders", "refunds"), ("refunds",)])


class MixedGroup(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.story = Story()
        self.members = {}
        self.numbers = count()
        self.slices = patch.object(planning, "SLICE_US", planning.SLICE_US)
        self.slices.start()

    @initialize(slice_us=st.sampled_from([10, planning.SLICE_US]))
    def plan_in_slices_of(self, slice_us):
        planning.SLICE_US = slice_us

    @rule(
        seat=seats,
        kind=st.sampled_from(["uniform", "range", "eager", "cooperative"]),
        topics=subscriptions,
        static=st.booleans(),
        steps=st.integers(1, 4),
    )
    def start(self, seat, kind, topics, static, steps):
        """Whoever had the seat dies without a word."""
        instance = f"seat {seat}" if static else None
        if kind in ("eager", "cooperative"):
            self.members[seat] = Classic(self.story, topics, instance, kind == "cooperative")
        else:
            self.members[seat] = Modern(self.story, f"m{next(self.numbers)}", topics, instance, server_assignor=kind)
        self.take_turns([(seat, True)] * steps)

    @rule(turns=st.lists(st.tuples(seats, st.sampled_from([True, True, True, False])), min_size=1, max_size=10))
    def take_turns(self, turns):
        for seat, hears in turns:
            if seat in self.members:
                self.members[seat].step(hears)
                self.no_partition_has_two_readers()

    @rule(rounds=st.integers(1, 6))
    def all_take_turns(self, rounds):
        self.take_turns([(seat, True) for seat in sorted(self.members)] * rounds)

    @rule(seat=seats, for_good=st.booleans())
    def stop(self, seat, for_good):
        if seat in self.members:
            self.members.pop(seat).stop(for_good)

    @rule(seat=seats, topics=subscriptions)
    def subscribe(self, seat, topics):
        if seat in self.members:
            self.members[seat].topics = topics

    @rule(name=st.sampled_from(NAMES), change=st.sampled_from(["grow", "delete", "make"]))
    def change_topic(self, name, change):
        catalog = self.story.catalog
        if change == "delete":
            catalog.remove(name)
        elif old := catalog.by_name.get(name):
            catalog.put(name, old.id, old.partitions + 1)
        # Classic members go by name, so they cannot tell a topic from its namesake.
        elif not any(isinstance(member, Classic) for member in self.members.values()):
            catalog.put(name, next(self.numbers).to_bytes(16), 3)

    @rule(seconds=st.sampled_from([0.1, SESSION_S, REBALANCE_S]))
    def time_passes(self, seconds):
        self.story.wait(seconds)

    @rule()
    def restart(self):
        self.story.restart()

    @invariant()
    def no_partition_has_two_readers(self):
        for member in self.members.values():
            if member.id not in self.story.members:
                member.owned = set()  # It was expelled, and a real client's own clock would have told it.
        if isinstance(self.story.group.membership, Consumer):
            owners = Counter(each for member in self.members.values() for each in member.owned)
            assert [each for each in owners if owners[each] > 1 and each[0] in self.story.catalog.by_id] == []

    @invariant()
    def the_records_hold_the_whole_state(self):
        live, reloaded = self.story.group, self.story.reloaded()
        assert type(reloaded.membership) is type(live.membership)
        if isinstance(live.membership, Consumer):
            assert describe_consumer("g", reloaded) == describe_consumer("g", live)
            ours, theirs = live.membership.ledger, reloaded.membership.ledger
            assert (theirs.epochs, theirs.holdings, theirs.unsettled) == (ours.epochs, ours.holdings, ours.unsettled)
            assert set(theirs.members) == set(ours.members)

    def teardown(self):
        try:
            self.the_group_converges()
        finally:
            self.slices.stop()
        self.story.wait(8 * DAY_S)
        assert (self.story.group.exists, self.story.log, self.story.parked) == (False, {}, {})

    def the_group_converges(self):
        members = list(self.members.values())
        settle(self.story, *members, rounds=60, pause_s=3)
        if members:
            assert self.story.state == "Stable"
            assert self.story.members == {member.id for member in members}
        if summarize("g", self.story.group).group_type == "consumer" and members:
            assert any(isinstance(member, Modern) for member in members)
            wanted = [partitions_of(self.story, member.topics) for member in members]
            assert all(member.owned <= its for member, its in zip(members, wanted, strict=True))
            assert sorted(each for member in members for each in member.owned) == sorted(set().union(*wanted))


TestMixedGroup = MixedGroup.TestCase
TestMixedGroup.settings = settings(max_examples=100, stateful_step_count=40)
