"""`lb topic`."""

from typing import Annotated, TypeAlias

import typer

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
    parse_settings,
    run,
)
from logbroker.tools.terminal import counted, print_json, print_table, say

Name: TypeAlias = Annotated[str, typer.Argument(metavar="NAME", help="The topic.")]

app = typer.Typer(help="Create, inspect, change and delete topics.")


@app.command()
def create(
    name: Name,
    partitions: Annotated[
        int | None, typer.Option("--partitions", "-p", min=1, metavar="N", help="How many partitions.")
    ] = None,
    replicas: Annotated[
        int | None, typer.Option("--replicas", "-r", min=1, metavar="N", help="Copies of each.")
    ] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--set", metavar="K=V", help="A setting, as in retention.ms=7d.")
    ] = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Create a topic. What is left out takes the broker's default."""
    settings = parse_settings(pairs or [])
    run(
        bootstrap,
        timeout,
        lambda lb: lb.create_topic(name, partitions=partitions, replicas=replicas, settings=settings),
    )
    say(f"Created topic {name} with {counted(partitions, 'partition')}." if partitions else f"Created topic {name}.")


@app.command("list")
def list_topics(
    as_json: AsJson = False, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT
) -> None:
    """List the topics."""
    topics = run(bootstrap, timeout, lambda lb: lb.list_topics())
    if as_json:
        print_json(topics)
    else:
        print_table(["topic", "partitions", "replicas"], [(t.name, t.partitions, t.replicas) for t in topics])


@app.command()
def describe(
    name: Name,
    defaults: Annotated[bool, typer.Option("--defaults", help="Also show the settings left at their default.")] = False,
    as_json: AsJson = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Show a topic's partitions and settings."""
    topic = run(bootstrap, timeout, lambda lb: lb.describe_topic(name))
    if as_json:
        print_json(topic)
        return
    print_table(
        ["partition", "leader", "replicas", "in-sync", "start", "end"],
        [(p.partition, p.leader, p.replicas, p.in_sync, p.start_offset, p.end_offset) for p in topic.partitions],
    )
    settings = [(key, value, "topic") for key, value in topic.settings.items()]
    settings += [(key, value, "default") for key, value in topic.defaults.items() if defaults]
    if settings:
        print()
        print_table(["setting", "value", "source"], settings)
    if topic.closed:
        print()
        say(f"Closed: {topic.closed}")
    if topic.dropped:
        print()
        say(f"Dropped {counted(topic.dropped, 'unprocessed record')} at the backlog limit.")


@app.command("set")
def set_settings(
    name: Name,
    pairs: Annotated[list[str] | None, typer.Argument(metavar="K=V", help="Settings, as in retention.ms=7d.")] = None,
    unset: Annotated[
        list[str] | None, typer.Option("--unset", metavar="K", help="Put a setting back to its default.")
    ] = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Change some of a topic's settings."""
    if not (changes := {**dict.fromkeys(unset or []), **parse_settings(pairs or [])}):
        raise typer.BadParameter("give a K=V to set, or --unset K")
    run(bootstrap, timeout, lambda lb: lb.configure_topic(name, changes))
    for key, value in changes.items():
        say(f"Set {key} to {'its default' if value is None else value}.")


@app.command()
def grow(
    name: Name,
    partitions: Annotated[int, typer.Option("--partitions", "-p", min=1, metavar="N", help="The new total.")],
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Add partitions. Most keys then go to another partition than before."""
    run(bootstrap, timeout, lambda lb: lb.grow_topic(name, partitions))
    say(f"Topic {name} now has {counted(partitions, 'partition')}.")


@app.command()
def trim(
    name: Name,
    before: Annotated[
        str, typer.Option("--before", metavar="POSITION", callback=check_position, help=f"One of {POSITION_FORMS}.")
    ],
    partition: OnePartition = None,
    yes: Yes = False,
    as_json: AsJson = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Delete the records before a position."""
    where = f"topic {name}" if partition is None else f"topic {name}, partition {partition}"
    confirm(f"delete the records before {before} in {where}", yes)
    starts = run(bootstrap, timeout, lambda lb: lb.trim_topic(name, before, partition=partition))
    if as_json:
        print_json([{"partition": index, "start_offset": start} for index, start in starts.items()])
    else:
        print_table(["partition", "start"], starts.items())


@app.command()
def close(
    name: Name,
    reason: Annotated[str, typer.Option("--reason", metavar="TEXT", help="What producers and tickets are told.")],
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Refuse new records, with a reason. Reading goes on."""
    if not reason.strip():
        raise typer.BadParameter("it cannot be blank", param_hint="--reason")
    run(bootstrap, timeout, lambda lb: lb.close_topic(name, reason))
    say(f"Closed topic {name}.")


@app.command("open")
def reopen(name: Name, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT) -> None:
    """Take new records again."""
    run(bootstrap, timeout, lambda lb: lb.open_topic(name))
    say(f"Opened topic {name}.")


@app.command()
def delete(
    name: Name, yes: Yes = False, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT
) -> None:
    """Delete a topic and all its records."""
    confirm(f"delete topic {name} and all its records", yes)
    run(bootstrap, timeout, lambda lb: lb.delete_topic(name))
    say(f"Deleted topic {name}.")
