"""`lb serve` as typer knows it, for help, completion and the command lines that `serving/reading.py` leaves."""

from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer

from logbroker.tools.serving.flags import DECLARED, HINTS, KINDS, MAX_NUMBER, Flags, option
from logbroker.tools.serving.reading import read_file


def serve(**given: Any) -> None:
    """Run a broker. SIGTERM or Ctrl-C finishes the writes in flight and stops it."""
    from logbroker.tools.serving import launching

    launching.launch(Flags(**given))


def _take_defaults(context: typer.Context, path: Path | None) -> Path | None:
    """As defaults, the file's values lose to flags and variables."""
    if path is not None:
        context.default_map = read_file(path)
    return path


def _parameter(name: str) -> Parameter:
    flag = DECLARED[name]
    more: dict[str, Any] = {"min": 0, "max": MAX_NUMBER} if KINDS[name] is int else {}
    if name == "config":
        more = {"callback": _take_defaults, "is_eager": True}
    info = typer.Option(option(name), envvar=flag.variable, metavar=flag.metavar, help=flag.help, **more)
    default = Flags._field_defaults[name]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[HINTS[name], info])


vars(serve)["__signature__"] = Signature([_parameter(name) for name in DECLARED])
