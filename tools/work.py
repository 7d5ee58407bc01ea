"""`lb work`."""

import re
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from logbroker.tools.options import DEFAULT_BOOTSTRAP, DEFAULT_TIMEOUT, Bootstrap, Timeout, check_duration


class WorkCommand(TyperCommand):
    """Keeps what follows `--` apart, so that no word of a command is taken for a function or a queue."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "QUEUE", "(MODULE:FUNCTION | -- COMMAND...)"]


def work(
    context: typer.Context,
    queue: Annotated[str, typer.Argument(metavar="QUEUE", help="The queue; it is created if missing.")],
    function: Annotated[
        str | None, typer.Argument(metavar="MODULE:FUNCTION", help="A Python function, async or plain.")
    ] = None,
    workers: Annotated[
        str, typer.Option("--workers", metavar="MIN..MAX", help="How many jobs to run at once: a number, or a range.")
    ] = "1",
    until_empty: Annotated[
        bool, typer.Option("--until-empty", help="End once no job is waiting, delayed or running.")
    ] = False,
    grace: Annotated[
        str,
        typer.Option(
            "--grace", metavar="DURATION", callback=check_duration, help="How long jobs may run on after a signal."
        ),
    ] = "30s",
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Run a function or a command for each job of a queue.

    A function is given the job, and fails it by raising. A command gets the job's value on stdin and the rest in
    LB_JOB_* variables. Its exit status 0 means done, 65 rejects the job, and any other has it tried again.
    """
    command: list[str] = context.meta["command"]
    if (function is None) == (not command):
        raise typer.BadParameter("give either MODULE:FUNCTION, or -- and then a command")
    counts = re.fullmatch(r"(\d{1,9})(?:\.\.(\d{1,9}))?", workers)
    least, most = (int(counts[1]), int(counts[2] or counts[1])) if counts else (0, 0)
    if not most or least > most:
        problem = f"{workers!r} is not a number from 1 up, or a range such as 2..16"
        raise typer.BadParameter(problem, param_hint="--workers")

    from logbroker.client.times import parse_duration
    from logbroker.tools.working.shift import Plan, work_through

    plan = Plan(queue, (least, most), until_empty, parse_duration(grace).total_seconds())
    work_through(plan, command if function is None else function, bootstrap, timeout)
