"""Elections that an admin asks for: of the preferred leader, and of a replica that may lack committed records."""

from collections.abc import Callable, Iterable
from functools import partial

import trio
from msgspec.structs import replace

from logbroker.metadata import members
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import PartitionState
from logbroker.replication import rules
from logbroker.server.admin import partitions
from logbroker.server.admin.partitions import Errors, Name
from logbroker.wire.admin_calls import Election
from logbroker.wire.errors import ErrorCode, KafkaError

_HANDOVER_S = 15
_REPORTS_S = 3


async def ask_for_preferred(cluster: Cluster, names: Iterable[Name]) -> Errors:
    def rule(state: PartitionState) -> PartitionState:
        preferred, led = state.replicas[0], cluster.leader_of(state) is not None
        if led and state.leader == preferred:
            raise KafkaError(ErrorCode.ELECTION_NOT_NEEDED, f"broker {preferred} leads already")
        if not (led and preferred in state.in_sync and members.is_up(cluster, preferred)):
            raise KafkaError(ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE, f"broker {preferred} is not running and in sync")
        return replace(state, successor=preferred)

    return await partitions.change(cluster, dict.fromkeys(names, rule))


async def await_preferred(cluster: Cluster, names: Iterable[Name], timeout_s: float) -> Errors:
    late = await _wait(cluster, names, lambda state: state.leader == state.replicas[0], min(timeout_s, _HANDOVER_S))
    return dict.fromkeys(late, KafkaError(ErrorCode.REQUEST_TIMED_OUT, "the leader has not handed over yet"))


async def elect_stale(
    cluster: Cluster, names: list[Name], dry_run: bool = False
) -> tuple[dict[Name, Election], Errors]:
    """Each partition is in one of the two results."""
    elections = {}

    def all_have_reported(state: PartitionState) -> bool:
        up = [node for node in state.replicas if members.is_up(cluster, node)]
        return _can_do_without(cluster, state) or all(node in state.ends for node in up)

    def rule(name: Name, state: PartitionState) -> PartitionState:
        if _can_do_without(cluster, state):
            message = "a replica with every committed record is running; if its log calls it damaged, stop it first"
            raise KafkaError(ErrorCode.ELECTION_NOT_NEEDED, message)
        heard = [node for node in state.replicas if members.is_up(cluster, node) and node in state.ends]
        if (winner := rules.longest_log(state, heard)) is None:
            message = f"none of the brokers {list(state.replicas)} is running with a readable copy"
            raise KafkaError(ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE, message)
        elections[name] = Election(winner, state.ends[winner].offset, [n for n in state.replicas if n not in heard])
        return state if dry_run else rules.elect_with_loss(state, cluster.brokers[winner])

    await _wait(cluster, names, all_have_reported, _REPORTS_S)
    errors = await partitions.change(cluster, {name: partial(rule, name) for name in names})
    return {name: election for name, election in elections.items() if name not in errors}, errors


def _can_do_without(cluster: Cluster, state: PartitionState) -> bool:
    return cluster.leader_of(state) is not None or any(members.is_up(cluster, node) for node in state.candidates)


async def _wait(
    cluster: Cluster, names: Iterable[Name], is_done: Callable[[PartitionState], bool], timeout_s: float
) -> list[Name]:
    """Returns those that are not done in time. A partition that does not exist is not waited for."""

    def is_pending(name: Name) -> bool:
        try:
            return not is_done(partitions.state_of(cluster, name))
        except KafkaError:
            return False

    pending = list(names)
    with trio.move_on_after(max(0, timeout_s)):
        while pending := list(filter(is_pending, pending)):
            await cluster.changed()
    return pending
