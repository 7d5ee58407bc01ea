"""Keeps other web sites from using the routes through a visitor's browser. The rules are pure."""

import ipaddress
import re
from collections.abc import Mapping

import msgspec

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
_ORIGIN = re.compile(rf"(https?)://({_HOST.pattern})")
_USUAL_PORTS = {"http": ":80", "https": ":443"}


def read_origin(text: str) -> str:
    """As a browser would send it. Raises ValueError."""
    if not (found := _ORIGIN.fullmatch(text.strip().lower().removesuffix("/"))):
        raise ValueError(f"{text!r} is not an origin such as https://app.example.org")
    return found[0].removesuffix(_USUAL_PORTS[found[1]])


def read_host(text: str) -> str:
    """Without its port. Raises ValueError."""
    if not (found := _HOST.fullmatch(text.strip().lower())):
        raise ValueError(f"{text!r} is not a host name such as broker.example.org")
    return found[1] or found[2].removesuffix(".")


class Guard(msgspec.Struct, frozen=True):
    origins: frozenset[str]
    hosts: frozenset[str]

    def objection(self, method: str, path: str, headers: Mapping[str, str]) -> str | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if host and not self._is_ours(host):
            return f"this broker does not answer to the name {host[:100]!r}; start it with --http-allow-host to add one"
        if origin in self.origins:
            return None
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            return f"pages from {origin[:100]!r} may not use this broker; start it with --http-allow-origin to add one"
        is_link_to_console = (method, path, headers.get("sec-fetch-dest")) == ("GET", "/", "document")
        if headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link_to_console:
            return "other sites may not use this broker; start it with --http-allow-origin to add one"
        return None

    def _is_ours(self, host: str) -> bool:
        """Whoever owns a name can point it at this machine, which cannot be done with an address."""
        try:
            name = read_host(host)
            return name == "localhost" or name in self.hosts or bool(ipaddress.ip_address(name))
        except ValueError:
            return False
