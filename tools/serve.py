"""`lb serve`: run a broker until it is told to stop."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from logbroker.tools.failure import Failure

_FILE_SETTINGS = {"data_dir": str, "listen": str, "advertise": str, "no_auth": bool}


def _read_config(context: typer.Context, path: Path | None) -> None:
    """Makes the file's values the defaults, so that flags and variables win over them."""
    if path is None:
        return
    import tomllib

    try:
        given = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise Failure(f"{path} is not valid TOML: {error}") from None
    context.default_map = {}
    for key, value in given.items():
        if (kind := _FILE_SETTINGS.get(name := key.replace("-", "_"))) is None:
            names = ", ".join(name.replace("_", "-") for name in _FILE_SETTINGS)
            raise Failure(f"{path}: there is no setting {key!r}", f"The settings are {names}.")
        if not isinstance(value, kind):
            raise Failure(f"{path}: {key} must be {'true or false' if kind is bool else 'text in quotes'}")
        context.default_map[name] = value


def _address(flag: str, text: str, least_port: int) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    host = host.removeprefix("[").removesuffix("]")
    if not (host.isascii() and 0 < len(host) < 256 and port.isdecimal() and least_port <= int(port[:6]) < 2**16):
        raise typer.BadParameter(f"{text!r} is not HOST:PORT", param_hint=flag)
    return host, int(port)


def serve(
    data_dir: Annotated[
        Path, typer.Option(envvar="LB_DATA_DIR", metavar="DIR", help="Where records are kept. Created if missing.")
    ] = Path("data"),
    listen: Annotated[
        str, typer.Option(envvar="LB_LISTEN", metavar="HOST:PORT", help="Port 0 picks a free one.")
    ] = "127.0.0.1:9092",
    advertise: Annotated[
        str | None,
        typer.Option(envvar="LB_ADVERTISE", metavar="HOST:PORT", help="The address that clients are told to use."),
    ] = None,
    no_auth: Annotated[
        bool,
        typer.Option("--no-auth", envvar="LB_NO_AUTH", help="Listen beyond loopback, open to all who can connect."),
    ] = False,
    config: Annotated[
        Path | None,
        typer.Option(
            envvar="LB_CONFIG", metavar="FILE", callback=_read_config, is_eager=True, help="TOML with the names above."
        ),
    ] = None,
) -> None:
    """Run a broker. SIGTERM or Ctrl-C finishes the writes in flight and stops it."""
    listen_at = _address("--listen", listen, least_port=0)
    advertise_as = None if advertise is None else _address("--advertise", advertise, least_port=1)
    if advertise_as and advertise_as[0] in ("0.0.0.0", "::"):
        raise typer.BadParameter("clients cannot connect to a wildcard; name this machine", param_hint="--advertise")
    if not (no_auth or _is_loopback(listen_at[0])):
        advice = "Pass --no-auth if all who can reach that address may read, write and delete every topic."
        raise Failure(f"will not listen on {listen}: it is beyond loopback, and nobody would need to log in", advice)

    import trio

    _prepare_process()
    trio.run(_run, data_dir, listen_at, advertise_as)


def _is_loopback(host: str) -> bool:
    import ipaddress
    import socket

    try:
        return all(ipaddress.ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(host, None))
    except (socket.gaierror, UnicodeError):
        raise Failure(f"cannot listen on {host}: no such host", "Pass another --listen.") from None


def _prepare_process() -> None:
    import logging
    import resource

    from logbroker.tools.terminal import printable

    class OneLine(logging.Formatter):
        def formatMessage(self, record: logging.LogRecord) -> str:
            return printable(super().formatMessage(record))  # Messages quote what clients sent.

    handler = logging.StreamHandler()
    handler.setFormatter(OneLine("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    with suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


async def _run(data_dir: Path, listen: tuple[str, int], advertise: tuple[str, int] | None) -> None:
    import gc
    import signal

    import trio

    from logbroker.broker import Config, open_broker
    from logbroker.metadata.store import CannotServe
    from logbroker.server.network import Address
    from logbroker.wire import kernel

    if not kernel.COMPILED:
        _say("running on the slow path: there is no compiled kernel. Install a C compiler, then logbroker again.")
    config = Config(data_dir, Address(*listen), Address(*advertise) if advertise else None)
    try:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with open_broker(config) as broker:
                gc.freeze()  # The collector need never walk what start-up built.
                _say(f"logbroker is listening on {broker.listening} with its data in {data_dir}")
                await anext(signals)
    except CannotServe as error:
        raise Failure(str(error), error.advice) from None
    _say("stopped")


def _say(text: str) -> None:
    with suppress(OSError):  # The log may be on the very disk that is full.
        print(text, file=sys.stderr, flush=True)
