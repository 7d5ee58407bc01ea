"""The console's files and its own routes. Its pages are tested in a browser, in tests/interop."""

import re
from pathlib import Path

from logbroker import Reject
from logbroker.client.cluster import TopicPartition
from logbroker.tools.http.console import hot_keys

STATIC = Path(hot_keys.__file__).parent / "static"


def fill(lb, topic, records):
    lb.create_topic(topic)
    with lb.producer() as producer:
        for key, value in records:
            producer.send(topic, value, key=key)


def test_only_the_consoles_own_files_are_served(web):
    assert web.get("/").headers["content-type"] == "text/html; charset=utf-8"
    assert web.get("/console/main.js").headers["content-type"] == "text/javascript; charset=utf-8"
    for name in ("files.py", "..%2Ffiles.py", "%2E%2E", "%00", "index.html"):
        assert web.get(f"/console/{name}").status_code == 404


def test_no_script_has_a_way_to_turn_text_into_markup():
    sinks = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|setHTML|document\.write|DOMParser|srcdoc|\beval\b")
    scripts = list(STATIC.glob("*.js"))
    assert scripts
    assert [script.name for script in scripts if sinks.search(script.read_text())] == []


def test_a_sample_is_shared_out_by_the_partitions_lengths():
    long, short, tiny, emptied = (TopicPartition("t", index) for index in range(4))
    starts, ends = {long: 1000, short: 0, tiny: 0, emptied: 7}, {long: 9999, short: 1000, tiny: 1, emptied: 7}
    assert hot_keys.sample_starts(starts, ends, 1000) == {long: 9100, short: 900, tiny: 0, emptied: 7}
    assert hot_keys.sample_starts(starts, ends, 10**6) == starts


def test_hot_keys_come_from_the_newest_records(lb, web):
    long = "\N{EURO SIGN}" * 100
    newest = ["hot"] * 4000 + [b"\xff"] * 600 + [long + "a"] * 200 + [long + "b"] * 150 + [None] * 50
    fill(lb, "skewed", [(key, b"") for key in ["old"] * 500 + newest])
    found = web.get("/v1/topics/skewed/keys").json()
    assert found.pop("keys") == [
        {"key": "hot", "cut": False, "records": 4000, "bytes": 12_000, "partitions": [0]},
        {"key_base64": "/w==", "cut": False, "records": 600, "bytes": 600, "partitions": [0]},
        {"key": long[:85], "cut": True, "records": 200, "bytes": 60_200, "partitions": [0]},
        {"key": long[:85], "cut": True, "records": 150, "bytes": 45_150, "partitions": [0]},
    ]
    assert found == {
        "records": 5000, "bytes": 117_950, "partitions": 1, "distinct_keys": 4, "without_key": 50, "stopped_by": None,
    }  # fmt: skip


def test_a_sample_of_large_records_stops_at_its_bound_with_the_newest(lb, web):
    fill(lb, "large", [(key, bytes(200_000)) for key in ["old"] * 50 + ["new"] * 50])
    found = web.get("/v1/topics/large/keys").json()
    assert (found["stopped_by"], [key["key"] for key in found["keys"]]) == ("bytes", ["new"])
    assert hot_keys.MAX_BYTES <= found["bytes"] < hot_keys.MAX_BYTES + 200_003


def test_an_empty_topic_has_no_keys_and_a_missing_one_is_not_created(lb, web):
    lb.create_topic("empty", partitions=3)
    assert web.get("/v1/topics/empty/keys").json()["records"] == 0
    assert web.get("/v1/topics/absent/keys").status_code == 404
    assert web.get("/v1/queues/absent/dead").status_code == 404
    assert "absent" not in [topic.name for topic in lb.list_topics()]


def test_dead_letters_are_paged_across_partitions_until_they_are_redriven(lb, web):
    def refuse(job):
        raise Reject(f"not {job.value}")

    lb.create_topic("graves", partitions=3)
    lb.create_queue("mail", topics="jobs", dead_letter="graves")
    with lb.producer() as producer:
        for number in range(120):
            producer.send("jobs", number, key=str(number))
    lb.queue("mail").work(refuse, workers=8, until_empty=True)
    pages = [web.get("/v1/queues/mail/dead").json()]
    while cursor := pages[-1]["cursor"]:
        pages.append(web.get("/v1/queues/mail/dead", params={"cursor": cursor}).json())
    letters = [letter for page in pages for letter in page["records"]]
    assert max(len(page["records"]) for page in pages) == 50
    assert sorted(letter["value"] for letter in letters) == list(range(120))
    assert all(letter["error"].endswith(f"not {letter['value']}") and letter["attempts"] == 1 for letter in letters)
    assert web.get("/v1/queues/mail/dead?cursor=-1").status_code == 400
    lb.queue("mail").redrive()
    assert web.get("/v1/queues/mail/dead").json() == {"records": [], "cursor": None}


def test_topics_are_listed_with_the_settings_asked_for(lb, web):
    lb.create_topic("brief", settings={"retention.ms": 60_000, "lb.sync": "interval"})
    topics = {topic["name"]: topic for topic in web.get("/v1/topics?settings=retention.ms,retention.bytes").json()}
    assert topics["brief"] == {"name": "brief", "partitions": 1, "replicas": 1, "settings": {"retention.ms": "60000"}}
    assert web.get("/v1/topics?settings=" + "a," * 50).status_code == 400


def test_a_page_of_many_partitions_is_the_same_when_it_is_opened_again(lb, web):
    lb.create_topic("wide", partitions=8)
    with lb.producer() as producer:
        for number in range(80):
            producer.send("wide", number, partition=number % 8)
    assert len({web.get("/v1/topics/wide/records?limit=5").text for _ in range(8)}) == 1
