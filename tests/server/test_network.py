import socket

import trio

from logbroker.broker import Config, Seams, open_broker
from logbroker.server.network import Address, TcpNetwork


async def test_every_address_of_localhost_answers_on_one_port_without_delay():
    bound = await TcpNetwork().listen(Address("localhost", 0))
    assert len(bound.listeners) == len({found[4] for found in socket.getaddrinfo("localhost", 1)})
    for listener in bound.listeners:
        host = listener.socket.getsockname()[0]
        async with listener, await trio.open_tcp_stream(host, bound.port), await listener.accept() as accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


async def test_a_wildcard_is_never_advertised(tmp_path):
    class OnlyLoopback(TcpNetwork):
        async def listen(self, address):
            return await super().listen(Address("127.0.0.1", 0))

    async with open_broker(Config(tmp_path, Address("0.0.0.0", 0)), Seams(network=OnlyLoopback())) as broker:
        assert broker.advertised == (socket.gethostname(), broker.listening.port)
