import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.http.talk import error_of, poll, post, stream, until, values

each_kind = pytest.mark.parametrize("kind", ["events", "socket"])


def test_what_json_lacks_is_spelled_out(web, lb, name):
    value = {"nan": math.nan, "bytes": b"\xff", "big": 2**70, "at": datetime(2026, 1, 31, tzinfo=UTC), 7: (1, 2)}
    with lb.producer() as producer:
        producer.send(name, value)
        producer.send(name, b"\xff\xff", headers={"content-type": "application/cbor"})
        producer.send(name, b"{broken", headers={"content-type": "application/json"})
        producer.send(name, "two\nlines\u2028" * 2000)
        producer.send(name, None, key="k")
    cbor, bad_cbor, bad_json, text, tombstone = poll(web, name)["records"]
    assert cbor["value"] == {"nan": "NaN", "bytes": "/w==", "big": 2**70, "at": "2026-01-31T00:00:00Z", "7": [1, 2]}
    assert (bad_cbor["value_base64"], bad_json["value"], tombstone["value"]) == ("//8=", "{broken", None)
    assert text["value"] == "two\nlines\u2028" * 2000


def test_pages_cover_every_partition_once_and_in_order(web, lb, name):
    lb.create_topic(name, partitions=4)
    with lb.producer() as producer:
        for number in range(300):
            producer.send(name, number, partition=number % 4)
    pages = [poll(web, name, limit=37)]
    while pages[-1]["more"]:
        pages.append(poll(web, name, limit=37, cursor=pages[-1]["cursor"]))
    assert [len(page["records"]) for page in pages] == [37] * 8 + [4]
    assert sorted(values(*pages), key=lambda number: number % 4) == sorted(range(300), key=lambda number: number % 4)


def test_a_start_a_partition_and_a_key_select(web, lb, name):
    lb.create_topic(name, partitions=2)
    for number in range(6):
        post(web, name, number, partition=number % 2, key=f"k{number % 3}", timestamp=f"2026-12-2{number}")
    assert values(poll(web, name, partition=1)) == [1, 3, 5]
    assert sorted(values(poll(web, name, key="k0"))) == [0, 3]
    assert sorted(values(poll(web, name, **{"from": 2}))) == [4, 5]
    assert sorted(values(poll(web, name, **{"from": "2026-12-23"}))) == [3, 4, 5]
    assert values(poll(web, name, **{"from": "latest"}), poll(web, name, **{"from": 99})) == []
    assert values(poll(web, name, cursor=poll(web, name, partition=1, limit=1)["cursor"])) == [3, 5]


def test_long_polls_wake_for_a_record_and_hold_nobody_up(web, lb, name):
    lb.create_topic(name)
    cursor = poll(web, name, wait="50ms")["cursor"]
    with ThreadPoolExecutor(12) as threads:
        polls = [threads.submit(poll, web, name, cursor=cursor, wait=60) for _ in range(12)]
        for number in range(20):
            post(web, f"{name}-other", number)
        assert not any(each.done() for each in polls)
        post(web, name, "news")
        assert [values(each.result(30)) for each in polls] == [["news"]] * 12


@each_kind
def test_a_stream_resumes_with_no_gap_or_repeat_even_in_new_partitions(web, lb, name, kind):
    lb.create_topic(name, partitions=2)
    post(web, name, "before")
    with stream(kind, web, name, **{"from": "latest"}) as pages:
        cursor = next(pages)["cursor"]
    post(web, name, 0, 1, 2, 3, partition=1)
    with stream(kind, web, name, cursor, limit=2, **{"from": "latest"}) as pages:
        first = until(pages, 2)
    lb.grow_topic(name, 3)
    post(web, name, 4, partition=2)
    with stream(kind, web, name, first[-1]["cursor"]) as pages:
        second = until(pages, 3)
        lb.grow_topic(name, 4)
        post(web, name, 5, partition=3)
        third = until(pages, 1)
    assert (values(*first), sorted(values(*second)), values(*third)) == ([0, 1], [2, 3, 4], [5])


def test_a_cursor_that_retention_has_passed_says_what_was_lost(web, lb, name):
    post(web, name, *range(6))
    cursor = poll(web, name, limit=1)["cursor"]
    lb.trim_topic(name, 4)
    page = poll(web, name, cursor=cursor)
    assert (page["lost"], page["more"]) == ([{"partition": 0, "first": 1, "last": 3}], True)
    page = poll(web, name, cursor=page["cursor"])
    assert (values(page), page["lost"]) == ([4, 5], [])


@each_kind
def test_a_topic_made_again_is_not_mistaken_for_the_old_one(web, lb, name, kind):
    post(web, name, "old")
    with stream(kind, web, name) as pages:
        cursor = until(pages, 1)[-1]["cursor"]
        lb.delete_topic(name)
        post(web, name, "new", "newer")
        assert next(page for page in pages if page.get("records") != [])["error"] in ("gone", "not_found")
    for route in ("records", "stream"):
        assert error_of(web.get(f"/v1/topics/{name}/{route}?cursor={cursor}")) == (410, "gone")
    with stream(kind, web, name, **{"from": "latest"}) as pages:
        next(pages)
        post(web, name, "newest")
        assert values(*until(pages, 1)) == ["newest"]


@pytest.mark.parametrize(
    "query",
    ["cursor=abc", "cursor=%FF", "from=soon", "limit=0", "limit=1001", "wait=61", "wait=nan", "partition=1", "form=1",
     "limit=1&limit=2", "client_id=%0A", "from=" + "9" * 5000],
    ids=lambda query: query[:20],
)  # fmt: skip
def test_a_bad_parameter_is_refused(web, lb, query):
    lb.create_topic("one", exist_ok=True)
    for route in ("records", "stream"):
        assert error_of(web.get(f"/v1/topics/one/{route}?{query}")) == (400, "bad_request")


def test_a_reader_over_its_quota_gets_a_429_and_no_other_does(web, lb, name):
    post(web, name, "x" * 100_000)
    lb.set_quota(client_id=name, consumer_byte_rate=100)
    replies = [web.get(f"/v1/topics/{name}/records?client_id={name}") for _ in range(3)]
    assert error_of(replies[-1]) == (429, "quota")
    assert len(values(poll(web, name))) == 1


def test_reading_creates_no_topic(web, name):
    for path in ("/records", "/stream", ""):
        assert error_of(web.get(f"/v1/topics/{name}{path}")) == (404, "not_found")


def test_topics_and_lag_are_as_the_commands_print_them(web, lb, name):
    post(web, name, 1, 2)
    with lb.consumer(name, group=name, follow=False) as consumer:
        assert len(list(consumer)) == 2
    post(web, name, 3)
    assert {"name": name, "partitions": 1, "replicas": 1} in web.get("/v1/topics").json()
    assert web.get(f"/v1/topics/{name}").json()["partitions"][0]["end_offset"] == 3
    assert [(row["topic"], row["depth"]) for row in web.get(f"/v1/lag?group={name}").json()] == [(name, 1)]
