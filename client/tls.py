"""The calling side of TLS, and its failures in plain words."""

import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

FAILED = "TLS failed"
_EXPIRED, _NOT_YET_VALID = 10, 9
_WRONG_NAME = 62, 64
_UNKNOWN_AUTHORITY = 2, 18, 19, 20, 21
_WRONG_PURPOSE = 26
_NOT_TLS = "it does not speak TLS"
_REASONS = {
    "WRONG_VERSION_NUMBER": _NOT_TLS,
    "PACKET_LENGTH_TOO_LONG": _NOT_TLS,
    "UNSUPPORTED_PROTOCOL": "it does not speak TLS 1.2 or later",
    "PEER_DID_NOT_RETURN_A_CERTIFICATE": "it showed no certificate",
    "TLSV13_ALERT_CERTIFICATE_REQUIRED": "it requires a client certificate",
    "TLSV1_ALERT_UNKNOWN_CA": "it does not know the authority that signed our certificate",
    "SSLV3_ALERT_CERTIFICATE_EXPIRED": "it says that our certificate has expired",
    "SSLV3_ALERT_BAD_CERTIFICATE": "it does not accept our certificate",
    "SSLV3_ALERT_CERTIFICATE_UNKNOWN": "it does not accept our certificate",
    "SSLV3_ALERT_UNSUPPORTED_CERTIFICATE": "it does not accept our certificate for this use",
}


class TlsError(OSError):
    """A file cannot be used, or the two ends did not agree. Its text says which."""


def explain(error: ssl.SSLError) -> str:
    """In these words, the other end is "it"."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate {fault_of(error)}"
    reason = getattr(error, "reason", None) or "the connection broke"
    return _REASONS.get(reason) or reason.lower().replace("_", " ")


def fault_of(error: ssl.SSLCertVerificationError) -> str:
    """What follows "the certificate"."""
    if error.verify_code in _WRONG_NAME:
        return error.verify_message.partition("certificate ")[2].removesuffix(".")
    if error.verify_code in _UNKNOWN_AUTHORITY:
        return "is signed by an unknown authority"
    faults = {_EXPIRED: "has expired", _NOT_YET_VALID: "is not valid yet", _WRONG_PURPOSE: "is not meant for this use"}
    return faults.get(error.verify_code) or f"is not valid: {error.verify_message}"


def trust(context: ssl.SSLContext, authorities: Path) -> None:
    """Raises TlsError."""
    _check_readable(authorities)
    try:
        context.load_verify_locations(authorities)
    except OSError:
        raise TlsError(f"cannot use {authorities}: it does not hold whole certificates in PEM form") from None


def show(context: ssl.SSLContext, cert: Path, key: Path | None) -> None:
    """Without `key`, that is in the certificate's file. Raises TlsError."""

    def refuse_passphrase() -> bytes:  # Or OpenSSL would ask at the terminal.
        raise TlsError(f"cannot use {key}: it is locked with a passphrase")

    trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), cert)  # Else an error would not say which file is at fault.
    _check_readable(key := key or cert)
    try:
        context.load_cert_chain(cert, key, refuse_passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise TlsError(f"cannot use {key}: it is not the key of the first certificate in {cert}") from None
        if error.reason in (None, "PEM_LIB"):
            raise TlsError(f"cannot use {key}: it does not hold a whole private key in PEM form") from None
        raise TlsError(f"cannot use {cert}: {explain(error)}") from None


def _check_readable(path: Path) -> None:
    try:
        if path.exists() and not path.is_file():  # A pipe would block.
            raise OSError("it is not a regular file")
        path.open("rb").close()
    except OSError as error:
        raise TlsError(f"cannot read {path}: {(error.strerror or str(error)).lower()}") from None


def calling_context(ca: Path | None, cert: Path | None = None, key: Path | None = None) -> ssl.SSLContext:
    """Checks the other end's name, and its certificate by `ca` or else the system's authorities. Raises TlsError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    if ca:
        trust(context, ca)
    else:
        context.load_default_certs()
    if cert:
        show(context, cert, key)
    return context


async def secured(stream: trio.abc.Stream, context: ssl.SSLContext, host: str) -> trio.abc.Stream:
    """Shakes hands, or closes the stream and raises OSError. The caller bounds the wait."""
    try:
        # Frames state their length, so nothing rests on TLS's own goodbye.
        secure = trio.SSLStream(stream, context, server_hostname=host, https_compatible=True)
        await secure.do_handshake()
    except BaseException as error:
        await trio.aclose_forcefully(stream)
        if not isinstance(error, trio.BrokenResourceError):
            raise
        if type(cause := error.__cause__) in (ssl.SSLError, ssl.SSLCertVerificationError):
            assert isinstance(cause, ssl.SSLError)
            raise TlsError(f"{FAILED}: {explain(cause)}") from None
        raise TlsError(f"{FAILED}: it hung up during the handshake, so it may not speak TLS") from None
    return secure


def dial_with(tls: bool | ssl.SSLContext) -> Callable[[str, int], Awaitable[trio.abc.Stream]]:
    """For `connect`'s argument. Raises TypeError or ValueError."""
    if tls is False:
        return trio.open_tcp_stream
    context = calling_context(None) if tls is True else tls
    if not isinstance(context, ssl.SSLContext):
        raise TypeError(f"`tls` is True, False or an ssl.SSLContext, not {type(tls).__name__}")
    if context.protocol == ssl.PROTOCOL_TLS_SERVER:
        raise ValueError("`tls` is a server's context; make one with ssl.create_default_context(cafile=...)")

    async def dial(host: str, port: int) -> trio.abc.Stream:
        return await secured(await trio.open_tcp_stream(host, port), context, host)

    return dial
