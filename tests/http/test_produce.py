import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio
from confluent_kafka import Consumer, TopicPartition
from hypothesis import given
from hypothesis import strategies as st

from logbroker.tools.http.posted import is_deeper_than
from tests.http.talk import error_of, poll, post, values
from tests.support.command import run_lb

JSON = {"content-type": "application/json"}


def test_json_reads_back_as_written_through_lb_and_kafka(served, web, name):
    value = '{"kw":1520.50,"big":123456789012345678901234567890,"site":"Ærø"}'
    reply = web.post(f"/v1/topics/{name}/records", content=f'{{"key":"t7","value":{value}}}', headers=JSON)
    assert reply.json() == {"partition": 0, "offset": 0}
    assert run_lb("consume", name, "--bootstrap", served.bootstrap).stdout == value + "\n"
    consumer = Consumer({"bootstrap.servers": served.bootstrap, "group.id": name, "enable.auto.commit": False})
    consumer.assign([TopicPartition(name, 0, 0)])
    message = consumer.poll(60)
    consumer.close()
    assert (message.key(), message.value()) == (b"t7", value.encode())
    assert message.headers() == [("content-type", b"application/json")]


def test_keys_go_where_our_client_puts_them_and_each_offset_is_the_records_own(web, lb, name):
    lb.create_topic(name, partitions=5)
    keys = [f"turbine-{number % 17}" for number in range(60)]
    with lb.producer() as producer:
        receipts = [producer.send(name, "ours", key=key) for key in keys]
    body = {"records": [{"key": key, "value": number} for number, key in enumerate(keys)]}
    stored = web.post(f"/v1/topics/{name}/records", json=body).json()["records"]
    assert [each["partition"] for each in stored] == [receipt.wait().partition for receipt in receipts]
    with lb.replay(name) as records:
        log = {(record.partition, record.offset): record.value for record in records}
    assert [log[each["partition"], each["offset"]] for each in stored] == list(range(60))


def test_any_other_body_is_one_value(web, lb, name):
    web.post(f"/v1/topics/{name}/records?key=%FF%00", content=b"\xfe\x01")
    web.post(f"/v1/topics/{name}/records?key=a+b", content="warm", headers={"content-type": "text/plain"})
    with lb.replay(name) as records:
        assert [(each.raw_key, each.value) for each in records] == [(b"\xff\0", b"\xfe\x01"), (b"a b", "warm")]


def test_what_is_read_can_be_posted(web, name):
    headers = [{"name": "h", "value": "1"}, {"name": "h", "value_base64": "/w=="}, {"name": "n", "value": None}]
    records = [
        {"key_base64": "/w==", "value_base64": "/v8=", "headers": headers, "timestamp": "2026-01-31T09:00:00.123Z"},
        {"key": "gone", "value": None, "headers": [], "timestamp": "1970-01-01T00:00:00.000Z"},
    ]
    assert web.post(f"/v1/topics/{name}/records", json={"records": records}).status_code == 200
    places = [{"topic": name, "partition": 0, "offset": offset} for offset in range(2)]
    assert poll(web, name)["records"] == [place | record for place, record in zip(places, records, strict=True)]


def test_requests_at_once_are_each_stored_once(web, name):
    post(web, name, -1)
    with ThreadPoolExecutor(8) as threads:
        stored = list(threads.map(lambda number: post(web, name, number)[0]["offset"], range(80)))
    log = values(poll(web, name))
    assert len(log) == 81
    assert [log[offset] for offset in stored] == list(range(80))


@pytest.mark.parametrize(
    ("body", "status", "says"),
    [
        ("", 400, "truncated"),
        ('{"kw": 1}', 400, "unknown field `kw`"),
        ('{"key": "k"}', 400, "either `value` or `value_base64`"),
        ('{"value": NaN}', 400, "malformed"),
        ('{"value": "\\ud800"}', 400, "a JSON body is"),
        (b'{"value": "\xff"}', 400, "utf-8"),
        ('{"value": 1, "key": 7}', 400, "$.key"),
        ('{"value": 1, "partition": 1}', 400, "partitions 0 to 0, not 1"),
        ('{"value": 1, "timestamp": -1}', 400, "from 1970 on"),
        ('{"value": 1, "headers": {"a": 1}}', 400, "`headers`"),
        ('{"value": 1, "records": [{"value": 1}]}', 400, "not both"),
        ('{"records": [{"value": 1}, {"value_base64": "!"}]}', 400, "record 1"),
        ('{"records": []}', 400, "1 to 1,000 records"),
        (json.dumps({"records": [{"value": 1}] * 1001}), 413, "1 to 1,000 records"),
        ('{"value": ' + "[" * 65 + "]" * 65 + "}", 400, "nested at most 64"),
        ('{"value": ' + "[" * 400_000 + "]" * 400_000 + "}", 400, "nested at most 64"),
        ('{"value": "' + "x" * 2**20 + '"}', 413, "1,048,576 bytes"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_bad_body_names_its_fault_and_stores_nothing(web, lb, body, status, says):
    lb.create_topic("untouched", exist_ok=True)
    reply = web.post("/v1/topics/untouched/records", content=body, headers=JSON)
    assert (reply.status_code, says in reply.json()["message"]) == (status, True), reply.text
    assert values(poll(web, "untouched")) == []


def test_json_sent_as_a_form_is_not_stored_as_bytes(web, name):
    assert error_of(web.post(f"/v1/topics/{name}/records", data={"value": 1})) == (415, "unsupported_media_type")


@given(
    st.recursive(
        st.text('[]{}"\\x'), lambda inner: st.lists(inner) | st.dictionaries(st.text('[]{}"\\'), inner), max_leaves=12
    )
)
def test_depth_is_measured_whatever_the_strings_hold(value):
    def depth_of(each):
        inner = each.values() if isinstance(each, dict) else each
        return 0 if isinstance(each, str) else 1 + max(map(depth_of, inner), default=0)

    text, depth = json.dumps(value).encode(), depth_of(value)
    assert not trio.run(is_deeper_than, text, depth)
    assert depth == 0 or trio.run(is_deeper_than, text, depth - 1)


def test_a_partly_stored_request_says_which(web, lb, name):
    lb.create_topic(name, partitions=2, settings={"max.message.bytes": 200})
    records = [{"partition": 0, "value": 1}, {"partition": 1, "value": list(range(200))}, {"partition": 0, "value": 3}]
    reply = web.post(f"/v1/topics/{name}/records", json={"records": records})
    assert error_of(reply) == (413, "too_large")
    assert reply.json()["stored"] == 2
    outcomes = [{"partition": 0, "offset": 0}, {"error": "too_large"}, {"partition": 0, "offset": 1}]
    assert reply.json()["records"] == outcomes
    assert values(poll(web, name)) == [1, 3]


@pytest.mark.parametrize("policy", ["reject", "block"])
def test_a_full_backlog_is_a_429_and_a_later_try_is_stored(web, lb, name, policy):
    lb.create_topic(name, settings={"lb.backlog.max.records": 2, "lb.backlog.policy": policy})
    post(web, name, 1, 2)
    reply = web.post(f"/v1/topics/{name}/records", json={"value": 3})
    assert error_of(reply) == (429, "backlog")
    assert int(reply.headers["retry-after"]) >= 1
    lb.configure_topic(name, {"lb.backlog.max.records": None})
    post(web, name, 4)
    assert values(poll(web, name)) == [1, 2, 4]


def test_a_request_that_can_never_fit_a_backlog_limit_is_not_told_to_retry(web, lb, name):
    lb.create_topic(name, settings={"lb.backlog.max.records": 2})
    reply = web.post(f"/v1/topics/{name}/records", json={"records": [{"value": each} for each in range(3)]})
    assert (error_of(reply), reply.headers.get("retry-after")) == ((413, "too_large"), None)
    assert "lb.backlog.max.records=2" in reply.json()["message"]


@pytest.mark.parametrize("refuse", [False, True])
def test_a_caller_over_its_quota_gets_a_429_and_no_other_does(web, lb, name, refuse):
    lb.set_quota(client_id=name, producer_record_rate=1, refuse=refuse)
    body = {"records": [{"value": number} for number in range(200)]}
    replies = [web.post(f"/v1/topics/{name}/records?client_id={name}", json=body) for _ in range(3)]
    assert error_of(replies[-1]) == (429, "quota")
    assert int(replies[-1].headers["retry-after"]) > 1
    assert post(web, name, "other")[0]["offset"] == 200 * sum(reply.is_success for reply in replies)


def test_a_closed_topic_is_a_503_with_its_reason(web, lb, name):
    lb.create_topic(name)
    lb.close_topic(name, "<b>sold out</b>")
    reply = web.post(f"/v1/topics/{name}/records", json={"value": 1})
    assert error_of(reply) == (503, "closed")
    assert "<b>sold out</b>" in reply.json()["message"]
    assert "retry-after" in reply.headers


def test_internal_topics_and_bad_names_are_refused(web):
    for topic in ("__consumer_offsets", "__transaction_state", "a%2Fb", "%3Cb%3E%00", "x" * 300):
        assert error_of(web.post(f"/v1/topics/{topic}/records", json={"value": 1})) == (400, "bad_request"), topic
