"""Small ways to talk to the HTTP routes."""

import json
import socket
from contextlib import contextmanager

from websockets.sync.client import connect


def post(web, topic, *values, **fields):
    reply = web.post(f"/v1/topics/{topic}/records", json={"records": [{"value": each, **fields} for each in values]})
    assert reply.status_code == 200, reply.text
    return reply.json()["records"]


def poll(web, topic, **parameters):
    reply = web.get(f"/v1/topics/{topic}/records", params=parameters)
    assert reply.status_code == 200, reply.text
    return reply.json()


def values(*pages):
    return [record["value"] for page in pages for record in page["records"]]


def error_of(reply):
    return reply.status_code, reply.json()["error"]


def events(reply):
    """The data of each server-sent event."""
    fields = {}
    for line in reply.iter_lines():
        if line:
            fields.update([line.split(": ", 1)])
            continue
        data = json.loads(fields["data"])
        assert fields.get("id") == data.get("cursor")
        assert fields.get("event") == ("failure" if "error" in data else None)
        yield data
        fields = {}


def web_socket(web, path, **options):
    return connect(f"ws://127.0.0.1:{web.base_url.port}{path}", proxy=None, **options)


@contextmanager
def stream(kind, web, topic, cursor=None, **parameters):
    """The pages of a stream, each way resuming as its users would."""
    path = f"/v1/topics/{topic}/stream"
    if kind == "events":
        with web.stream("GET", path, params=parameters, headers={"last-event-id": cursor} if cursor else {}) as reply:
            assert reply.headers["content-type"] == "text/event-stream", reply.read()
            yield events(reply)
    else:
        query = "&".join(f"{key}={value}" for key, value in {**parameters, "cursor": cursor or ""}.items())
        with web_socket(web, f"{path}?{query}", max_queue=None) as connection:
            yield (json.loads(connection.recv(60)) for _ in iter(int, 1))


def until(pages, count):
    """The pages that hold the next `count` records."""
    taken = []
    while len(values(*taken)) < count:
        taken.append(next(pages))
    return taken


def raw(port, request, receive_bytes=None, source="127.0.0.1"):
    connection = socket.socket()
    connection.settimeout(60)
    if receive_bytes:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_bytes)
    connection.bind((source, 0))
    connection.connect(("127.0.0.1", port))
    connection.sendall(request.encode("latin-1"))
    return connection


def read_to_end(connection):
    received = bytearray()
    with connection:
        try:
            while piece := connection.recv(2**16):
                received += piece
        except ConnectionResetError:
            pass
    return bytes(received)
