"""`lb consume`."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from logbroker.tools.options import (
    DEFAULT_BOOTSTRAP,
    DEFAULT_TIMEOUT,
    POSITION_FORMS,
    Bootstrap,
    OnePartition,
    Timeout,
    check_position,
    run,
)
from logbroker.tools.terminal import note

if TYPE_CHECKING:
    from logbroker import Client, Consumer, Record, Replay

SESSION_TIMEOUT_S = 10
"""Short, because a member that was killed holds its partitions for this long."""
_BATCH_RECORDS = 1000

Since: TypeAlias = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="POSITION",
        callback=check_position,
        help=f"Where to start: {POSITION_FORMS}.  [default: earliest]",
    ),
]
Until: TypeAlias = Annotated[
    str | None, typer.Option("--until", metavar="POSITION", callback=check_position, help="Only records before this.")
]
Key: TypeAlias = Annotated[str | None, typer.Option("--key", metavar="K", help="Only records with this key.")]


def consume(
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="The topic to read.")],
    group: Annotated[
        str | None,
        typer.Option(
            "--group",
            "-g",
            metavar="G",
            help="Share the reading with this group's members, and go on from where it stopped.",
        ),
    ] = None,
    since: Since = None,
    until: Until = None,
    key: Key = None,
    partition: OnePartition = None,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, metavar="N", help="Stop after N records.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for new records at the log's end.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each record whole, as a line of JSON.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Write each value's bytes unchanged, and a newline.")] = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Print a topic's records, one to a line.

    Without --follow it stops where the log ended when it started; a member of a group stops when its own share is read
    that far.
    """
    if group is not None and (until, key, partition) != (None, None, None):
        raise typer.BadParameter("a group reads every record, so --group cannot go with --until, --key or --partition")
    if follow and until is not None:
        raise typer.BadParameter("--follow has no end, so it cannot go with --until")
    if raw and (as_json or sys.stdout.isatty()):
        raise typer.BadParameter("--raw is for a file or a pipe, and cannot go with --json")

    from logbroker.tools import rendering

    render = rendering.as_raw if raw else rendering.as_json if as_json else rendering.as_text
    start = since or "earliest"

    async def work(lb: "Client") -> bool:
        if group is None:
            raw_key = None if key is None else os.fsencode(key)
            async with lb.replay(
                topic, since=start, until=until, key=raw_key, partition=partition, follow=follow
            ) as replay:
                note_if_past_the_end(replay, since)
                return await _print(replay, render, limit)
        if since is not None:
            await _note_if_resuming(lb, group, topic)
        async with lb.consumer(
            topic, group=group, since=start, follow=follow, session_timeout=SESSION_TIMEOUT_S
        ) as consumer:
            whole = await _print(consumer, render, limit)
            await consumer.commit()
            return whole

    if not run(bootstrap, timeout, work):
        raise typer.Exit(1)


async def _print(reader: "Consumer | Replay", render: "Callable[[Record], bytes]", limit: int | None) -> bool:
    """Returns whether no record was found missing."""
    from logbroker import OffsetOutOfRangeError
    from logbroker.tools.session import write_out

    left, whole = limit or sys.maxsize, True
    while left:
        try:
            records = await reader.next_batch(min(left, _BATCH_RECORDS))
        except OffsetOutOfRangeError as gap:
            note(f"{gap}; going on from the nearest record", "error")
            whole = False
            continue
        if not records:
            break
        await write_out(b"\n".join(map(render, records)) + b"\n")
        left -= len(records)
    return whole


def note_if_past_the_end(replay: "Replay", since: str | None) -> None:
    """A year, a date without hyphens and an epoch time are all read as offsets, and would just find nothing."""
    from logbroker.client.replay import spans_of

    spans = spans_of(replay).values()
    if since and since.isdecimal() and spans and all(start > end for start, end in spans):
        note(f"--from {since} is an offset, and past the end; a time is written like 2026-01-31T09:00")


async def _note_if_resuming(lb: "Client", group: str, topic: str) -> None:
    if any(each.name == group for each in await lb.list_groups()):
        offsets = (await lb.describe_group(group)).offsets
        if any(each.topic == topic and each.committed is not None for each in offsets):
            note(f"group {group} goes on from where it stopped, not from --from; `lb group reset` moves it")
