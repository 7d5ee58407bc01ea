"""Checks that the flags make sense together, and turns them into what the broker and its HTTP port are given."""

import re
from collections.abc import Callable
from dataclasses import replace

from logbroker.broker import Config, Seams, is_loopback, reachable, resident_bytes
from logbroker.metadata.store import CannotServe
from logbroker.server.login.startup import LoginSetup
from logbroker.server.network import Address
from logbroker.server.tls.certificates import Certificates, TlsFiles
from logbroker.tools import passwords
from logbroker.tools.failure import BadFlag, Failure
from logbroker.tools.http.door import HttpConfig
from logbroker.tools.http.guard import read_host, read_origin
from logbroker.tools.serving.flags import CLIENT_CERTS, DEFAULT_ETCD_PREFIX, DEFAULT_HTTP, Flags
from logbroker.wire.scram import password_bytes

_ETCD_URL = r"https?://([A-Za-z0-9_][A-Za-z0-9_.-]*|\[[0-9A-Fa-f:]+\]):([0-9]{1,5})"


def plan(flags: Flags) -> tuple[Config, Seams, HttpConfig | None]:
    """Raises Failure."""
    listen = _address("--listen", flags.listen, least_port=0)
    advertise = None if flags.advertise is None else _address("--advertise", flags.advertise, least_port=1)
    if advertise and advertise.host in ("0.0.0.0", "::"):
        raise BadFlag("--advertise", "clients cannot connect to a wildcard; name this machine")
    login_setup = _login_setup(flags)
    if not (flags.auth or flags.no_auth):
        _require_loopback("--listen", flags.listen, listen.host)
    web = None if flags.http == "off" else _http(flags, (advertise or listen).host)
    if flags.etcd is not None and flags.node_id is None:
        raise BadFlag("--etcd", "it needs a --node-id that no other broker has")
    if flags.rack is not None and not (flags.rack.isprintable() and 0 < len(flags.rack) < 256):
        raise BadFlag("--rack", "it must be 1 to 255 printable characters")
    files, seams = _tls_files(flags), _seams(flags)
    tls = _certificates(files, (advertise or reachable(listen)).host, flags.etcd is not None) if files else None
    node_id = 1 if flags.node_id is None else flags.node_id
    config = Config(
        flags.data_dir, listen, advertise, node_id, flags.rack, tls=tls, auth=flags.auth, login_setup=login_setup
    )
    return config, seams, web


def _address(flag: str, text: str, least_port: int) -> Address:
    host, _, port = text.rpartition(":")
    host = host.removeprefix("[").removesuffix("]")
    if not (host.isascii() and 0 < len(host) < 256 and port.isdecimal() and least_port <= int(port[:6]) < 2**16):
        raise BadFlag(flag, f"{text!r} is not HOST:PORT")
    return Address(host, int(port))


def _login_setup(flags: Flags) -> LoginSetup:
    password = passwords.read("LB_ADMIN_PASSWORD")
    if flags.auth and flags.no_auth:
        raise BadFlag("--auth", "give it or --no-auth, not both")
    if flags.reset_admin_password and not (flags.auth and password):
        raise BadFlag("--reset-admin-password", "it needs --auth and LB_ADMIN_PASSWORD")
    if password and not (flags.auth or flags.no_auth):
        raise BadFlag("LB_ADMIN_PASSWORD", "it protects nothing without --auth")
    try:
        secret = password_bytes(password) if password and flags.auth else None
    except ValueError as error:
        raise BadFlag("LB_ADMIN_PASSWORD", str(error)) from None
    return LoginSetup(secret, flags.reset_admin_password, flags.no_auth)


def _require_loopback(flag: str, address: str, host: str) -> None:
    try:
        if is_loopback(host):
            return
    except CannotServe as error:
        raise Failure(str(error), f"Pass another {flag}.") from None
    advice = "Pass --auth, or --no-auth if all who can reach that address may read, write and delete every topic."
    raise Failure(f"will not listen on {address}: it is beyond loopback, and nobody would need to log in", advice)


def _http(flags: Flags, advertised_host: str) -> HttpConfig:
    host, port = _address("--http", DEFAULT_HTTP if flags.http is None else flags.http, least_port=0)
    if flags.http and not (flags.auth or flags.no_auth):
        _require_loopback("--http", flags.http, host)
    names = _each("--http-allow-host", flags.http_allow_host, read_host) | {host.lower(), advertised_host.lower()}
    origins = _each("--http-allow-origin", flags.http_allow_origin, read_origin)
    return HttpConfig(host, port, flags.http is None, origins, names, needs_login=flags.auth)


def _each(flag: str, text: str | None, read: Callable[[str], str]) -> frozenset[str]:
    try:
        return frozenset(map(read, text.split(",") if text else ()))
    except ValueError as error:
        raise BadFlag(flag, str(error)) from None


def _tls_files(flags: Flags) -> TlsFiles | None:
    cert, key, ca, client_certs = flags.tls_cert, flags.tls_key, flags.tls_ca, flags.tls_client_certs
    if client_certs not in CLIENT_CERTS:
        raise BadFlag("--tls-client-certs", f"{client_certs!r} is not one of {', '.join(CLIENT_CERTS)}")
    if cert is None:
        if key or ca or client_certs != "none":
            raise BadFlag("--tls-cert", "the other --tls-* settings and LB_TLS_* variables mean nothing without it")
        return None
    if key is None:
        raise BadFlag("--tls-cert", "it needs --tls-key")
    if client_certs != "none" and ca is None:
        raise BadFlag("--tls-client-certs", "it needs --tls-ca, to say who signs them")
    return TlsFiles(cert, key, ca, client_certs)


def _certificates(files: TlsFiles, name: str, has_peers: bool) -> Certificates:
    try:
        return Certificates(files, name, has_peers)
    except OSError as error:
        advice = f"Check --tls-cert, --tls-key and --tls-ca. This broker is known as {name}; see docs/tls.md."
        raise Failure(str(error), advice) from None


def _seams(flags: Flags) -> Seams:
    prefix, ca, cert, key, user = flags.etcd_prefix, flags.etcd_ca, flags.etcd_cert, flags.etcd_key, flags.etcd_user
    seams = Seams(resident_bytes=resident_bytes)
    if flags.etcd is None:
        if prefix or ca or cert or key or user:
            raise BadFlag("--etcd", "the other --etcd-* settings mean nothing without it")
        return seams
    endpoints, password = _endpoints(flags.etcd), passwords.read("LB_ETCD_PASSWORD")
    if prefix is not None and not re.fullmatch(r"[A-Za-z0-9/._-]{1,200}", prefix):
        raise BadFlag("--etcd-prefix", "it must be 1 to 200 letters, digits or any of / . _ -")
    if (ca or cert) and not all(url.startswith("https:") for url in endpoints):
        raise BadFlag("--etcd", "certificates are used only with https:// URLs")
    if key and not cert:
        raise BadFlag("--etcd-key", "it needs --etcd-cert")
    if bool(user) != bool(password):
        raise BadFlag("--etcd-user", "give both it and LB_ETCD_PASSWORD, or neither")

    from logbroker.metadata.etcd import EtcdStore  # With httpx, which a single node does without.
    from logbroker.metadata.etcd_gateway import EtcdConfig

    config = EtcdConfig(endpoints, prefix or DEFAULT_ETCD_PREFIX, ca, cert, key, user, password)
    return replace(seams, open_shared_store=lambda: EtcdStore(config))


def _endpoints(text: str) -> tuple[str, ...]:
    urls = tuple(dict.fromkeys(url.strip().removesuffix("/") for url in text.split(",")))
    if not all((found := re.fullmatch(_ETCD_URL, url)) and 0 < int(found[2]) < 2**16 for url in urls):
        # Not quoted, because somebody may have put a password in it.
        raise BadFlag("--etcd", "each URL must be http://HOST:PORT or https://HOST:PORT")
    return urls
