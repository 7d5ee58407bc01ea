"""The HTTP routes as scripts in headless Chromium meet them, from the broker's own origin and from another."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from logbroker.blocking import connect
from tests.support.waiting import wait_until

_FOLLOW = """(url) => {
    const note = (list, page) => list.push(...page.records.map((record) => record.value));
    Object.assign(window, { events: [], messages: [] });
    new EventSource(url).onmessage = (event) => note(events, JSON.parse(event.data));
    const open = (cursor) => Object.assign(new WebSocket(`${url.replace("http", "ws")}?cursor=${cursor}`), {
        onmessage(event) {
            const page = JSON.parse(event.data);
            if (!page.cursor) return;
            cursor = page.cursor;
            note(messages, page);
        },
        onclose: () => setTimeout(open, 200, cursor),
    });
    open("");
}"""


def test_a_browsers_own_streams_resume_after_a_restart_with_no_gap_or_repeat(browser, own_broker):
    def write_and_expect(numbers):
        with connect(own_broker.bootstrap) as lb, lb.producer() as producer:
            for number in numbers:
                producer.send("live", number)
        expected = list(range(numbers.stop))
        wait_until(lambda: min(map(len, page.evaluate("[events, messages]"))) >= len(expected), "both streams")
        assert page.evaluate("[events, messages]") == [expected, expected]

    with connect(own_broker.bootstrap) as lb:
        lb.create_topic("live")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{own_broker.http}/#/topics")
        page.evaluate(_FOLLOW, f"{own_broker.http}/v1/topics/live/stream")
        write_and_expect(range(3))
        assert own_broker.stop() == 0
        own_broker.start()
        write_and_expect(range(3, 1200))


_USE_FROM_ANOTHER_SITE = """async (url) => {
    const outcome = (promise) => promise.then(() => "allowed", () => "blocked");
    const opens = (source) => outcome(new Promise((yes, no) => Object.assign(source, { onopen: yes, onerror: no })));
    const post = { method: "POST", body: "planted" };
    await outcome(fetch(`${url}/records`, { ...post, mode: "no-cors" }));
    const frame = document.body.appendChild(Object.assign(document.createElement("iframe"), { name: "frame" }));
    const form = { method: "POST", action: `${url}/records`, enctype: "text/plain", target: "frame" };
    await new Promise((done) => {
        frame.onload = done;
        document.body.appendChild(Object.assign(document.createElement("form"), form)).submit();
    });
    return {
        post: await outcome(fetch(`${url}/records`, { ...post, headers: { "content-type": "application/json" } })),
        read: await outcome(fetch(`${url}/records?from=earliest`)),
        keys: await outcome(fetch(`${url}/keys`)),
        events: await opens(new EventSource(`${url}/stream?from=earliest`)),
        socket: await opens(new WebSocket(`${url.replace("http", "ws")}/stream?from=earliest`)),
    };
}"""


def test_a_page_from_another_origin_can_neither_produce_nor_read(browser, own_broker, tmp_path):
    url = f"{own_broker.http}/v1/topics/guarded"
    site = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    with site, browser.new_context() as context, connect(own_broker.bootstrap) as lb:
        lb.create_topic("guarded")
        threading.Thread(target=site.serve_forever, args=[0.05]).start()
        try:
            page = context.new_page()
            page.goto(f"http://127.0.0.1:{site.server_port}/")
            outcomes = page.evaluate(_USE_FROM_ANOTHER_SITE, url)
        finally:
            site.shutdown()
        assert outcomes == dict.fromkeys(["post", "read", "keys", "events", "socket"], "blocked")
        assert lb.describe_topic("guarded").partitions[0].end_offset == 0

        # The same requests work from the broker's own origin, so it was the origin that stopped them.
        page.goto(own_broker.http)
        own = """async (url) => [
            (await fetch(`${url}/records`, { method: "POST", body: "planted" })).ok,
            (await fetch(`${url}/records?from=earliest`)).ok,
            await new Promise((done) => new EventSource(`${url}/stream?from=earliest`).onopen = () => done(true)),
        ]"""
        assert page.evaluate(own, url) == [True, True, True]
        assert lb.describe_topic("guarded").partitions[0].end_offset == 1
    assert "Traceback" not in own_broker.log
