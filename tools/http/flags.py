"""The `--http` flags of `lb serve`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeAlias

import typer

DEFAULT_ADDRESS = "127.0.0.1:9292"

Http: TypeAlias = Annotated[
    str | None,
    typer.Option(
        envvar="LB_HTTP",
        metavar="HOST:PORT|off",
        help=f"The console, metrics and HTTP routes.  [default: {DEFAULT_ADDRESS}]",
    ),
]
AllowOrigin: TypeAlias = Annotated[
    str | None,
    typer.Option(envvar="LB_HTTP_ALLOW_ORIGIN", metavar="URL,...", help="Web sites whose pages may use the routes."),
]
AllowHost: TypeAlias = Annotated[
    str | None,
    typer.Option(envvar="LB_HTTP_ALLOW_HOST", metavar="NAME,...", help="More names by which HTTP callers know it."),
]


@dataclass(frozen=True)
class HttpConfig:
    host: str
    port: int
    is_default: bool
    """Nobody asked for this address, so the broker may do without it."""
    origins: frozenset[str]
    hosts: frozenset[str]
    needs_login: bool = False


def http_config(
    address: tuple[str, int], is_default: bool, origins: str | None, hosts: str | None, advertised_host: str
) -> HttpConfig:
    from logbroker.tools.http.guard import read_host, read_origin

    names = _each(hosts, read_host, "--http-allow-host") | {address[0].lower(), advertised_host.lower()}
    return HttpConfig(*address, is_default, _each(origins, read_origin, "--http-allow-origin"), names)


def _each(text: str | None, read: Callable[[str], str], flag: str) -> frozenset[str]:
    try:
        return frozenset(map(read, text.split(",") if text else ()))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None
