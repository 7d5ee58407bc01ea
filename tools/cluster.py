"""`lb cluster`."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from logbroker.tools.failure import Failure
from logbroker.tools.options import (
    DEFAULT_BOOTSTRAP,
    DEFAULT_TIMEOUT,
    AsJson,
    Bootstrap,
    Timeout,
    Yes,
    confirm,
    parse_size,
    run,
)
from logbroker.tools.terminal import counted, note, print_json, print_table, say

if TYPE_CHECKING:
    from logbroker import Client, ClusterStatus, Move, PartitionStatus

_POLL_S = 0.25


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


Rate: TypeAlias = Annotated[
    int | None,
    typer.Option(
        "--rate", metavar="SIZE", parser=_size, help="What a broker may send a second, for all moves from now."
    ),
]
NoWait: TypeAlias = Annotated[bool, typer.Option("--no-wait", help="Return once the moves have begun.")]

app = typer.Typer(help="Check on the brokers, and move replicas between them.")


@app.command()
def status(
    as_json: AsJson = False, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT
) -> None:
    """Show what is offline, under-replicated or moving, and the brokers. Exit with 1 for either of the first two."""
    found = run(bootstrap, timeout, lambda lb: lb.cluster_status())
    if as_json:
        print_json(found)
    else:
        print_status(found)
    if found.offline or found.under_replicated:
        raise typer.Exit(1)


@app.command()
def drain(
    node: Annotated[int, typer.Argument(metavar="NODE", help="The broker's id. It need not be running.")],
    undo: Annotated[bool, typer.Option("--undo", help="Let it have replicas again, and call off its moves.")] = False,
    rate: Rate = None,
    no_wait: NoWait = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Move all replicas off a broker, and give it no new ones."""

    async def work(lb: "Client") -> None:
        await lb.drain_broker(node, rate=rate)
        while not no_wait:
            found = await await_moves(lb, timeout, lambda partition: node in partition.replicas)
            if not any(broker.drained for broker in found.brokers if broker.id == node):
                raise Failure(f"the drain of broker {node} was undone")
            if not await lb.drain_broker(node):  # A topic that was created just then may have slipped in.
                return

    if undo:
        if rate is not None:
            raise typer.BadParameter("--undo moves nothing, so it takes no --rate")
        run(bootstrap, timeout, lambda lb: lb.undrain_broker(node))
        say(f"Broker {node} can have replicas again. `lb cluster rebalance` gives it its share.")
        return
    run(bootstrap, timeout, work)
    say(f"Draining broker {node}; see `lb cluster status`." if no_wait else f"Broker {node} is drained.")


@app.command()
def rebalance(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would move.")] = False,
    replicas: Annotated[
        int, typer.Option("--replicas", min=1, metavar="N", help="Raise each partition that has fewer to N replicas.")
    ] = 1,
    rate: Rate = None,
    no_wait: NoWait = False,
    as_json: AsJson = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Even out replicas and preferred leaders over the brokers."""

    async def work(lb: "Client") -> "list[Move]":
        moves = await lb.rebalance(dry_run=dry_run, rate=rate, replicas=replicas)
        if as_json:
            print_json(moves)
        elif moves:
            print_table(["topic", "partition", "old", "new"], [(m.topic, m.partition, m.old, m.new) for m in moves])
        if not (dry_run or no_wait):
            await await_moves(lb, timeout, lambda _: True)
        return moves

    moves = run(bootstrap, timeout, work)
    if not as_json:
        verb = "Would change" if dry_run else "Changing" if no_wait else "Changed"
        copies = counted(sum(len(set(move.new) - set(move.old)) for move in moves), "replica")
        say(f"{verb} {counted(len(moves), 'partition')}, copying {copies}." if moves else "Nothing needs to move.")


@app.command()
def elect(
    topic: Annotated[str, typer.Argument(metavar="TOPIC")],
    partition: Annotated[int, typer.Argument(metavar="PARTITION", min=0)],
    yes: Yes = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Bring an offline partition back from its longest running copy. Acknowledged records may be lost."""
    plan = run(bootstrap, timeout, lambda lb: lb.elect_stale(topic, partition, dry_run=True))
    loss = f"lose any records from offset {plan.end_offset} on, even acknowledged ones"
    if plan.absent:
        loss += f", which broker {' or '.join(map(str, plan.absent))} may still have"
    confirm(f"make broker {plan.leader} lead topic {topic}, partition {partition}, and {loss}", yes)
    done = run(bootstrap, timeout, lambda lb: lb.elect_stale(topic, partition))
    say(f"Broker {done.leader} leads topic {topic}, partition {partition}.")
    say(f"Any records from offset {done.end_offset} on are lost, and new ones will take their offsets.")


def print_status(found: "ClusterStatus") -> None:
    def section(
        title: str,
        partitions: "list[PartitionStatus]",
        headings: list[str],
        row: "Callable[[PartitionStatus], tuple[object, ...]]",
    ) -> None:
        if partitions:
            say(f"{title}: {counted(len(partitions), 'partition')}")
            print_table(["topic", "partition", *headings], [(p.topic, p.partition, *row(p)) for p in partitions])
            print()

    section(
        "Offline",
        found.offline,
        ["replicas", "could-lead", "stale-ends", "why"],
        lambda p: (p.replicas, p.could_lead, [f"{node}@{end}" for node, end in p.stale_ends.items()], p.why_offline),
    )
    if found.offline:
        say(
            "Start a broker that could lead. Failing that, `lb cluster elect` takes a stale copy, and may lose records."
        )
        print()
    section(
        "Under-replicated",
        found.under_replicated,
        ["leader", "replicas", "in-sync", "writes"],
        lambda p: (p.leader, p.replicas, p.in_sync, "ok" if len(p.in_sync) >= p.min_in_sync else "stopped"),
    )
    section(
        f"Moving at up to {found.move_rate:,} bytes a second from each broker",
        found.moving,
        ["leader", "replicas", "adding", "removing"],
        lambda p: (p.leader, p.replicas, p.adding, p.removing),
    )
    print_table(
        ["broker", "address", "rack", "state", "replicas", "leaders"],
        [(b.id, b.address, b.rack, b.state + ",drained" * b.drained, b.replicas, b.leaders) for b in found.brokers],
    )


async def await_moves(lb: "Client", timeout: str, matters: "Callable[[PartitionStatus], bool]") -> "ClusterStatus":
    """Copying takes as long as it takes. It gives up once every move that is left has been blocked for `timeout`."""
    import trio

    from logbroker.client.times import parse_duration

    shown, hopeful_at = 0, trio.current_time()
    while left := list(filter(matters, (found := await lb.cluster_status()).moving)):
        if len(left) != shown and sys.stderr.isatty():
            note(f"{counted(len(left), 'partition')} to go", "moving")
        shown = len(left)
        down = {broker.id for broker in found.brokers if broker.state == "down"}
        obstacles = [_obstacle(partition, down) for partition in left]
        if not all(obstacles):
            hopeful_at = trio.current_time()
        elif trio.current_time() - hopeful_at >= parse_duration(timeout).total_seconds():
            cause = f"topic {left[0].topic}, partition {left[0].partition} cannot move: {obstacles[0]}"
            raise Failure(cause, "The moves go on once that is mended; see `lb cluster status`.")
        await trio.sleep(_POLL_S)
    return found


def _obstacle(partition: "PartitionStatus", down: set[int]) -> str | None:
    staying = [node for node in partition.replicas if node not in partition.removing]
    missing = [node for node in staying if node in down]
    needed = [
        node for node in missing if node in partition.adding or len(staying) - len(missing) < partition.min_in_sync
    ]
    return partition.why_offline or (f"broker {needed[0]} is down" if needed else None)
