"""Calls to etcd's JSON gateway: choosing a member, logging in, and noticing that it is not the etcd it was."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import httpx
import msgspec
import trio

from logbroker.metadata.store import CannotServe, StoreError

Json: TypeAlias = dict[str, Any]
"""Bytes are base64, 64-bit numbers come back as text, and a field at its default is left out."""

CALL_TIMEOUT_S = 2.5
_HEAD_START_S = 0.2
_STALE_TOKEN = ("invalid auth token", "revision of auth store is old", "user name is empty")
_BAD_LOGIN = ("authentication failed", "permission denied", *_STALE_TOKEN)
_CHECK_LOGIN = "Check --etcd-user and LB_ETCD_PASSWORD, and that the user may read and write under --etcd-prefix."
_CHECK_TLS = "Check --etcd-ca, --etcd-cert and --etcd-key, and the scheme and host in --etcd."
_CHECK_GATEWAY = "Point --etcd at the client port of etcd 3.4 or later, with its gRPC gateway on; see docs/cluster.md."
_RESTORED = "It has lost its keys, or was restored from a snapshot; see docs/cluster.md. No data was deleted."


@dataclass(frozen=True)
class EtcdConfig:
    endpoints: tuple[str, ...]
    prefix: str
    """It has no colon, which is what ends it: so no cluster's keys lie inside another's."""
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    user: str | None = None
    password: str = field(default="", repr=False)

    def key_of(self, name: str) -> bytes:
        return f"{self.prefix}:{name}".encode()


class Refused(StoreError):
    """A member is there, and will go on saying no until somebody changes a setting."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause)
        self.advice = advice


class Gateway:
    """No call waits for another, so that nothing can hold up the renewal of a lease. Callers bound their number."""

    def __init__(self, config: EtcdConfig) -> None:
        self.member: str | None = None
        """The endpoint in use, which has answered every call since it was chosen."""
        self.verdict: CannotServe | None = None
        """Once this is set, every call fails."""
        self._config = config
        self._candidates = list(config.endpoints)
        self._cluster_id: str | None = None
        self._revision = 0
        self._token: str | None = None
        self._http = httpx.AsyncClient(
            verify=_tls_context(config),
            trust_env=False,
            timeout=None,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=8),
            headers={"Grpc-Metadata-Hasleader": "true"},  # A member that is cut off fails, and does not go quiet.
        )

    async def call(self, path: str, body: Json, patience_s: float = CALL_TIMEOUT_S) -> Json:
        """Raises StoreError. A request that may have arrived is never repeated: a swap would lose to itself."""
        deadline = trio.current_time() + CALL_TIMEOUT_S
        try:
            return await self._call(path, body, patience_s, deadline)
        except StoreError as error:
            if not isinstance(error.__cause__, httpx.ConnectError):
                raise
        return await self._call(path, body, patience_s, deadline)

    async def probe(self, patience_s: float) -> None:
        """Returns if the member in use is in touch with a majority."""
        await self.call("kv/range", self._least_read(), patience_s)

    async def stream(self, path: str, body: Json) -> tuple[str, httpx.Response]:
        """The member that answers, and its response, which the caller closes."""
        deadline = trio.current_time() + CALL_TIMEOUT_S
        member = await self._choose(deadline)
        with self._using(member, deadline):
            return member, await self._http.send(self._request(member, path, body), stream=True)

    def saw(self, revision: int) -> None:
        self._revision = max(self._revision, revision)

    def condemn(self, cause: str, advice: str = _RESTORED) -> StoreError:
        self.verdict = self.verdict or CannotServe(cause, advice)
        return StoreError(cause)

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await self._http.aclose()

    async def _call(self, path: str, body: Json, patience_s: float, deadline: float) -> Json:
        member = await self._choose(deadline)
        with self._using(member, min(deadline, trio.current_time() + patience_s)):
            return await self._ask(member, path, body)

    async def _choose(self, deadline: float) -> str:
        """The first member to serve a read, which also shows that it is the same etcd before anything is written."""
        if self.verdict:
            raise StoreError(str(self.verdict))
        if self.member:
            return self.member
        answered: list[str] = []
        errors: list[StoreError] = []

        async def attempt(member: str, delay_s: float) -> None:
            await trio.sleep(delay_s)
            try:
                with self._using(member, deadline):
                    await self._ask(member, "kv/range", self._least_read())
            except StoreError as error:
                errors.append(error)
            else:
                answered.append(member)
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for place, member in enumerate(self._candidates):
                nursery.start_soon(attempt, member, min(place, 4) * _HEAD_START_S)
        if answered and not self.verdict:
            self.member = answered[0]
            return self.member
        for error in errors:
            # Later on, a changed password or an expired certificate is an outage, through which leaders keep serving.
            if isinstance(error, Refused) and self._cluster_id is None:
                raise self.condemn(str(error), error.advice)
        raise StoreError("; ".join(map(str, errors)))

    @contextmanager
    def _using(self, member: str, deadline: float) -> Iterator[None]:
        """Turns whatever goes wrong into StoreError, and has the next call choose a member again."""
        try:
            with trio.fail_at(deadline):
                yield
        except (StoreError, httpx.HTTPError, OSError, trio.TooSlowError) as error:
            self._candidates.sort(key=member.__eq__)
            if self.member == member:
                self.member = None
            if isinstance(error, StoreError):
                raise
            raise _explain(member, error) from error

    async def _ask(self, member: str, path: str, body: Json) -> Json:
        revision_before = self._revision
        if self._config.user and self._token is None:
            await self._log_in(member)
        try:
            reply = await self._post(member, path, body)
        except Refused as error:
            if not (self._config.user and any(text in str(error) for text in _STALE_TOKEN)):
                raise
            await self._log_in(member)
            reply = await self._post(member, path, body)
        if path.startswith("kv/"):  # Only these are linearizable; other replies may come from a member that lags.
            self._recognise(member, reply["header"], revision_before)
        return reply

    def _recognise(self, member: str, header: Json, least_revision: int) -> None:
        self._cluster_id = self._cluster_id or header["cluster_id"]
        if header["cluster_id"] != self._cluster_id:
            advice = "List only one etcd's members in --etcd; if it was restored, see docs/cluster.md."
            raise self.condemn(f"{member} belongs to another etcd cluster than this broker started with", advice)
        if (revision := int(header["revision"])) < least_revision:
            raise self.condemn(f"etcd has gone back from revision {least_revision} to {revision}")
        self.saw(revision)

    async def _log_in(self, member: str) -> None:
        self._token = None
        login = {"name": self._config.user, "password": self._config.password}
        try:
            self._token = (await self._post(member, "auth/authenticate", login))["token"]
        except StoreError as error:
            if "authentication is not enabled" not in str(error):
                raise
            self._token = ""  # So brokers can be given their password before etcd asks for it.

    async def _post(self, member: str, path: str, body: Json) -> Json:
        response = await self._http.send(self._request(member, path, body))
        if response.status_code >= 500 and not response.content.startswith(b"{"):
            raise StoreError(f"{member}: HTTP {response.status_code}")
        return parse(member, response.content)

    def _request(self, member: str, path: str, body: Json) -> httpx.Request:
        headers = {"Authorization": self._token} if self._token and not path.startswith("auth/") else {}
        content = msgspec.json.encode(body)
        return self._http.build_request("POST", f"{member}/v3/{path}", content=content, headers=headers)

    def _least_read(self) -> Json:
        return {"key": self._config.key_of(""), "count_only": True}


def parse(member: str, text: bytes | bytearray) -> Json:
    """One reply, or one line of a stream. Raises StoreError if it tells of an error."""
    try:
        reply = msgspec.json.decode(text)
    except msgspec.DecodeError:
        reply = None
    match reply:
        case {"header": dict()}:
            return dict(reply)
        case {"result": dict(result)}:
            return result
        case {"message": str(message)} | {"error": {"message": str(message)}}:
            if any(text in message for text in _BAD_LOGIN):
                raise Refused(f"{member}: {message}", _CHECK_LOGIN)
            raise StoreError(f"{member}: {message}")
    if b"CommonName" in text:
        advice = "Use a client certificate with no common name: with passwords on, etcd's gateway takes no other."
        raise Refused(f"{member} refuses the client certificate", advice)
    raise Refused(f"{member} does not answer as etcd's JSON gateway does", _CHECK_GATEWAY)


def _explain(member: str, error: BaseException) -> StoreError:
    if isinstance(error, trio.TooSlowError):
        return StoreError(f"{member}: no answer in time")
    while (cause := error.__cause__ or error.__context__) and not isinstance(error, ssl.SSLError):
        error = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause
    if type(error) in (ssl.SSLError, ssl.SSLCertVerificationError):  # The other kinds are a connection that broke.
        reason = getattr(error, "verify_message", None) or getattr(error, "reason", None) or error
        return Refused(f"TLS with {member} failed: {str(reason).lower().replace('_', ' ')}", _CHECK_TLS)
    if isinstance(error, ConnectionError) and error.errno:
        return StoreError(f"{member}: {os.strerror(error.errno).lower()}")
    return StoreError(f"{member}: {str(error) or 'the connection broke'}")


def _tls_context(config: EtcdConfig) -> ssl.SSLContext:
    if not any(endpoint.startswith("https:") for endpoint in config.endpoints):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Never used, and loading the system's authorities is slow.
    reading = config.ca
    try:
        context = ssl.create_default_context(cafile=config.ca)
        if reading := config.cert:
            context.load_cert_chain(reading, config.key, password="")  # Or OpenSSL would ask at the terminal.
    except OSError as error:
        files = f"{reading} with {config.key}" if reading == config.cert and config.key else reading
        cause = "not the PEM that was expected" if isinstance(error, ssl.SSLError) else error.strerror
        raise CannotServe(f"cannot use {files}: {cause}", _CHECK_TLS) from None
    return context
