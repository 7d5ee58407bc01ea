"""The typer app, which names every command."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from logbroker.tools import acl, cluster, group, queue, quota, topic, user
from logbroker.tools.backup import backup, restore
from logbroker.tools.completion import scripts
from logbroker.tools.completion.answer import answer
from logbroker.tools.consume import consume
from logbroker.tools.demo import demo
from logbroker.tools.export import export
from logbroker.tools.failure import Failure, first_cause
from logbroker.tools.lag import lag, top
from logbroker.tools.produce import produce
from logbroker.tools.serve import serve
from logbroker.tools.terminal import say
from logbroker.tools.verify import verify
from logbroker.tools.work import WorkCommand, work

# Plain help: drawing it with rich would double the time that `lb --help` takes.
app = typer.Typer(rich_markup_mode=None, add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})


@app.callback(invoke_without_command=True)
def lb(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the release.")] = False,
    install: Annotated[bool, typer.Option("--install-completion", help="Set up Tab completion in the shell.")] = False,
    show: Annotated[bool, typer.Option("--show-completion", help="Print the script that does so.")] = False,
    shell: Annotated[
        str | None, typer.Option("--shell", metavar="NAME", help="bash, zsh or fish.  [default: from $SHELL]")
    ] = None,
) -> None:
    """A durable, partitioned commit log that Kafka clients use unchanged."""
    if version + install + show + bool(context.invoked_subcommand) != 1:
        raise typer.BadParameter("give one command, or one of --version, --install-completion and --show-completion")
    shell = shell or Path(os.environ.get("SHELL", "")).name
    if version:
        from importlib import metadata

        say(f"lb {metadata.version('logbroker')}")
    elif install:
        say(f"Installed completion for {shell} in {scripts.install(shell)}. It works in each new shell.")
    elif show:
        print(scripts.script(shell), end="")


app.command()(serve)
app.command()(produce)
app.command()(consume)
app.command()(export)
app.command(cls=WorkCommand)(work)
app.command()(demo)
app.command()(lag)
app.command()(top)
app.command()(verify)
app.command()(backup)
app.command()(restore)
app.add_typer(topic.app, name="topic")
app.add_typer(group.app, name="group")
app.add_typer(queue.app, name="queue")
app.add_typer(quota.app, name="quota")
app.add_typer(user.app, name="user")
app.add_typer(acl.app, name="acl")
app.add_typer(cluster.app, name="cluster")


def run(arguments: list[str]) -> int | None:
    """Returns the exit status. typer's own errors leave as Failure."""
    command = typer.main.get_command(app)
    try:
        match arguments:
            case ["__complete", line, *bash_word]:
                return answer(command, line, *bash_word[:1])
            case [*names, "-h" | "--help"] if text := _help(command, names):
                print(text)
                return 0
        status: int | None = command.main(arguments or ["--help"], "lb", standalone_mode=False)
        return status
    except (Exception, BaseExceptionGroup) as error:
        match first_cause(error):
            case typer.TyperException() as cause:
                context = getattr(cause, "ctx", None)
                failure = Failure(cause.format_message(), f"See `{context.command_path if context else 'lb'} --help`.")
                failure.exit_status = cause.exit_code
                raise failure from None
            case typer.Abort():
                raise Failure("stopped; nothing was changed") from None
        raise


def _help(command: Any, names: list[str]) -> str | None:
    """To parse its way down to a command, typer would load pydantic, which takes as long as all the rest."""
    context = typer.Context(command, info_name="lb", **command.context_settings)
    for name in names:
        if not (command := getattr(command, "commands", {}).get(name)):
            return None
        context = typer.Context(command, context, name)
    return context.get_help()
