"""Who is calling, by HTTP Basic. What they may do is for the brokers to say, since the routes act as them."""

import base64
import ipaddress

from logbroker.tools.http.door import CheckPassword, Visitor
from logbroker.tools.http.errors import HttpError, refused, unauthorized
from logbroker.tools.http.line import Line
from logbroker.wire.errors import KafkaError

OPEN_PATHS = frozenset({"/healthz", "/readyz"})
"""Every other path needs a login, whether or not it has a route."""
MAX_HEADER_CHARS = 4096


def read_basic(header: str | None) -> tuple[str, bytes]:
    """The user and the password. Raises HttpError, which quotes none of the header."""
    if header is None:
        raise unauthorized("this broker needs a user name and a password, by HTTP Basic")
    scheme, _, token = header.partition(" ")
    try:
        if scheme.lower() != "basic" or len(header) > MAX_HEADER_CHARS:
            raise ValueError
        user, password = base64.b64decode(token.strip(), validate=True).split(b":", 1)
        return user.decode(), password
    except ValueError:
        raise unauthorized("the Authorization header is not a user name and a password by HTTP Basic") from None


def check_private(line: Line) -> None:
    """Raises HttpError if a password would cross the network as it is. That has no challenge, so no browser asks."""
    if not (line.is_encrypted or _is_loopback(line.host)):
        message = "a password is taken only over TLS, or from this machine; start the broker with --tls-cert"
        raise HttpError(403, "forbidden", message)


async def log_in(check_password: CheckPassword, line: Line, header: str | None) -> Visitor:
    """Raises HttpError."""
    try:
        visitor = await check_password(*read_basic(header), line.host)
    except KafkaError as error:
        raise refused("quota", error.message) from None
    if visitor is None:
        raise unauthorized("wrong user name or password")
    return visitor


def _is_loopback(host: str) -> bool:
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
