"""Runs the broker and its HTTP port until a signal stops them."""

import gc
import signal
from dataclasses import replace

import trio

from logbroker.broker import Broker, Config, Seams, open_broker
from logbroker.metadata.store import CannotServe
from logbroker.server import allocator
from logbroker.server.login.guests import Reception
from logbroker.server.network import Address, TcpNetwork
from logbroker.server.tls.network import TlsNetwork
from logbroker.tools.failure import Failure
from logbroker.tools.http.door import (
    DESCRIPTORS_PER_CONNECTION,
    TO_PLAIN_HTTP,
    Door,
    HttpConfig,
    LocalBroker,
    connection_limit,
)
from logbroker.tools.serving.logs import announce
from logbroker.wire import kernel


async def _open_door(config: Config, web: HttpConfig | None) -> tuple[Config, Door | None, str]:
    """The broker's config less the gateway's share of descriptors, the door, and what to say of it at the start."""
    if web is None:
        return config, None, ""
    network = TlsNetwork(TcpNetwork(), config.tls, TO_PLAIN_HTTP) if config.tls else TcpNetwork()
    try:
        bound = await network.listen(address := Address(web.host, web.port))
    except OSError as error:
        cause = f"cannot serve HTTP on {address}: {(error.strerror or str(error)).lower()}"
        if web.is_default:
            return config, None, f", and {cause}; pass another --http, or --http off"
        raise Failure(cause, "Stop whatever uses that address, or pass another --http, or --http off.") from None
    limit = connection_limit(config.max_descriptors)
    config = replace(config, max_descriptors=config.max_descriptors - limit * DESCRIPTORS_PER_CONNECTION)
    url = f"{'https' if config.tls else 'http'}://{Address(web.host, bound.port)}"
    return config, Door(web, bound.listeners, limit), f", and on {url}"


def local_broker(config: Config, broker: Broker) -> LocalBroker:
    """All that the HTTP routes know of the broker."""
    return LocalBroker(
        broker.advertised,
        broker.dial,
        lambda: broker.cluster.revision,
        lambda: config.tls.current.expires_s if config.tls else None,
        Reception(broker.logins, broker.cluster, broker.dial).check_password,
    )


async def run(config: Config, seams: Seams, web: HttpConfig | None) -> None:
    if not kernel.COMPILED:
        announce("running on the slow path: there is no compiled kernel. Install a C compiler, then logbroker again.")
    allocator.reuse_buffers()
    started, told_to_stop = trio.Event(), trio.Event()
    config, door, about_http = await _open_door(config, web)

    async def await_signal() -> None:
        await anext(signals)
        told_to_stop.set()
        if seams.open_shared_store and not started.is_set():
            nursery.cancel_scope.cancel()  # The wait for etcd may never end.

    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(await_signal)
            if door:
                nursery.start_soon(door.run)
            try:
                async with open_broker(config, seams) as broker:
                    started.set()
                    gc.freeze()  # The collector need never walk what start-up built.
                    if door:
                        door.admit(local_broker(config, broker))
                    announce(
                        f"logbroker is listening on {broker.listening} with its data in {config.data_dir}{about_http}"
                    )
                    await told_to_stop.wait()
                    if door:
                        await door.drain()
            except CannotServe as error:
                raise Failure(str(error), error.advice) from None
            nursery.cancel_scope.cancel()
    announce("stopped")
