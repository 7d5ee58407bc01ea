"""`lb group`."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeAlias, TypeVar

import typer

from logbroker.tools.failure import Failure
from logbroker.tools.options import (
    DEFAULT_BOOTSTRAP,
    DEFAULT_TIMEOUT,
    POSITION_FORMS,
    AsJson,
    Bootstrap,
    OnePartition,
    Timeout,
    Yes,
    check_position,
    confirm,
    run,
)
from logbroker.tools.terminal import counted, print_json, print_table, say

if TYPE_CHECKING:
    from logbroker import Client

T = TypeVar("T")

Name: TypeAlias = Annotated[str, typer.Argument(metavar="NAME", help="The group.")]

app = typer.Typer(help="Inspect, rewind and delete consumer groups.")


@app.command("list")
def list_groups(
    as_json: AsJson = False, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT
) -> None:
    """List the groups."""
    groups = run(bootstrap, timeout, lambda lb: lb.list_groups())
    if as_json:
        print_json(groups)
    else:
        print_table(["group", "state"], [(group.name, group.state) for group in groups])


@app.command()
def describe(
    name: Name, as_json: AsJson = False, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT
) -> None:
    """Show a group's members and how far it has read."""
    group = _run(name, bootstrap, timeout, lambda lb: lb.describe_group(name))
    if as_json:
        print_json(group)
        return
    say(f"Group {name} is {group.state}, with {counted(len(group.members), 'member')}.")
    if group.offsets:
        print()
        print_table(
            ["topic", "partition", "committed", "end", "lag", "member"],
            [(o.topic, o.partition, o.committed, o.end_offset, o.lag, o.member) for o in group.offsets],
        )
    if group.members:
        print()
        print_table(["member", "client", "host"], [(m.id, m.client_id, m.host) for m in group.members])


@app.command()
def reset(
    name: Name,
    to: Annotated[
        str, typer.Option("--to", metavar="POSITION", callback=check_position, help=f"One of {POSITION_FORMS}.")
    ],
    topics: Annotated[
        list[str] | None, typer.Option("--topic", metavar="T", help="Not all that it has read, but this topic.")
    ] = None,
    partition: OnePartition = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Move a stopped group back or ahead."""
    confirm(f"move group {name} to {to}", yes or dry_run)
    changes = _run(
        name,
        bootstrap,
        timeout,
        lambda lb: lb.reset_group(name, to, topic=topics, partition=partition, dry_run=dry_run),
    )
    if as_json:
        print_json(changes)
    else:
        headings = ["topic", "partition", "old", "would-be" if dry_run else "new"]
        print_table(headings, [(each.topic, each.partition, each.old, each.new) for each in changes])


@app.command()
def delete(
    name: Name, yes: Yes = False, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT
) -> None:
    """Delete a stopped group and its offsets."""
    confirm(f"delete group {name} and its offsets", yes)
    _run(name, bootstrap, timeout, lambda lb: lb.delete_group(name))
    say(f"Deleted group {name}.")


def _run(name: str, bootstrap: str, timeout: str, work: "Callable[[Client], Awaitable[T]]") -> T:
    async def unless_a_queue(lb: "Client") -> T:
        if await _finds(lb.describe_queue(name)) and not await _finds(lb.describe_group(name)):
            raise Failure(f"{name} is a queue, not a consumer group", "See `lb queue --help`.")
        return await work(lb)

    return run(bootstrap, timeout, unless_a_queue)


async def _finds(looking: Awaitable[object]) -> bool:
    from logbroker import BrokerError

    try:
        await looking
    except BrokerError:  # Which is also Kafka's answer to our own calls.
        return False
    return True
