"""The `LB_TLS` variables of the client commands."""

import os
import ssl
from pathlib import Path

from logbroker.client.tls import TlsError, calling_context
from logbroker.tools.failure import Failure

_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


def tls_from_variables() -> bool | ssl.SSLContext:
    """For `connect`. Naming any of the files turns TLS on."""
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
