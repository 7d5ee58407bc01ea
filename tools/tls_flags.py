"""The `--tls` flags of `lb serve`, and the `LB_TLS` variables of the other commands."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from logbroker.tools.failure import Failure

if TYPE_CHECKING:
    import ssl

FILE_SETTINGS = "tls_cert", "tls_key", "tls_ca", "tls_client_certs"
_CLIENT_CERTS = "none", "optional", "required"
_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")

Cert: TypeAlias = Annotated[
    Path | None,
    typer.Option(envvar="LB_TLS_CERT", metavar="FILE", help="Speak only TLS, on both ports, with this certificate."),
]
Key: TypeAlias = Annotated[
    Path | None, typer.Option(envvar="LB_TLS_KEY", metavar="FILE", help="That certificate's private key.")
]
Ca: TypeAlias = Annotated[
    Path | None,
    typer.Option(envvar="LB_TLS_CA", metavar="FILE", help="Who signs the certificates of brokers and clients."),
]
ClientCerts: TypeAlias = Annotated[
    str,
    typer.Option(
        envvar="LB_TLS_CLIENT_CERTS", metavar="|".join(_CLIENT_CERTS), help="Whether clients must show a certificate."
    ),
]


def check(cert: Path | None, key: Path | None, ca: Path | None, client_certs: str) -> None:
    if client_certs not in _CLIENT_CERTS:
        problem = f"{client_certs!r} is not one of {', '.join(_CLIENT_CERTS)}"
        raise typer.BadParameter(problem, param_hint="--tls-client-certs")
    if cert is None and (key or ca or client_certs != "none"):
        problem = "the other --tls-* settings and LB_TLS_* variables mean nothing without it"
        raise typer.BadParameter(problem, param_hint="--tls-cert")
    if cert and key is None:
        raise typer.BadParameter("it needs --tls-key", param_hint="--tls-cert")
    if client_certs != "none" and ca is None:
        raise typer.BadParameter("it needs --tls-ca, to say who signs them", param_hint="--tls-client-certs")


def tls_from_variables() -> "bool | ssl.SSLContext":
    """For `connect`. Naming any of the files turns TLS on."""
    from logbroker.client.tls import TlsError, calling_context

    ca, cert, key = (Path(text) if (text := os.environ.get(f"LB_TLS_{x}")) else None for x in ("CA", "CERT", "KEY"))
    if (wanted := os.environ.get("LB_TLS", "").lower()) not in ("", *_YES, *_NO):
        raise Failure(f"LB_TLS is {wanted!r}", "Set it to true or false.")
    if wanted in _NO or not (wanted or ca or cert or key):
        return False
    if key and not cert:
        raise Failure("LB_TLS_KEY is set without LB_TLS_CERT", "Set both, or neither.")
    try:
        return calling_context(ca, cert, key)
    except TlsError as error:
        raise Failure(str(error), "Check LB_TLS_CA, LB_TLS_CERT and LB_TLS_KEY.") from None
