"""A blocking connection that sends exactly the requests it is given, for tests below the level of any client."""

import itertools
import socket

from logbroker.wire.frames import SIZE, read_response, write_request


class RawConnection:
    def __init__(self, bootstrap, timeout=30, tls=None):
        host, port = bootstrap.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout=timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self._incoming = self.socket.makefile("rb")
        self._ids = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._incoming.close()
        self.socket.close()

    def send(self, request, version=None):
        """Returns what `receive` needs to read the reply."""
        version = request.api.newest if version is None else version
        correlation_id = next(self._ids)
        self.socket.sendall(write_request(request, version, correlation_id, "raw"))
        return type(request), version, correlation_id

    def receive_frame(self):
        """Raises ConnectionError if the broker hangs up instead."""
        return self._exactly(SIZE.unpack(self._exactly(SIZE.size))[0])

    def receive(self, sent):
        request_type, version, correlation_id = sent
        replied_to, response = read_response(request_type, version, self.receive_frame())
        assert replied_to == correlation_id
        return response

    def call(self, request, version=None):
        return self.receive(self.send(request, version))

    def _exactly(self, size):
        data = self._incoming.read(size)
        if len(data) < size:
            raise ConnectionError("the broker closed the connection")
        return data
