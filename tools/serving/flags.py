"""The settings of `lb serve`. Its options, its help and the names in its config file all come from `Flags`."""

from pathlib import Path
from typing import Annotated, NamedTuple, get_args

DEFAULT_HTTP = "127.0.0.1:9292"
DEFAULT_ETCD_PREFIX = "logbroker"
CLIENT_CERTS = "none", "optional", "required"
MAX_NUMBER = 2**31 - 1


class Flag(NamedTuple):
    variable: str
    metavar: str | None
    help: str


class Flags(NamedTuple):
    data_dir: Annotated[Path, Flag("LB_DATA_DIR", "DIR", "Where records are kept. Created if missing.")] = Path("data")
    listen: Annotated[str, Flag("LB_LISTEN", "HOST:PORT", "Port 0 picks a free one.")] = "127.0.0.1:9092"
    advertise: Annotated[str | None, Flag("LB_ADVERTISE", "HOST:PORT", "The address that clients are told to use.")] = (
        None
    )
    http: Annotated[
        str | None,
        Flag("LB_HTTP", "HOST:PORT|off", f"The console, metrics and HTTP routes.  [default: {DEFAULT_HTTP}]"),
    ] = None
    http_allow_origin: Annotated[
        str | None, Flag("LB_HTTP_ALLOW_ORIGIN", "URL,...", "Web sites whose pages may use the routes.")
    ] = None
    http_allow_host: Annotated[
        str | None, Flag("LB_HTTP_ALLOW_HOST", "NAME,...", "More names by which HTTP callers know it.")
    ] = None
    auth: Annotated[bool, Flag("LB_AUTH", None, "All must log in. The first start needs LB_ADMIN_PASSWORD.")] = False
    no_auth: Annotated[bool, Flag("LB_NO_AUTH", None, "Listen beyond loopback, open to all who can connect.")] = False
    reset_admin_password: Annotated[
        bool, Flag("LB_RESET_ADMIN_PASSWORD", None, "Replace a lost password of the user admin with LB_ADMIN_PASSWORD.")
    ] = False
    tls_cert: Annotated[
        Path | None, Flag("LB_TLS_CERT", "FILE", "Speak only TLS, on both ports, with this certificate.")
    ] = None
    tls_key: Annotated[Path | None, Flag("LB_TLS_KEY", "FILE", "That certificate's private key.")] = None
    tls_ca: Annotated[Path | None, Flag("LB_TLS_CA", "FILE", "Who signs the certificates of brokers and clients.")] = (
        None
    )
    tls_client_certs: Annotated[
        str, Flag("LB_TLS_CLIENT_CERTS", "|".join(CLIENT_CERTS), "Whether clients must show a certificate.")
    ] = "none"
    node_id: Annotated[int | None, Flag("LB_NODE_ID", "N", "This broker's own number in its cluster.")] = None
    rack: Annotated[str | None, Flag("LB_RACK", "NAME", "Replicas are spread over racks.")] = None
    etcd: Annotated[str | None, Flag("LB_ETCD", "URL,...", "Join the cluster whose metadata is in this etcd.")] = None
    etcd_prefix: Annotated[
        str | None, Flag("LB_ETCD_PREFIX", "TEXT", f"Lets clusters share one etcd.  [default: {DEFAULT_ETCD_PREFIX}]")
    ] = None
    etcd_ca: Annotated[Path | None, Flag("LB_ETCD_CA", "FILE", "Who signed etcd's certificate.")] = None
    etcd_cert: Annotated[Path | None, Flag("LB_ETCD_CERT", "FILE", "A certificate to show to etcd.")] = None
    etcd_key: Annotated[Path | None, Flag("LB_ETCD_KEY", "FILE", "That certificate's private key.")] = None
    etcd_user: Annotated[str | None, Flag("LB_ETCD_USER", "NAME", "Log in to etcd, with LB_ETCD_PASSWORD.")] = None
    log_format: Annotated[str, Flag("LB_LOG_FORMAT", "text|json", "Of the log, which goes to stderr.")] = "text"
    log_level: Annotated[str, Flag("LB_LOG_LEVEL", "LEVEL", "debug, info, warning or error.")] = "info"
    config: Annotated[Path | None, Flag("LB_CONFIG", "FILE", "TOML with the names above.")] = None


HINTS = {name: get_args(hint)[0] for name, hint in Flags.__annotations__.items()}
DECLARED: dict[str, Flag] = {name: get_args(hint)[1] for name, hint in Flags.__annotations__.items()}
KINDS: dict[str, type] = {name: (*get_args(hint), hint)[0] for name, hint in HINTS.items()}
"""Each hint without its `| None`."""


def option(name: str) -> str:
    return f"--{name.replace('_', '-')}"
