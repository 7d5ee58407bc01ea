"""What may come next on a command line. A parameter's metavar says which kind of value it takes."""

import os
from typing import Any, Literal

import typer

from logbroker.tools import queue
from logbroker.tools.options import DEFAULT_BOOTSTRAP

_PATIENCE_S = 2
_PATHS = ("FILE", "DIR", "OUT", "SRC", "DEST")


def candidates(command: Any, words: list[str], start: str) -> list[str] | None:
    """The words that begin with `start` and may follow `words`, or None if a file's name does."""
    given: dict[str, str] = {}
    path: list[str] = []
    awaiting, position = None, 0
    if words[:1] == ["work"] and "--" in words:
        return None  # The rest is some other program's.
    for word in words:
        flag, equals, value = word.partition("=")
        if awaiting:
            given[awaiting.name], awaiting = word, None
        elif word.startswith("-") and word != "-":
            if (option := _taking_value(command, flag)) and equals:
                given[option.name] = value
            else:
                awaiting = option
        elif word in getattr(command, "commands", ()):
            command = command.commands[word]
            path.append(word)
        else:
            position += 1

    lead = ""
    if not awaiting and start.startswith("-"):
        flag, equals, _ = start.partition("=")
        if not equals:
            flags = ["--help", *(name for each in command.params for name in each.opts if name.startswith("--"))]
            return [name for name in flags if name.startswith(start)]
        if not (parameter := _taking_value(command, flag)):
            return []
        lead = flag + equals
    elif not awaiting and hasattr(command, "commands"):
        return [name for name in command.commands if name.startswith(start) and not position]
    else:
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        if not (parameter := awaiting or next(iter(arguments[position:]), None)):
            return []

    bootstrap = given.get("bootstrap") or os.environ.get("LB_BOOTSTRAP") or DEFAULT_BOOTSTRAP
    match parameter.metavar, path:
        case ("TOPIC" | "T", _):
            values = _ask_broker(bootstrap, "topic")
        case ("G", _):
            values = _ask_broker(bootstrap, "group")
        case ("GROUP", _):
            values = sorted({*_ask_broker(bootstrap, "group"), *_ask_broker(bootstrap, "queue")})
        case ("QUEUE", _):
            values = _ask_broker(bootstrap, "queue")
        case ("SETTING", ["queue", _]):
            values = list(queue.SETTINGS)
        case ("NAME", [("topic" | "group" | "queue") as kind, action]) if action != "create":
            values = _ask_broker(bootstrap, kind)
        case ("POSITION", _):
            values = ["earliest", "latest"]
        case (metavar, _) if metavar in _PATHS:
            return None
        case _:
            values = [choice.value for choice in parameter.shell_complete(typer.Context(command), "")]
    return [word for value in values if (word := lead + value).startswith(start)]


def _taking_value(command: Any, flag: str) -> Any:
    return next((each for each in command.params if flag in each.opts and not each.is_flag), None)


def _ask_broker(bootstrap: str, kind: Literal["topic", "group", "queue"]) -> list[str]:
    """The names that are safe to put on a command line, or none if the broker does not answer soon."""
    import trio

    from logbroker.client.errors import LogbrokerError
    from logbroker.tools.failure import Failure
    from logbroker.tools.session import connected

    async def names() -> list[str]:
        with trio.move_on_after(_PATIENCE_S):
            async with connected(bootstrap, "60s") as lb:
                return [each.name for each in await getattr(lb, f"list_{kind}s")()]
        return []

    try:
        found = trio.run(names)
    except (LogbrokerError, ValueError, Failure):
        return []
    # No quoting keeps a control character from the terminal, or `--yes` from being read as a flag.
    return [name for name in found if name.isprintable() and not name.startswith("-")]
