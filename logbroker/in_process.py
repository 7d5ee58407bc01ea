"""`embedded`: a client, with a broker of its own in the same process."""

import os
import ssl
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import trio

from logbroker.client.background import plain_nursery, report_beside
from logbroker.client.client import Client, open_client
from logbroker.client.connection import Address, Dial, parse_addresses
from logbroker.client.errors import LogbrokerError
from logbroker.client.login import Credentials, credentials_of
from logbroker.client.portal import is_second_ctrl_c
from logbroker.client.tls import dial_with
from logbroker.wire.acls import ADMIN

if TYPE_CHECKING:
    from logbroker.broker_thread import BrokerThread

T = TypeVar("T")

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def embedded(
    path: str | os.PathLike[str],
    *,
    listen: str = "127.0.0.1:0",
    no_auth: bool = False,
    client_id: str = "logbroker",
    timeout: float = 60,
    offline_ok: bool = False,
    user: str | None = None,
    password: str | None = None,
    tls: bool | ssl.SSLContext = False,
) -> AbstractAsyncContextManager[Client]:
    """`connect`, to a broker that runs in this process for the length of the block and keeps its data in `path`.

    Other Kafka clients reach it at the client's `bootstrap`. Port 0 picks a free one. With `user` and `password`, all
    must log in, and the first start must be as "admin", whose password it sets. Without them, an address beyond
    loopback needs `no_auth`. However the block ends, the broker finishes the writes in flight and stops.
    Raises LogbrokerError if the broker cannot start, or if it fails, which also cancels the block.

    The broker speaks no TLS. `tls` is for a producer's standby, and only goes with an address on loopback.
    """
    address, *others = parse_addresses(listen)
    if others:
        raise ValueError(f"a broker listens on one address, not on {listen!r}")
    if not os.fspath(path) or "\0" in os.fspath(path):
        raise ValueError(f"{os.fspath(path)!r} cannot be the path of a data folder")
    if (credentials := credentials_of(user, password)) and no_auth:
        raise ValueError("give `no_auth` or a `user`, not both")
    if tls and address.host not in ("127.0.0.1", "::1", "localhost"):  # Lest it be taken to protect that port.
        raise ValueError(f"an embedded broker speaks no TLS, so with `tls` it listens only on loopback, not {listen}")
    # Absolute, as the program may change its working folder.
    return _open_embedded(
        Path(path).absolute(), address, no_auth, client_id, timeout, offline_ok, credentials, dial_with(tls)
    )


@asynccontextmanager
async def _open_embedded(
    folder: Path,
    listen: Address,
    no_auth: bool,
    client_id: str,
    timeout_s: float,
    offline_ok: bool,
    credentials: Credentials | None,
    dial_standby: Dial,
) -> AsyncIterator[Client]:
    from logbroker import guest_seams  # Late, as `blocking.connect` needs no broker.
    from logbroker.broker_thread import BrokerThread
    from logbroker.server.login.startup import LoginSetup

    if not (no_auth or credentials):
        await _check_loopback(listen)
    setup = LoginSetup(credentials.password if credentials and credentials.user == ADMIN else None, may_open=no_auth)
    thread = BrokerThread(folder, listen, guest_seams.durable(), credentials is not None, setup)
    async with _running(thread):
        if (broker := await _result_of(thread.started)) is None:
            await trio.sleep_forever()  # Its failure is on the way.
        host, port = broker.listening

        async def dial(to_host: str, to_port: int) -> trio.abc.Stream:
            if (to_host, to_port) != tuple(broker.advertised):
                return await dial_standby(to_host, to_port)
            if thread.stopped.done() and (failure := thread.stopped.result()):
                raise LogbrokerError(str(failure))  # Unlike a refused connection, this is not tried again.
            return await trio.open_tcp_stream(_LOOPBACK_OF.get(host, host), port)

        async with open_client(str(broker.advertised), dial, client_id, timeout_s, offline_ok, credentials) as client:
            yield client


async def _check_loopback(listen: Address) -> None:
    from logbroker.broker import is_loopback
    from logbroker.metadata.store import CannotServe

    try:
        if await trio.to_thread.run_sync(is_loopback, listen.host, abandon_on_cancel=True):
            return
    except CannotServe as error:
        raise LogbrokerError(f"{error}\nPass another `listen`.") from None
    raise LogbrokerError(
        f"will not listen on {listen}: it is beyond loopback, and nobody would need to log in\n"
        "Pass no_auth=True if all who can reach it may read, write and delete every topic, or else a user and password."
    )


@asynccontextmanager
@trio.lowlevel.enable_ki_protection  # Else Ctrl-C could leave a broker running that nobody stops.
async def _running(thread: "BrokerThread") -> AsyncIterator[None]:
    """The broker's failure cancels the block. The block's own exception comes out as itself."""

    @trio.lowlevel.enable_ki_protection
    async def watch() -> None:
        await _result_of(thread.stopped)
        nursery.cancel_scope.cancel()

    async def stop() -> LogbrokerError | None:
        if not thread.is_ours:
            return None
        thread.stop()
        with trio.CancelScope(shield=True):  # The broker bounds each step of stopping, and Ctrl-C still gets through.
            await _result_of(thread.stopped)
        return thread.join()

    thread.start()
    try:
        async with plain_nursery() as nursery:
            nursery.start_soon(watch)
            yield
            nursery.cancel_scope.cancel()
    except BaseException as error:
        if is_second_ctrl_c(error):
            thread.stop()
        elif (failure := await stop()) and str(failure) not in str(error):
            report_beside(error, failure)
        raise
    if failure := await stop():
        raise failure


async def _result_of(future: Future[T]) -> T:
    done, token = trio.Event(), trio.lowlevel.current_trio_token()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future.add_done_callback(wake)
    await done.wait()
    return future.result()
