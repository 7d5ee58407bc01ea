"""Starting moves: one that an admin spells out, and those that drain a broker or even out the cluster."""

from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from logbroker.metadata import members, settings
from logbroker.metadata.balancing import balance
from logbroker.metadata.cluster import Cluster, Edit
from logbroker.metadata.model import BrokerSettings, PartitionState, node_key, settings_key
from logbroker.metadata.placement import Load, Nodes, Placer
from logbroker.partition.disk import Disk
from logbroker.replication import rules
from logbroker.server.admin import partitions
from logbroker.server.admin.partitions import Name
from logbroker.wire.admin_calls import Move
from logbroker.wire.errors import ErrorCode, KafkaError


def reassign(cluster: Cluster, target: Sequence[int] | None, may_resize: bool, state: PartitionState) -> PartitionState:
    """With no target, it calls the move off."""
    if target is None:
        if not (state.adding or state.removing):
            raise KafkaError(ErrorCode.NO_REASSIGNMENT_IN_PROGRESS)
        return rules.begin_move(state, rules.settled_replicas(state))
    members.check_assignment([*members.racks(cluster), *state.replicas], target)
    if not may_resize and len(target) != len(state.target):
        message = f"the partition has {len(state.target)} replicas, and the request does not allow {len(target)}"
        raise KafkaError(ErrorCode.INVALID_REPLICATION_FACTOR, message)
    return rules.begin_move(state, tuple(target))


async def drain(cluster: Cluster, node: int, rate: int | None) -> list[Move]:
    """It can be repeated, and then moves whatever has come to the broker since. A refusal changes nothing."""

    def plan_mark() -> Edit:
        mark = _plan_drained(cluster, node, True)
        _evacuated(cluster, [node])
        return mark

    await cluster.change(plan_mark)
    await _set_rate(cluster, rate)
    return await begin(cluster, _moves(_targets(cluster), _evacuated(cluster, [node])))


async def undrain(cluster: Cluster, node: int) -> None:
    """Also calls off the moves that are taking replicas from it."""

    def keep(state: PartitionState) -> PartitionState:
        return reassign(cluster, None, True, state) if node in state.removing and node not in state.adding else state

    if members.is_drained(cluster, node):
        _raise_if_uncertain(await partitions.change(cluster, dict.fromkeys(partitions.all_names(cluster), keep)))
    await cluster.change(partial(_plan_drained, cluster, node, False))


async def rebalance(cluster: Cluster, disk: Disk, dry_run: bool, rate: int | None, replicas: int) -> list[Move]:
    racks = members.racks(cluster)
    if down := [node for node in racks if not members.is_up(cluster, node)]:
        raise KafkaError(ErrorCode.BROKER_NOT_AVAILABLE, f"broker {down[0]} is not running; start it or drain it first")
    if replicas > len(racks):
        message = f"{replicas} replicas need as many brokers, and the cluster has {len(racks)}"
        raise KafkaError(ErrorCode.INVALID_REPLICATION_FACTOR, message)
    old = _targets(cluster)
    start = _evacuated(cluster, [node for node in members.everyone(cluster) if node not in racks])
    if replicas > 1:
        load = Load(start.values())
        placers = {name: Placer(racks, racks, load, Load()) for name in cluster.topics}
        for name in start:
            while len(start[name]) < replicas and (node := placers[name[0]].another(start[name])) is not None:
                start[name] += (node,)
    # The earliest are the first to move, so this order takes from each topic in proportion.
    names = sorted(old, key=lambda name: (name[1] + 0.5) / cluster.topics[name[0]].partitions)
    balanced = await disk.offload(partial(balance, [start[name] for name in names], racks))
    moves = _moves(old, dict(zip(names, balanced, strict=True)))
    if dry_run:
        return moves
    await _set_rate(cluster, rate)
    return await begin(cluster, moves)


async def begin(cluster: Cluster, moves: list[Move]) -> list[Move]:
    """Returns those that began, which leaves out any whose partition was deleted or sent elsewhere meanwhile."""

    def rule(move: Move, state: PartitionState) -> PartitionState:
        if list(state.target) not in (move.old, move.new):
            raise KafkaError(ErrorCode.REASSIGNMENT_IN_PROGRESS)
        return rules.begin_move(state, tuple(move.new))

    errors = await partitions.change(cluster, {(move.topic, move.partition): partial(rule, move) for move in moves})
    _raise_if_uncertain(errors)
    return [move for move in moves if (move.topic, move.partition) not in errors]


def _raise_if_uncertain(errors: partitions.Errors) -> None:
    for error in errors.values():
        if error.code == ErrorCode.REQUEST_TIMED_OUT:
            raise error


def _targets(cluster: Cluster) -> dict[Name, Nodes]:
    return {name: partitions.state_of(cluster, name).target for name in partitions.all_names(cluster)}


def _moves(old: Mapping[Name, Nodes], new: Mapping[Name, Nodes]) -> list[Move]:
    return [Move(*name, list(old[name]), list(new[name])) for name in old if old[name] != new[name]]


def _evacuated(cluster: Cluster, leaving: Sequence[int]) -> dict[Name, Nodes]:
    """Every partition's brokers, with others in the place of those `leaving`."""
    racks = {node: rack for node, rack in members.racks(cluster).items() if node not in leaving}
    if not racks:
        raise KafkaError(ErrorCode.INVALID_REPLICA_ASSIGNMENT, "there is no other broker to take the replicas")
    running = [node for node in racks if members.is_up(cluster, node)]
    load, layout = members.load(cluster, *cluster.topics.values()), {}
    for name, topic in sorted(cluster.topics.items()):
        placer = Placer(racks, running, load, members.load(cluster, topic))
        for index, state in enumerate(members.states(cluster, topic)):
            nodes = state.target
            for gone in (node for node in state.target if node in leaving):
                rest = tuple(node for node in nodes if node != gone)
                if (taker := placer.another(rest)) is not None:
                    nodes = tuple(taker if node == gone else node for node in nodes)
                elif topic.internal and all(node in rest for node in racks):
                    nodes = rest  # It shrinks with the cluster, as it grew with it.
                else:
                    message = f"broker {gone}'s replica of topic {name}, partition {index} has nowhere to go"
                    cause = "every other running broker has one already, or is drained"
                    raise KafkaError(ErrorCode.INVALID_REPLICA_ASSIGNMENT, f"{message}: {cause}")
            layout[name, index] = nodes
    return layout


def _plan_drained(cluster: Cluster, node: int, drained: bool) -> Edit:
    if (member := cluster.nodes.get(node)) is None:
        message = f"there is no broker {node}; the cluster has {sorted(cluster.nodes)}"
        raise KafkaError(ErrorCode.BROKER_ID_NOT_REGISTERED, message)
    return {} if member.drained == drained else {node_key(node): replace(member, drained=drained)}


async def _set_rate(cluster: Cluster, rate: int | None) -> None:
    """For all brokers, so it removes what was set for single ones."""
    name = settings.MOVE_RATE.name

    def plan() -> Edit:
        own = {node: cluster.broker_settings(node) for node in cluster.nodes if name in cluster.broker_settings(node)}
        edit = {settings_key(node): {k: v for k, v in values.items() if k != name} for node, values in own.items()}
        edit[settings_key(None)] = {**cluster.broker_settings(None), name: str(rate)}
        return {key: BrokerSettings(values) for key, values in edit.items()}

    if rate is not None:
        await cluster.change(plan)
