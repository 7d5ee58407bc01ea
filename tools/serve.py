"""`lb serve`: run a broker until it is told to stop."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logbroker.tools import login_flags, passwords, tls_flags
from logbroker.tools.failure import Failure
from logbroker.tools.http import flags

if TYPE_CHECKING:
    from logbroker.broker import Broker, Config, Seams
    from logbroker.server.tls.certificates import Certificates
    from logbroker.tools.http.door import Door, LocalBroker

_FILE_SETTINGS: dict[str, type] = {
    **dict.fromkeys(("data_dir", "listen", "advertise", "rack", "http", "http_allow_origin", "http_allow_host"), str),
    **dict.fromkeys(("log_format", "log_level", *tls_flags.FILE_SETTINGS), str),
    **dict.fromkeys(("auth", "no_auth"), bool),
    "node_id": int,
    **dict.fromkeys(("etcd", "etcd_prefix", "etcd_ca", "etcd_cert", "etcd_key", "etcd_user"), str),
}
_KIND_NAMES = {str: "text in quotes", bool: "true or false", int: "a whole number"}
_ETCD_URL = r"https?://([A-Za-z0-9_][A-Za-z0-9_.-]*|\[[0-9A-Fa-f:]+\]):([0-9]{1,5})"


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
        if type(value) is not kind:
            raise Failure(f"{path}: {key} must be {_KIND_NAMES[kind]}")
        context.default_map[name] = value


def _address(flag: str, text: str, least_port: int) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    host = host.removeprefix("[").removesuffix("]")
    if not (host.isascii() and 0 < len(host) < 256 and port.isdecimal() and least_port <= int(port[:6]) < 2**16):
        raise typer.BadParameter(f"{text!r} is not HOST:PORT", param_hint=flag)
    return host, int(port)


def _endpoints(text: str) -> tuple[str, ...]:
    urls = tuple(dict.fromkeys(url.strip().removesuffix("/") for url in text.split(",")))
    if not all((found := re.fullmatch(_ETCD_URL, url)) and 0 < int(found[2]) < 2**16 for url in urls):
        # Not quoted, because somebody may have put a password in it.
        raise typer.BadParameter("each URL must be http://HOST:PORT or https://HOST:PORT", param_hint="--etcd")
    return urls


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
    http: flags.Http = None,
    http_allow_origin: flags.AllowOrigin = None,
    http_allow_host: flags.AllowHost = None,
    auth: login_flags.Auth = False,
    no_auth: login_flags.NoAuth = False,
    reset_admin_password: login_flags.ResetAdminPassword = False,
    tls_cert: tls_flags.Cert = None,
    tls_key: tls_flags.Key = None,
    tls_ca: tls_flags.Ca = None,
    tls_client_certs: tls_flags.ClientCerts = "none",
    node_id: Annotated[
        int | None,
        typer.Option(
            envvar="LB_NODE_ID", metavar="N", min=0, max=2**31 - 1, help="This broker's own number in its cluster."
        ),
    ] = None,
    rack: Annotated[
        str | None, typer.Option(envvar="LB_RACK", metavar="NAME", help="Replicas are spread over racks.")
    ] = None,
    etcd: Annotated[
        str | None,
        typer.Option(envvar="LB_ETCD", metavar="URL,...", help="Join the cluster whose metadata is in this etcd."),
    ] = None,
    etcd_prefix: Annotated[
        str | None,
        typer.Option(
            envvar="LB_ETCD_PREFIX", metavar="TEXT", help="Lets clusters share one etcd.  [default: logbroker]"
        ),
    ] = None,
    etcd_ca: Annotated[
        Path | None, typer.Option(envvar="LB_ETCD_CA", metavar="FILE", help="Who signed etcd's certificate.")
    ] = None,
    etcd_cert: Annotated[
        Path | None, typer.Option(envvar="LB_ETCD_CERT", metavar="FILE", help="A certificate to show to etcd.")
    ] = None,
    etcd_key: Annotated[
        Path | None, typer.Option(envvar="LB_ETCD_KEY", metavar="FILE", help="That certificate's private key.")
    ] = None,
    etcd_user: Annotated[
        str | None,
        typer.Option(envvar="LB_ETCD_USER", metavar="NAME", help="Log in to etcd, with LB_ETCD_PASSWORD."),
    ] = None,
    log_format: Annotated[
        str, typer.Option(envvar="LB_LOG_FORMAT", metavar="text|json", help="Of the log, which goes to stderr.")
    ] = "text",
    log_level: Annotated[
        str, typer.Option(envvar="LB_LOG_LEVEL", metavar="LEVEL", help="debug, info, warning or error.")
    ] = "info",
    config: Annotated[
        Path | None,
        typer.Option(
            envvar="LB_CONFIG", metavar="FILE", callback=_read_config, is_eager=True, help="TOML with the names above."
        ),
    ] = None,
) -> None:
    """Run a broker. SIGTERM or Ctrl-C finishes the writes in flight and stops it."""
    from logbroker.tools.logs import logging_to_stderr

    with logging_to_stderr(log_format, log_level):
        listen_at = _address("--listen", listen, least_port=0)
        advertise_as = None if advertise is None else _address("--advertise", advertise, least_port=1)
        if advertise_as and advertise_as[0] in ("0.0.0.0", "::"):
            raise typer.BadParameter(
                "clients cannot connect to a wildcard; name this machine", param_hint="--advertise"
            )
        admin_password = login_flags.admin_password(auth, no_auth, reset_admin_password)
        if not (auth or no_auth):
            _require_loopback("--listen", listen, listen_at[0])
        web = None
        if http != "off":
            http_at = _address("--http", flags.DEFAULT_ADDRESS if http is None else http, least_port=0)
            if http and not (auth or no_auth):
                _require_loopback("--http", http, http_at[0])
            known_as = (advertise_as or listen_at)[0]
            web = flags.http_config(http_at, http is None, http_allow_origin, http_allow_host, known_as)
        if etcd is not None and node_id is None:
            raise typer.BadParameter("it needs a --node-id that no other broker has", param_hint="--etcd")
        if rack is not None and not (rack.isprintable() and 0 < len(rack) < 256):
            raise typer.BadParameter("it must be 1 to 255 printable characters", param_hint="--rack")
        tls_flags.check(tls_cert, tls_key, tls_ca, tls_client_certs)

        from dataclasses import replace

        import trio

        from logbroker.broker import Config
        from logbroker.server.login.startup import LoginSetup
        from logbroker.server.network import Address

        seams = _seams(etcd, etcd_prefix, etcd_ca, etcd_cert, etcd_key, etcd_user)
        advertised = Address(*advertise_as) if advertise_as else None
        _raise_file_limit()
        broker = Config(data_dir, Address(*listen_at), advertised, 1 if node_id is None else node_id, rack)
        broker = replace(broker, auth=auth, login_setup=LoginSetup(admin_password, reset_admin_password, no_auth))
        if tls_cert and tls_key:
            tls = _certificates(broker, etcd is not None, tls_cert, tls_key, tls_ca, tls_client_certs)
            broker = replace(broker, tls=tls)
        trio.run(_run, broker, seams, web)


def _certificates(
    config: "Config", has_peers: bool, cert: Path, key: Path, ca: Path | None, client_certs: str
) -> "Certificates":
    from logbroker.broker import reachable
    from logbroker.server.tls.certificates import Certificates, TlsFiles

    name = (config.advertise or reachable(config.listen)).host
    try:
        return Certificates(TlsFiles(cert, key, ca, client_certs), name, has_peers)
    except OSError as error:
        advice = f"Check --tls-cert, --tls-key and --tls-ca. This broker is known as {name}; see docs/tls.md."
        raise Failure(str(error), advice) from None


def _seams(
    urls: str | None, prefix: str | None, ca: Path | None, cert: Path | None, key: Path | None, user: str | None
) -> "Seams":
    from logbroker.broker import Seams, resident_bytes

    if urls is None:
        if prefix or ca or cert or key or user:
            raise typer.BadParameter("the other --etcd-* settings mean nothing without it", param_hint="--etcd")
        return Seams(resident_bytes=resident_bytes)
    endpoints, password = _endpoints(urls), passwords.read("LB_ETCD_PASSWORD")
    if prefix is not None and not re.fullmatch(r"[A-Za-z0-9/._-]{1,200}", prefix):
        raise typer.BadParameter("it must be 1 to 200 letters, digits or any of / . _ -", param_hint="--etcd-prefix")
    if (ca or cert) and not all(url.startswith("https:") for url in endpoints):
        raise typer.BadParameter("certificates are used only with https:// URLs", param_hint="--etcd")
    if key and not cert:
        raise typer.BadParameter("it needs --etcd-cert", param_hint="--etcd-key")
    if bool(user) != bool(password):
        raise typer.BadParameter("give both it and LB_ETCD_PASSWORD, or neither", param_hint="--etcd-user")

    from logbroker.metadata.etcd import EtcdStore
    from logbroker.metadata.etcd_gateway import EtcdConfig

    config = EtcdConfig(endpoints, prefix or "logbroker", ca, cert, key, user, password)
    return Seams(open_shared_store=lambda: EtcdStore(config), resident_bytes=resident_bytes)


def _require_loopback(flag: str, address: str, host: str) -> None:
    from logbroker.broker import is_loopback
    from logbroker.metadata.store import CannotServe

    try:
        if is_loopback(host):
            return
    except CannotServe as error:
        raise Failure(str(error), f"Pass another {flag}.") from None
    advice = "Pass --auth, or --no-auth if all who can reach that address may read, write and delete every topic."
    raise Failure(f"will not listen on {address}: it is beyond loopback, and nobody would need to log in", advice)


def _raise_file_limit() -> None:
    import resource

    with suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


async def _open_door(config: "Config", web: flags.HttpConfig | None) -> "tuple[Config, Door | None, str]":
    """The broker's config less the gateway's share of descriptors, the door, and what to say of it at the start."""
    from dataclasses import replace

    from logbroker.server.network import Address, TcpNetwork
    from logbroker.server.tls.network import TlsNetwork
    from logbroker.tools.http import door

    if web is None:
        return config, None, ""
    network = TlsNetwork(TcpNetwork(), config.tls, door.TO_PLAIN_HTTP) if config.tls else TcpNetwork()
    try:
        bound = await network.listen(address := Address(web.host, web.port))
    except OSError as error:
        cause = f"cannot serve HTTP on {address}: {(error.strerror or str(error)).lower()}"
        if web.is_default:
            return config, None, f", and {cause}; pass another --http, or --http off"
        raise Failure(cause, "Stop whatever uses that address, or pass another --http, or --http off.") from None
    limit = door.connection_limit(config.max_descriptors)
    config = replace(config, max_descriptors=config.max_descriptors - limit * door.DESCRIPTORS_PER_CONNECTION)
    url = f"{'https' if config.tls else 'http'}://{Address(web.host, bound.port)}"
    return config, door.Door(replace(web, needs_login=config.auth), bound.listeners, limit), f", and on {url}"


def local_broker(config: "Config", broker: "Broker") -> "LocalBroker":
    """All that the HTTP routes know of the broker."""
    from logbroker.server.login.guests import Reception
    from logbroker.tools.http.door import LocalBroker

    return LocalBroker(
        broker.advertised,
        broker.dial,
        lambda: broker.cluster.revision,
        lambda: config.tls.current.expires_s if config.tls else None,
        Reception(broker.logins, broker.cluster, broker.dial).check_password,
    )


async def _run(config: "Config", seams: "Seams", web: flags.HttpConfig | None) -> None:
    import gc
    import signal

    import trio

    from logbroker.broker import open_broker
    from logbroker.metadata.store import CannotServe
    from logbroker.tools.logs import announce
    from logbroker.wire import kernel

    if not kernel.COMPILED:
        announce("running on the slow path: there is no compiled kernel. Install a C compiler, then logbroker again.")
    started, told_to_stop = trio.Event(), trio.Event()
    config, door, about_http = await _open_door(config, web)

    async def await_signal() -> None:
        await anext(signals)
        told_to_stop.set()
        if seams.open_shared_store and not started.is_set():
            nursery.cancel_scope.cancel()  # The wait for etcd may never end.

    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(await_signal)
            if door:
                nursery.start_soon(door.run)
            try:
                async with open_broker(config, seams) as broker:
                    started.set()
                    gc.freeze()  # The collector need never walk what start-up built.
                    if door:
                        door.admit(local_broker(config, broker))
                    announce(
                        f"logbroker is listening on {broker.listening} with its data in {config.data_dir}{about_http}"
                    )
                    await told_to_stop.wait()
                    if door:
                        await door.drain()
            except CannotServe as error:
                raise Failure(str(error), error.advice) from None
            nursery.cancel_scope.cancel()
    announce("stopped")
