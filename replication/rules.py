"""How a partition's state may change, and what it lets the leader commit.

Each change is stored by compare-and-swap, so it holds only if the state that it was made from is still current. The
invariant: every member of `in_sync` and `eligible` has every committed record. No rule depends on timing.
"""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from logbroker.metadata.model import NOBODY, Broker, LogEnd, PartitionState


def minimum_in_sync(state: PartitionState, setting: int | None) -> int:
    """By default a majority. During a move, the smaller of the old and the new set is what counts."""
    copies = len(state.replicas) - max(len(state.adding), len(state.removing))
    return copies // 2 + 1 if setting is None else min(setting, copies)


def high_watermark(state: PartitionState, minimum: int, positions: Iterable[int], current: int) -> int:
    """`positions` are those of the in-sync replicas, and of any that may be about to become so."""
    if len(state.in_sync) < minimum or state.eligible or state.unsure:
        return current  # Those outside the set are promised to have all that is committed.
    return max(current, min(positions))


def with_in_sync(state: PartitionState, members: Collection[int], minimum: int) -> PartitionState:
    in_sync = tuple(node for node in state.replicas if node in members)
    if len(in_sync) >= minimum:
        return replace(state, in_sync=in_sync, eligible=(), unsure=())
    eligible = _without(state.candidates, in_sync)
    return replace(state, in_sync=in_sync, eligible=eligible, unsure=_without(state.unsure, in_sync))


def may_lead(state: PartitionState, node: int) -> bool:
    return node in state.candidates


def elect(state: PartitionState, winner: Broker, running: Collection[int], minimum: int) -> PartitionState:
    """A candidate takes over from a leader that is gone."""
    members = {node for node in state.in_sync if node in running and node != state.leader} | {winner.id}
    return hand_over(with_in_sync(state, members, minimum), winner)


def hand_over(state: PartitionState, successor: Broker) -> PartitionState:
    """To a member of the in-sync set."""
    return replace(vacate(state), leader=successor.id, incarnation=successor.incarnation)


def vacate(state: PartitionState) -> PartitionState:
    return replace(state, leader=NOBODY, incarnation=0, leader_epoch=state.leader_epoch + 1, ends={}, successor=NOBODY)


def step_aside(state: PartitionState, node: int, minimum: int) -> PartitionState:
    """For a replica that has lost nothing, and cannot go on for now."""
    return _fence(with_in_sync(state, _without(state.in_sync, [node]), minimum), node)


def disqualify(state: PartitionState, node: int) -> PartitionState:
    """For a replica that has lost records. It is a candidate again only by catching up."""
    in_sync, eligible, unsure = (_without(group, [node]) for group in (state.in_sync, state.eligible, state.unsure))
    return _fence(replace(state, in_sync=in_sync, eligible=eligible, unsure=unsure), node)


def doubt(state: PartitionState, node: int) -> PartitionState:
    """For a replica that may have lost unsynced records. If every candidate has, one of them must lead all the same."""
    changed = disqualify(state, node)
    if node in state.candidates + state.unsure:
        return replace(changed, unsure=(*changed.unsure, node))
    return changed


def report_end(state: PartitionState, node: int, end: LogEnd) -> PartitionState:
    return replace(state, ends=state.ends | {node: end})


def longest_log(state: PartitionState, running: Collection[int]) -> int | None:
    """Of the running replicas that have said how far their logs go."""
    ends = {node: state.ends[node] for node in state.replicas if node in state.ends and node in running}
    if last_candidates := [ends[node] for node in state.unsure if node in ends]:
        # Another's later epoch may be a branch that was never committed. It counts only if it extends their log.
        ends = {node: end for node, end in ends.items() if end.epoch == max(last_candidates).epoch}
    return max(ends, key=ends.__getitem__, default=None)


def leads_after_power_cut(state: PartitionState, running: Collection[int]) -> int | None:
    """With no clean candidate left, the longest log leads, once every replica that could have it has reported."""
    awaited = {node for node in state.replicas if node in running or node in state.unsure}
    if state.candidates or not state.unsure or not awaited <= state.ends.keys():
        return None
    return longest_log(state, state.replicas)


def elect_with_loss(state: PartitionState, winner: Broker) -> PartitionState:
    """Makes the winner's log the truth. The others will cut off whatever it lacks."""
    return hand_over(replace(state, in_sync=(winner.id,), eligible=(), unsure=()), winner)


def begin_move(state: PartitionState, target: tuple[int, ...]) -> PartitionState:
    """Also redirects a move that is under way. With `settled_replicas` as the target, it calls that move off."""
    removing = _without(state.replicas, target)
    adding = tuple(node for node in target + removing if node in state.adding or node not in state.replicas)
    return replace(state, replicas=target + removing, adding=adding, removing=removing)


def settled_replicas(state: PartitionState) -> tuple[int, ...]:
    """Those that the partition had before its move began."""
    return _without(state.replicas, state.adding)


def move_is_ready(state: PartitionState, setting: int | None) -> bool:
    if not (state.adding or state.removing) or not set(state.adding) <= {*state.in_sync, *state.removing}:
        return False
    after = _after_move(state)
    return len(after.in_sync) >= minimum_in_sync(after, setting)


def finish_move(state: PartitionState) -> PartitionState:
    """By a leader that stays. The new epoch makes it forget those that go, who will delete their copies."""
    return replace(_after_move(state), leader_epoch=state.leader_epoch + bool(state.removing))


def _after_move(state: PartitionState) -> PartitionState:
    in_sync = _without(state.in_sync, state.removing)
    return replace(state, replicas=state.target, in_sync=in_sync, eligible=(), unsure=(), adding=(), removing=())


def _fence(state: PartitionState, node: int) -> PartitionState:
    """A new epoch, so that the leader forgets all that it heard from `node`, and no delayed swap can bring it back."""
    if state.leader == node:
        return vacate(state)
    ends = {other: end for other, end in state.ends.items() if other != node}
    return replace(state, leader_epoch=state.leader_epoch + 1, ends=ends)


def _without(nodes: Iterable[int], gone: Collection[int]) -> tuple[int, ...]:
    return tuple(node for node in nodes if node not in gone)
