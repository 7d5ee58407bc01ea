"""`lb lag` and `lb top`."""

import os
import sys
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from logbroker.tools.failure import Failure
from logbroker.tools.options import DEFAULT_BOOTSTRAP, DEFAULT_TIMEOUT, AsJson, Bootstrap, Timeout, check_duration, run
from logbroker.tools.terminal import note, print_json, print_table
from logbroker.tools.watching.figures import HEADINGS, cells, span

if TYPE_CHECKING:
    from logbroker import Lag

Group: TypeAlias = Annotated[str | None, typer.Argument(metavar="GROUP", help="Only this group or queue.")]

_SHORTEST_INTERVAL_S = 0.1


def lag(
    group: Group = None,
    max_age: Annotated[
        str | None,
        typer.Option(
            "--max-age",
            metavar="DURATION",
            callback=check_duration,
            help="Exit 1 if a record has waited longer, or if that cannot be told.",
        ),
    ] = None,
    as_json: AsJson = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Show how far behind each group and queue is."""
    rows = run(bootstrap, timeout, lambda lb: lb.lag(group))
    if as_json:
        print_json(rows)
    else:
        print_table(HEADINGS, [list(cells(row).values()) for row in rows])
    sys.stdout.flush()  # Ahead of what follows on stderr, where both go to one file.
    partial = [row for row in rows if row.unavailable]
    if max_age is not None:
        _check(rows, partial, max_age)
    elif partial:
        note(f"{_unanswered(partial)}, so those figures are incomplete", "warning")


def top(
    group: Group = None,
    interval: Annotated[
        str, typer.Option("--interval", metavar="DURATION", callback=check_duration, help="How often to ask.")
    ] = "1s",
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = "10s",
) -> None:
    """Watch the lag live, the worst first."""
    if (interval_s := _seconds(interval)) < _SHORTEST_INTERVAL_S:
        raise typer.BadParameter(f"the shortest is {_SHORTEST_INTERVAL_S:g}s", param_hint="'--interval'")
    if not (sys.stdout and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        lag(group, bootstrap=bootstrap, timeout=timeout)
        return
    from logbroker.tools.watching.live import watch

    run(bootstrap, timeout, lambda lb: watch(lb, group, interval_s))


def _check(rows: "list[Lag]", partial: "list[Lag]", max_age: str) -> None:
    limit_s = _seconds(max_age)
    if late := [row for row in rows if row.age_s > limit_s]:
        worst = max(late, key=lambda row: row.age_s)
        others = f" (the worst of {len(late):,})" if len(late) > 1 else ""
        raise Failure(
            f"{worst.kind} {worst.group} is {span(worst.age_s)} behind in {worst.topic}, more than {max_age}{others}",
            f"See `lb {worst.kind} describe`.",
        )
    if partial:
        raise Failure(f"the age cannot be checked: {_unanswered(partial)}", "See `lb cluster status`.")


def _unanswered(partial: "list[Lag]") -> str:
    partitions = sorted({(row.topic, index) for row in partial for index in row.unavailable})
    names = ", ".join(f"{topic}-{index}" for topic, index in partitions[:5])
    return f"no broker answers for {names}" + (f" and {len(partitions) - 5:,} more" if len(partitions) > 5 else "")


def _seconds(duration: str) -> float:
    from logbroker.client.times import parse_duration

    return parse_duration(duration).total_seconds()
