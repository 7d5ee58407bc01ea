"""The flags that the client commands share, and how their values are read."""

import re
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeAlias, TypeVar

import typer

from logbroker.tools.failure import Failure
from logbroker.tools.terminal import printable

if TYPE_CHECKING:
    from logbroker import Client

T = TypeVar("T")

DEFAULT_BOOTSTRAP = "127.0.0.1:9092"
DEFAULT_TIMEOUT = "60s"
POSITION_FORMS = "earliest, latest, an offset, an ISO 8601 time, or a duration (that long ago)"

Bootstrap: TypeAlias = Annotated[
    str, typer.Option("--bootstrap", "-b", envvar="LB_BOOTSTRAP", metavar="HOST:PORT,...", help="Where a broker is.")
]
Timeout: TypeAlias = Annotated[
    str,
    typer.Option("--timeout", envvar="LB_TIMEOUT", metavar="DURATION", help="How long to wait for a lost broker."),
]
AsJson: TypeAlias = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes: TypeAlias = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
OnePartition: TypeAlias = Annotated[
    int | None, typer.Option("--partition", min=0, metavar="P", help="Only this partition.")
]

_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Reads `64MB` (powers of 1000) and `1GiB` (powers of 1024) as bytes."""
    if not (size := _SIZE.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a size such as 64MB or 1GiB")
    power = "kmgt".index(size[2].lower()) + 1 if size[2] else 0
    unit: int = (1024 if size[3] else 1000) ** power
    return round(float(size[1]) * unit)


def parse_settings(pairs: list[str]) -> dict[str, str]:
    """Reads `NAME=VALUE` pairs. A name in `.ms` also takes a duration, and one in `.bytes` a size."""
    from logbroker.client.times import parse_duration

    settings = {}
    for pair in pairs:
        name, equals, value = map(str.strip, pair.partition("="))
        try:
            if not name or not equals:
                raise ValueError("a setting is written NAME=VALUE")
            if name.endswith(".ms") and not value.lstrip("-").isdecimal():
                value = str(round(parse_duration(value).total_seconds() * 1000))
            elif name.endswith(".bytes") and not value.lstrip("-").isdecimal():
                value = str(parse_size(value))
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint=repr(pair)) from None
        settings[name] = value
    return settings


def check_position(text: str | None) -> str | None:
    """A flag's callback, so that a mistake is reported before any question is asked or broker called."""
    if text is not None:
        from logbroker.client.times import parse_position

        try:
            parse_position(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
    return text


def check_duration(text: str | None) -> str | None:
    """A flag's callback, like `check_position`."""
    if text is not None:
        from logbroker.client.times import parse_duration

        try:
            parse_duration(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
    return text


def confirm(action: str, yes: bool) -> None:
    """Returns only if the user agrees to `action`, such as "delete topic orders"."""
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise Failure(f"this would {action}, and there is no terminal to ask on", "Pass --yes to go ahead.")
    typer.confirm(printable(f"{action[0].upper()}{action[1:]}?"), abort=True, err=True)


def run(bootstrap: str, timeout: str, work: "Callable[[Client], Awaitable[T]]") -> T:
    """`session.run`, imported only now."""
    from logbroker.tools import session

    return session.run(bootstrap, timeout, work)
