"""`lb queue`."""

import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

import typer

from logbroker.tools.failure import Failure
from logbroker.tools.options import (
    DEFAULT_BOOTSTRAP,
    DEFAULT_TIMEOUT,
    AsJson,
    Bootstrap,
    Timeout,
    Yes,
    check_duration,
    confirm,
)
from logbroker.tools.terminal import counted, note, print_json, print_table, say, spell_duration

if TYPE_CHECKING:
    from logbroker import Client, QueueInfo

T = TypeVar("T")

SETTINGS = (
    "attempts", "retry-after", "max-retry-after", "visibility", "dead-letter", "match", "combine", "rate",
    "heavy-fan-out", "max-waiting",
)  # fmt: skip


def _duration(flag: str, meaning: str) -> Any:
    return typer.Option(flag, metavar="DURATION", callback=check_duration, help=meaning)


Name: TypeAlias = Annotated[str, typer.Argument(metavar="NAME", help="The queue.")]
Lanes: TypeAlias = Annotated[
    list[str] | None, typer.Option("--topic", metavar="T", help="A lane; repeat it for more, the highest first.")
]
Attempts: TypeAlias = Annotated[
    int | None, typer.Option("--attempts", min=1, metavar="N", help="Tries before a job becomes a dead letter.")
]
RetryAfter: TypeAlias = Annotated[
    str | None, _duration("--retry-after", "The wait after a first failure; it doubles with each.")
]
MaxRetryAfter: TypeAlias = Annotated[str | None, _duration("--max-retry-after", "Where the doubling stops.")]
Visibility: TypeAlias = Annotated[str | None, _duration("--visibility", "How long a silent worker keeps a job.")]
DeadLetter: TypeAlias = Annotated[
    str | None, typer.Option("--dead-letter", metavar="T", help="The topic for jobs that fail for good.")
]
Match: TypeAlias = Annotated[
    str | None, typer.Option("--match", metavar="PATTERN", help="Only keys that fit, as in farm.*.alarm or farm.#.")
]
Combine: TypeAlias = Annotated[str | None, _duration("--combine", "Writes to one key within this become one job.")]
Rate: TypeAlias = Annotated[
    int | None, typer.Option("--rate", min=0, metavar="N", help="The most jobs to hand out in a second.")
]
HeavyFanOut: TypeAlias = Annotated[
    int | None, typer.Option("--heavy-fan-out", min=1, metavar="N", help="A larger fan-out goes to the lowest lane.")
]
MaxWaiting: TypeAlias = Annotated[
    int | None, typer.Option("--max-waiting", min=0, metavar="N", help="Refuse new jobs while this many wait.")
]

app = typer.Typer(help="Create, fill, inspect and delete work queues.")


@app.command()
def create(
    name: Name,
    topics: Lanes = None,
    attempts: Attempts = None,
    retry_after: RetryAfter = None,
    max_retry_after: MaxRetryAfter = None,
    visibility: Visibility = None,
    dead_letter: DeadLetter = None,
    match: Match = None,
    combine: Combine = None,
    rate: Rate = None,
    heavy_fan_out: HeavyFanOut = None,
    max_waiting: MaxWaiting = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Create a queue, and the topics that it lacks.

    Without --topic it gets a topic of its own name. Records that its topics already hold are jobs too.
    """
    given = _given(
        attempts,
        retry_after,
        max_retry_after,
        visibility,
        dead_letter,
        match,
        combine,
        rate,
        heavy_fan_out,
        max_waiting,
    )
    _run(bootstrap, timeout, lambda lb: lb.create_queue(name, topics=topics or None, **given))
    say(f"Created queue {name}.")


@app.command("list")
def list_queues(
    as_json: AsJson = False, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT
) -> None:
    """List the queues, and count their jobs."""
    queues = _run(bootstrap, timeout, lambda lb: lb.list_queues())
    if as_json:
        print_json(queues)
    else:
        print_table(
            ["queue", "waiting", "delayed", "running", "dead", "workers"],
            [(q.name, q.waiting, q.delayed, q.running, q.dead, q.workers) for q in queues],
        )
    for queue in queues:
        _note_if_uncounted(queue)


@app.command()
def describe(
    name: Name, as_json: AsJson = False, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT
) -> None:
    """Show a queue's jobs, lanes and settings."""
    queue = _run(bootstrap, timeout, lambda lb: lb.describe_queue(name))
    _note_if_uncounted(queue)
    if as_json:
        print_json(queue)
        return
    say(f"Queue {name}: {queue.waiting:,} waiting, {queue.delayed:,} delayed, {queue.running:,} running, "
        f"{queue.dead:,} dead; {counted(queue.workers, 'worker')}, {queue.jobs_per_s:,.1f} jobs a second.")  # fmt: skip
    print()
    print_table(
        ["topic", "partition", "waiting", "delayed", "running"],
        [(p.topic, p.partition, p.waiting, p.delayed, p.running) for p in queue.partitions],
    )
    print()
    shown = {"topics": queue.topics, **{flag: _shown(queue, flag) for flag in SETTINGS}}
    print_table(["setting", "value"], shown.items())


@app.command("set")
def set_settings(
    name: Name,
    topics: Lanes = None,
    attempts: Attempts = None,
    retry_after: RetryAfter = None,
    max_retry_after: MaxRetryAfter = None,
    visibility: Visibility = None,
    dead_letter: DeadLetter = None,
    match: Match = None,
    combine: Combine = None,
    rate: Rate = None,
    heavy_fan_out: HeavyFanOut = None,
    max_waiting: MaxWaiting = None,
    unset: Annotated[
        list[str] | None,
        typer.Option("--unset", metavar="SETTING", help="Put a setting, such as rate, back to its default."),
    ] = None,
    yes: Yes = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Change some of a queue's settings. The --topic flags together replace its lanes."""
    given = _given(
        attempts,
        retry_after,
        max_retry_after,
        visibility,
        dead_letter,
        match,
        combine,
        rate,
        heavy_fan_out,
        max_waiting,
    )
    for flag in unset or ():
        if flag not in SETTINGS:
            raise typer.BadParameter(f"{flag!r} is not one of {', '.join(SETTINGS)}", param_hint="--unset")
    if not (topics or given or unset):
        raise typer.BadParameter("give a setting to change, such as --attempts 3, or --unset SETTING")
    if topics:
        before = _run(bootstrap, timeout, lambda lb: lb.describe_queue(name))
        busy = {p.topic for p in before.partitions if p.waiting or p.delayed or p.running}
        if dropped := sorted(busy - {*topics}):
            confirm(f"take {', '.join(dropped)} out of the lanes of queue {name}, with jobs not yet done", yes)
    reset = [flag.replace("-", "_") for flag in unset or ()]
    _run(bootstrap, timeout, lambda lb: lb.configure_queue(name, topics=topics or None, reset=reset, **given))
    say(f"Changed queue {name}.")


@app.command()
def put(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The queue; it is created if missing.")],
    value: Annotated[
        str | None, typer.Argument(metavar="VALUE", help="The job.  [default: one for each line of stdin]")
    ] = None,
    key: Annotated[str | None, typer.Option("--key", metavar="K", help="Each job's key.")] = None,
    delay: Annotated[str | None, _duration("--delay", "Do not hand it out for this long.")] = None,
    topic: Annotated[str | None, typer.Option("--topic", metavar="T", help="The lane.  [default: the highest]")] = None,
    as_text: Annotated[bool, typer.Option("--text", help="Store it as text, even if it looks like JSON.")] = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Add jobs, and print each one's ticket once it is stored.

    A JSON object or array is stored as JSON, and anything else as text.
    """
    if value is None and sys.stdin is None:
        raise Failure("no value is given, and stdin is closed")

    from logbroker.tools.loading.jobs import Putting

    putting = Putting(name, None if key is None else os.fsencode(key), delay, topic, as_text)
    _run(bootstrap, timeout, putting.put_lines if value is None else partial(putting.put_one, value))


@app.command()
def position(
    name: Name,
    ticket: Annotated[str, typer.Argument(metavar="TICKET", help="As `lb queue put` printed it.")],
    as_json: AsJson = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Show a job's place in line, and its expected wait."""
    place = _run(bootstrap, timeout, lambda lb: lb.queue(name).ticket(ticket).position())
    if as_json:
        print_json(place)
    else:
        wait = None if place.wait_s is None else spell_duration(round(place.wait_s, 1 if place.wait_s < 10 else 0))
        print_table(["state", "ahead", "wait"], [(place.state, place.ahead, wait)])
        if place.closed:
            say(f"Closed to new jobs: {place.closed}")


@app.command()
def dead(
    name: Name,
    every: Annotated[bool, typer.Option("--all", help="Also those that have been redriven.")] = False,
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-n", min=1, metavar="N", help="Stop after N.  [default: 100, or all with --json]"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each one whole, as a line of JSON.")] = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Show the jobs that were rejected or ran out of attempts."""
    from logbroker.tools import dead_letters

    show = dead_letters.print_as_json if as_json else dead_letters.print_as_table
    _run(bootstrap, timeout, lambda lb: show(lb.queue(name).dead(all=every), limit))


@app.command()
def redrive(
    name: Name,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=1, metavar="N", help="Only the first N.")] = None,
    as_json: AsJson = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Send a queue's dead letters back to it, with fresh attempts."""
    count = _run(bootstrap, timeout, lambda lb: lb.queue(name).redrive(limit=limit))
    if as_json:
        print_json({"queue": name, "redriven": count})
    else:
        say(f"Sent {counted(count, 'job')} back to queue {name}.")


@app.command()
def delete(
    name: Name, yes: Yes = False, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT
) -> None:
    """Delete a queue that has no workers. Its topics stay."""
    confirm(f"delete queue {name} and forget which of its jobs are done", yes)
    _run(bootstrap, timeout, lambda lb: lb.delete_queue(name))
    say(f"Deleted queue {name}. Its topics stay until `lb topic delete` removes them.")


def _run(bootstrap: str, timeout: str, work: "Callable[[Client], Awaitable[T]]") -> T:
    from logbroker.tools import advice, session

    return session.run(bootstrap, timeout, work, advice.QUEUE_ADVICE)


def _given(*values: object) -> dict[str, Any]:
    """Takes a value for each of SETTINGS, and gives the client's arguments for those that are set."""
    return {flag.replace("-", "_"): value for flag, value in zip(SETTINGS, values, strict=True) if value is not None}


def _shown(queue: "QueueInfo", flag: str) -> object:
    field = flag.replace("-", "_")
    if hasattr(queue, field):
        return getattr(queue, field)
    seconds = getattr(queue, f"{field}_s")
    return None if seconds is None else spell_duration(seconds)


def _note_if_uncounted(queue: "QueueInfo") -> None:
    if queue.unavailable:
        missing = counted(len(queue.unavailable), "partition")
        note(f"the counts of queue {queue.name} leave out {missing} that no broker serves; see `lb cluster status`")
