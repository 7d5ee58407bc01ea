"""Whatever its clients do, in any order, a group keeps its promises."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from logbroker.wire.errors import ErrorCode as E
from tests.coordinators.story import DAY_S, ORDERS, REBALANCE_S, SESSION_S, Story

clients = st.sampled_from(["dynamic 1", "dynamic 2", "dynamic 3", "static 1", "static 2"])
protocols = st.sampled_from([{"a": b"1"}, {"a": b"2", "b": b""}, {"b": b"", "a": b"1"}, {"b": b""}])


def instance_of(client):
    return client if client.startswith("static") else None


class UnrulyClients(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.story = Story()
        self.joins = {}
        self.syncs = []
        self.ids = {}
        self.committed = {}

    def id_of(self, client):
        joined = self.joins.get(client)
        if joined and joined.value:
            self.ids[client] = joined.value.member_id
        return self.ids.get(client, "")

    @rule(client=clients, offered=protocols, afresh=st.booleans(), version=st.sampled_from([3, 9, 9]))
    def join(self, client, offered, afresh, version):
        member_id, instance = "" if afresh else self.id_of(client), instance_of(client)
        self.joins[client] = self.story.join(member_id, instance=instance, protocols=offered, version=version)

    @rule()
    def all_join(self):
        for member in self.story.group.classic.members:
            self.story.join(member.id, instance=member.instance_id, protocols=dict(member.protocols))

    @rule(client=clients)
    def sync(self, client):
        generation = self.story.generation
        plan = dict.fromkeys(self.story.members, b"%d" % generation)
        self.syncs.append((generation, self.story.sync(self.id_of(client), plan, instance=instance_of(client))))

    @rule(client=clients, behind=st.integers(0, 1), offset=st.integers(0, 99))
    def commit(self, client, behind, offset):
        member_id, story = self.id_of(client) or "stranger", self.story
        generation = max(story.generation - behind, 0)
        if story.commit({(ORDERS, 0): offset}, member_id, generation=generation) == E.NONE:
            assert generation == story.generation
            assert member_id in story.members
            self.committed = {(ORDERS, 0): offset}

    @rule(client=clients)
    def leave(self, client):
        self.story.leave(self.id_of(client), instance=instance_of(client))

    @rule(seconds=st.sampled_from([1, SESSION_S - 1, REBALANCE_S]), alive=st.sets(clients))
    def time_passes(self, seconds, alive):
        self.story.keep_alive(seconds, *map(self.id_of, sorted(alive)))

    @rule()
    def restart(self):
        self.story.restart()

    @invariant()
    def an_assignment_is_of_the_generation_asked_for_and_already_stored(self):
        for generation, answer in self.syncs:
            if answer.value:
                assert answer.value.assignment == b"%d" % generation
                assert self.story.group.classic.stored.generation >= generation

    @invariant()
    def the_last_commit_stands(self):
        assert self.story.offsets == self.committed

    @invariant()
    def an_instance_id_has_one_holder(self):
        instances = [member.instance_id for member in self.story.group.classic.members if member.instance_id]
        assert len(instances) == len(set(instances))

    def teardown(self):
        """Once the clients fall silent, each request is answered, and in the end nothing is left."""
        self.story.wait(2 * (REBALANCE_S + SESSION_S))
        assert (self.story.parked, self.story.state) == ({}, "Empty")
        self.story.wait(8 * DAY_S)
        assert (self.story.group.exists, self.story.log) == (False, {})


TestUnrulyClients = UnrulyClients.TestCase
TestUnrulyClients.settings = settings(max_examples=100, stateful_step_count=40)
