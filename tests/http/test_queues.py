from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

from tests.http.talk import error_of, raw, values
from tests.support.waiting import wait_until


def put(web, queue, value, **parameters):
    reply = web.post(f"/v1/queues/{queue}/jobs", json={"value": value}, params=parameters)
    assert reply.status_code == 200, reply.text
    return reply.json()["ticket"]


def take(web, queue, wait=30, **parameters):
    return web.post(f"/v1/queues/{queue}/take", params={"wait": wait, **parameters}).json()["jobs"]


def ack(web, queue, job, outcome="done", **more):
    return web.post(f"/v1/queues/{queue}/ack", json={"receipt": job["receipt"], "outcome": outcome, **more})


def state(web, queue, ticket):
    return web.get(f"/v1/queues/{queue}/jobs/{ticket}").json()["state"]


def test_a_job_is_put_taken_and_done(web, name):
    first, second = put(web, name, {"to": "a"}, key="k"), put(web, name, {"to": "b"})
    assert web.get(f"/v1/queues/{name}/jobs/{second}").json()["ahead"] == 1
    (job,) = take(web, name)
    assert (job["value"], job["key"], job["ticket"], job["attempt"]) == ({"to": "a"}, "k", first, 1)
    assert (state(web, name, first), state(web, name, second)) == ("running", "waiting")
    assert web.get(f"/v1/queues/{name}").json()["workers"] == 0
    assert ack(web, name, job, "extend").status_code == ack(web, name, job).status_code == 200
    assert state(web, name, first) == "settled"
    assert error_of(ack(web, name, job)) == (409, "lock_lost")


def test_a_retry_comes_back_and_a_rejection_is_a_dead_letter(web, lb, name):
    lb.create_queue(name, retry_after="10ms")
    put(web, name, "fragile")
    assert ack(web, name, take(web, name)[0], "retry").status_code == 200
    (job,) = take(web, name)
    assert job["attempt"] == 2
    assert ack(web, name, job, "reject", error="no such address").status_code == 200
    (letter,) = wait_until(lambda: list(lb.queue(name).dead()), "the dead letter")
    assert (letter.value, letter.error) == ("fragile", "no such address")


def test_the_lock_of_a_vanished_device_lapses_and_its_receipt_with_it(web, lb, name):
    lb.create_queue(name, visibility="1s")
    put(web, name, 1)
    (first,) = take(web, name)
    lb.configure_queue(name, visibility="60s")
    (second,) = take(web, name)
    assert (first["lock_s"], second["attempt"]) == (1, 2)
    assert error_of(ack(web, name, first)) == (409, "lock_lost")
    assert ack(web, name, second).status_code == 200


def test_lanes_and_delays(web, lb, name):
    lb.create_queue(name, topics=[f"{name}-live", f"{name}-late"])
    later = put(web, name, "later", delay="1h")
    put(web, name, "late", lane=f"{name}-late")
    put(web, name, "live")
    assert [take(web, name)[0]["value"] for _ in range(2)] == ["live", "late"]
    assert (take(web, name, wait=0), state(web, name, later)) == ([], "delayed")
    assert error_of(web.post(f"/v1/queues/{name}/jobs?lane=other", json={"value": 1})) == (400, "bad_request")


def test_a_long_poll_that_hangs_up_costs_no_job_an_attempt(served, web, lb, name):
    lb.create_queue(name)
    with raw(served.http_port, f"POST /v1/queues/{name}/take?wait=60 HTTP/1.1\r\nHost: localhost\r\n\r\n"):
        wait_until(lambda: lb.describe_queue(name).workers, "the poll to wait")
    wait_until(lambda: not lb.describe_queue(name).workers, "the poll to be called off")
    put(web, name, 1)
    assert take(web, name)[0]["attempt"] == 1


def test_devices_share_the_jobs(web, lb, name):
    lb.create_queue(name)
    with ThreadPoolExecutor(4) as threads:
        takes = [threads.submit(take, web, name, limit=5) for _ in range(4)]
        reply = web.post(f"/v1/queues/{name}/jobs", json={"records": [{"value": each} for each in range(20)]})
        jobs = [job for each in takes for job in each.result()]
    assert sorted(values({"records": jobs})) == list(range(20))
    assert {job["ticket"] for job in jobs} == {each["ticket"] for each in reply.json()["records"]}


def test_a_full_queue_is_a_429(web, lb, name):
    lb.create_queue(name, max_waiting=1)
    put(web, name, 1)
    assert error_of(web.post(f"/v1/queues/{name}/jobs", json={"value": 2})) == (429, "backlog")


def test_an_odd_name_stays_text(web):
    odd = "a/b %2F <é>?"  # As a Kafka share consumer may give its group.
    reply = web.get(f"/v1/queues/{quote(odd, safe='')}")
    assert (reply.status_code, odd in reply.json()["message"]) == (404, True)


def test_a_name_that_no_path_can_hold_narrows_the_list(web, lb, name):
    lb.create_queue(name)
    assert web.get("/v1/queues", params={"queue": name}).json() == [web.get(f"/v1/queues/{name}").json()]
    reply = web.get("/v1/queues", params={"queue": ".."})
    assert (reply.status_code, "'..'" in reply.json()["message"]) == (404, True)


def test_bad_requests_are_refused(web, lb, name):
    lb.create_queue(name, match="eu.*")
    lb.create_queue(f"{name}-other")
    put(web, name, 1, key="eu.a")
    (job,) = take(web, name)
    assert error_of(ack(web, f"{name}-other", job)) == (409, "lock_lost")
    assert error_of(ack(web, f"{name}-missing", job)) == (404, "not_found")
    for reply in (
        ack(web, name, {"receipt": job["receipt"][:-4]}),
        ack(web, name, job, "maybe"),
        web.post(f"/v1/queues/{name}/jobs?key=us.a", json={"value": 1}),
        web.post(f"/v1/queues/{name}/jobs?key=eu.a", json={"value": 1, "headers": {"lb-call": "x"}}),
        web.post(f"/v1/queues/{name}/take", json={"wait": 5}),
        web.get(f"/v1/queues/{name}/jobs/nonsense"),
    ):
        assert error_of(reply) == (400, "bad_request")
