"""What a browser would send to our own broker on behalf of another site."""

import pytest
from websockets.exceptions import InvalidStatus

from logbroker.tools.http.guard import read_origin
from tests.http.talk import error_of, post, web_socket

ALLOWED = "https://app.example.org"


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": ""},
        {"origin": "http://127.0.0.1:1"},
        {"origin": f"{ALLOWED}.other.example"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "document"},
        {"host": "rebound.example", "origin": "http://rebound.example", "sec-fetch-site": "same-origin"},
        {"host": "127.0.0.1.rebound.example"},
        {"host": "localhost@rebound.example"},
        {"host": "rebound.example", "origin": ALLOWED},
    ],
    ids=str,
)
def test_another_site_can_neither_write_nor_read(web, name, headers):
    for method in ("POST", "GET", "OPTIONS"):
        reply = web.request(method, f"/v1/topics/{name}/records", headers=headers)
        assert error_of(reply) == (403, "forbidden")
    assert web.get(f"/v1/topics/{name}").status_code == 404


@pytest.mark.parametrize("origin", ["https://other.example", "null"])
def test_nor_open_a_web_socket(web, name, origin):
    post(web, name, 1)
    with pytest.raises(InvalidStatus) as refusal, web_socket(web, f"/v1/topics/{name}/stream", origin=origin):
        pass
    assert (refusal.value.response.status_code, b"--http-allow-origin" in refusal.value.response.body) == (403, True)


def test_its_own_pages_and_named_hosts_pass(served, web, name):
    for host in ("localhost:1234", "[::1]:9292", "Broker.Example.org", "broker.example.org.:443"):
        headers = {"host": host, "origin": f"http://{host.lower()}", "sec-fetch-site": "same-origin"}
        reply = web.post(f"/v1/topics/{name}/records", json={"value": 1}, headers=headers)
        assert (reply.status_code, reply.headers.get("access-control-allow-origin")) == (200, None)
    for origin in (served.http, ALLOWED):
        with web_socket(web, f"/v1/topics/{name}/stream", origin=origin) as connection:
            assert "cursor" in connection.recv(60)


def test_a_link_may_lead_to_the_console_but_no_frame(web):
    assert web.get("/", headers={"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}).status_code == 200
    assert web.get("/", headers={"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"}).status_code == 403


def test_an_allowed_site_gets_cors_also_on_errors(web):
    headers = {"origin": ALLOWED, "sec-fetch-site": "cross-site"}
    preflight = web.options("/v1/topics/t/records", headers=headers | {"access-control-request-method": "POST"})
    assert (preflight.status_code, preflight.headers["access-control-allow-methods"]) == (204, "GET, POST")
    for reply in (preflight, web.get("/v1/topics/missing", headers=headers)):
        assert reply.headers["access-control-allow-origin"] == ALLOWED
        assert reply.headers["access-control-expose-headers"] == "retry-after"


def test_no_reply_can_be_sniffed_framed_or_embedded(web):
    for reply in (web.get("/healthz"), web.get("/%3Cb%3E"), web.put("/healthz"), web.get("/", headers={"host": "x"})):
        assert reply.headers["content-type"] == "application/json"
        assert reply.headers["x-content-type-options"] == "nosniff"
        assert reply.headers["cross-origin-resource-policy"] == "same-origin"
        assert {"default-src 'none'", "frame-ancestors 'none'"} < {
            *reply.headers["content-security-policy"].split("; ")
        }


def test_origins_are_read_as_browsers_write_them():
    assert read_origin(" HTTPS://App.Example.org:443/") == ALLOWED
    for text in ("*", "null", "app.example.org", f"{ALLOWED}/path", "https://*.example.org"):
        with pytest.raises(ValueError, match="is not an origin"):
            read_origin(text)
