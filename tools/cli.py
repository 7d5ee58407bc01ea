"""The `lb` app, and the one place where an error becomes a message and an exit status."""

import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from logbroker.tools import acl, cluster, group, passwords, queue, quota, topic, user
from logbroker.tools.backup import backup, restore
from logbroker.tools.completion import scripts
from logbroker.tools.completion.answer import answer
from logbroker.tools.consume import consume
from logbroker.tools.demo import demo
from logbroker.tools.export import export
from logbroker.tools.failure import Failure
from logbroker.tools.lag import lag, top
from logbroker.tools.produce import produce
from logbroker.tools.serve import serve
from logbroker.tools.terminal import printable, say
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


def main() -> NoReturn:
    passwords.hide()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may be beyond the locale's characters.
    try:
        command = typer.main.get_command(app)
        match sys.argv[1:]:
            case ["__complete", line, *bash_word]:
                status: int | None = answer(command, line, *bash_word[:1])
            case [*names, "-h" | "--help"] if text := _help(command, names):
                print(text)
                status = 0
            case arguments:
                status = command.main(arguments or ["--help"], "lb", standalone_mode=False)
        if sys.stdout:
            sys.stdout.flush()
    except (Exception, BaseExceptionGroup, KeyboardInterrupt) as error:
        if (status := _report(error)) is None:
            raise
    sys.exit(status)


def _help(command: Any, names: list[str]) -> str | None:
    """To parse its way down to a command, typer would load pydantic, which takes as long as all the rest."""
    context = typer.Context(command, info_name="lb", **command.context_settings)
    for name in names:
        if not (command := getattr(command, "commands", {}).get(name)):
            return None
        context = typer.Context(command, context, name)
    return context.get_help()


def _report(error: BaseException) -> int | None:
    """Says what went wrong and returns the exit status, or None for a bug, whose traceback is worth seeing."""
    match error:
        case BaseExceptionGroup():
            return _report(error.exceptions[0])
        case KeyboardInterrupt():
            return 128 + signal.SIGINT
        case BrokenPipeError():
            # Python flushes stdout once more at exit, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        case Failure():
            _say(error.cause, error.advice)
        case typer.TyperException():
            context = getattr(error, "ctx", None)
            _say(error.format_message(), f"See `{context.command_path if context else 'lb'} --help`.")
            return error.exit_code
        case typer.Abort():
            _say("stopped; nothing was changed")
        case OSError():
            _say(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
        case _:
            return None
    return 1


def _say(cause: str, advice: str | None = None) -> None:
    print("error:", printable(cause), file=sys.stderr)
    if advice:
        print(printable(advice), file=sys.stderr)
