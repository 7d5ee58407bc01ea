"""A broker's certificates: tried before they are used, and taken up anew when their files change."""

import logging
import math
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import trio

from logbroker.client.tls import TlsError, calling_context, explain, fault_of, show, trust

logger = logging.getLogger(__name__)

LOOK_EVERY_S = 1.0
CLIENT_CERTS = {"none": ssl.CERT_NONE, "optional": ssl.CERT_OPTIONAL, "required": ssl.CERT_REQUIRED}
_MAX_FLIGHTS = 4
_MAX_CHAIN = 10


class TlsFiles(msgspec.Struct, frozen=True):
    cert: Path
    key: Path
    ca: Path | None = None
    """What signs the certificates of the other brokers, and of clients."""
    client_certs: str = "none"

    def stamps(self) -> list[object]:
        """They differ after a write, a rename, a change of permissions or a link's new target."""
        stamps: list[object] = []
        for path in filter(None, (self.cert, self.key, self.ca)):
            try:
                found = path.stat()
                stamps.append((found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
            except OSError:
                stamps.append(None)
        return stamps


class Loaded(NamedTuple):
    accepting: ssl.SSLContext
    calling: ssl.SSLContext
    expires_s: float
    """Since 1970: when the first certificate of the chain does, the authority's included."""


class Certificates:
    """`name` is the host by which this broker is known. Raises TlsError."""

    def __init__(self, files: TlsFiles, name: str, has_peers: bool) -> None:
        self.files = files
        self._name = name
        self._has_peers = has_peers
        self._stamps = files.stamps()
        self.current = self._load()

    async def watch(self) -> None:
        """New connections get what the files hold now, unless that is unfit. Open ones carry on."""
        seen, complaint = self._stamps, ""
        while True:
            await trio.sleep(LOOK_EVERY_S)
            before, seen = seen, await trio.to_thread.run_sync(self.files.stamps, abandon_on_cancel=True)
            if seen == self._stamps or seen != before:  # Files that have just changed may be only partly written.
                continue
            try:
                loaded = await trio.to_thread.run_sync(self._load_if_still, seen, abandon_on_cancel=True)
            except OSError as error:  # It is tried again, since time alone can make a certificate valid.
                if complaint != (complaint := str(error)):
                    logger.error("keeping the TLS certificate in use: %s", complaint)
                continue
            if loaded:
                self.current, self._stamps, complaint = loaded, seen, ""
                until = datetime.fromtimestamp(loaded.expires_s, UTC).isoformat(timespec="minutes")
                logger.info("now using the TLS certificate in %s, which is valid until %s", self.files.cert, until)

    def _load_if_still(self, stamps: list[object]) -> Loaded | None:
        try:
            loaded = self._load()
        except OSError:
            if self.files.stamps() == stamps:
                raise
            return None
        return loaded if self.files.stamps() == stamps else None

    def _load(self) -> Loaded:
        files = self.files
        accepting, calling = self._accepting(files.client_certs), calling_context(files.ca, files.cert, files.key)
        # Trusting the certificate itself tests its dates and its use, whoever has signed it.
        trusting = calling_context(files.cert)
        trusting.check_hostname = False
        trusting.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        shown = self._rehearse(trusting, self._accepting("none"), "")
        if self._has_peers:
            self._rehearse(calling, accepting, ", so the other brokers would refuse it")
        if files.ca:
            trust(trusting, files.ca)
        return Loaded(accepting, calling, _first_expiry(shown, trusting.get_ca_certs()))

    def _accepting(self, client_certs: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        # With no resumption, every connection is checked against the authorities and the dates of today.
        context.options |= ssl.OP_NO_RENEGOTIATION | ssl.OP_NO_TICKET
        context.num_tickets = 0
        context.verify_mode = CLIENT_CERTS[client_certs]
        show(context, self.files.cert, self.files.key)
        if self.files.ca:
            trust(context, self.files.ca)
        return context

    def _rehearse(self, calling: ssl.SSLContext, accepting: ssl.SSLContext, so: str) -> dict[str, Any]:
        """A handshake in memory. Returns the certificate as the caller saw it."""
        there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
        try:
            caller = calling.wrap_bio(back, there, server_hostname=self._name if calling.check_hostname else None)
        except ValueError:
            raise TlsError(f"no certificate can be valid for the name {self._name!r}") from None
        for end in (caller, accepting.wrap_bio(there, back, server_side=True)) * _MAX_FLIGHTS:
            try:
                with suppress(ssl.SSLWantReadError):
                    end.do_handshake()
            except ssl.SSLCertVerificationError as error:
                role = "" if end is caller else "as a client certificate, "
                raise TlsError(f"cannot use {self.files.cert}: {role}it {fault_of(error)}{so}") from None
            except ssl.SSLError as error:
                raise TlsError(f"cannot use {self.files.cert}: {explain(error)}") from None
        return caller.getpeercert() or {}


def _first_expiry(certificate: dict[str, Any], authorities: list[dict[str, Any]]) -> float:
    def expiry(each: dict[str, Any]) -> float:
        return ssl.cert_time_to_seconds(each["notAfter"])

    first = math.inf
    for _ in range(_MAX_CHAIN):
        first = min(first, expiry(certificate))
        issuers = [each for each in authorities if each["subject"] == certificate["issuer"]]
        certificate = max(issuers, key=expiry, default=certificate)
    return first
