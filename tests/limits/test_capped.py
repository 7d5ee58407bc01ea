"""Each limit at its real default, tried just past it, on a broker capped at 1 GiB that has a normal client too."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import cbor2
import httpx
import pytest

from logbroker import blocking
from logbroker.coordinators.groups import limits as groups
from logbroker.coordinators.runtime import partition_for
from logbroker.coordinators.shard import MAX_MACHINES
from logbroker.metadata import acls, settings
from logbroker.partition.producers import MAX_PRODUCERS
from logbroker.server.incoming import MAX_REQUEST_BYTES, STALL_TIMEOUT_S
from logbroker.server.login.session import MAX_BYTES_BEFORE_LOGIN
from logbroker.tools.http import door
from logbroker.tools.http import limits as http
from logbroker.wire import cbor_cost
from logbroker.wire.batch import MAX_DECOMPRESSED_BYTES, build_batch
from logbroker.wire.compression import Codec, compress
from logbroker.wire.errors import ErrorCode
from logbroker.wire.frames import MAX_REQUEST_ELEMENTS, SIZE, write_request
from logbroker.wire.messages.acls import CreateAclsRequest
from logbroker.wire.messages.cluster import ApiVersionsRequest, MetadataRequest
from logbroker.wire.messages.consumer_groups import ConsumerGroupHeartbeatRequest
from logbroker.wire.messages.fetch import FetchRequest
from logbroker.wire.messages.groups import FindCoordinatorRequest, JoinGroupRequest
from logbroker.wire.messages.offsets import OffsetCommitRequest
from logbroker.wire.messages.produce import InitProducerIdRequest, ProduceRequest
from logbroker.wire.messages.topics import CreateTopicsRequest
from logbroker.wire.messages.transaction_admin import ListTransactionsRequest
from logbroker.wire.own import OwnRequest
from logbroker.wire.python_kernel import MAX_ITEMS
from logbroker.wire.queue_calls import CreateQueue, ReviveJobs
from tests.limits.capped import CAP_BYTES, OPEN_FILES, UNDER_THE_CAP, capped, is_closed, no_descriptors
from tests.support.forging import forged
from tests.support.local import (
    ADMIN_PASSWORD,
    BY_NAME,
    batch_of,
    create_request,
    fetch_request,
    first_batch_of,
    produce_request,
    values_in,
)
from tests.support.logins import WITH_AUTH, raw_as
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.lengthy, pytest.mark.timeout(400)]
VERSIONS = bytes(write_request(ApiVersionsRequest(), 0, 1, ""))


@pytest.fixture
def trial(tmp_path):
    with capped(tmp_path) as running:
        yield running


def produce(connection, topic, batch):
    return connection.call(produce_request(topic, batch), BY_NAME).responses[0].partition_responses[0]


def at_once(trial, jobs):
    """Each job is given a connection of its own."""
    with ThreadPoolExecutor(len(jobs)) as threads:
        return [each.result() for each in [threads.submit(job, trial.connect()) for job in jobs]]


def in_bulk(connection, requests, version=None):
    replies, requests = [], iter(requests)
    while sent := [connection.send(request, version) for request in itertools.islice(requests, 200)]:
        replies += map(connection.receive, sent)
    return replies


def refused(answer, code, *words):
    assert answer.error_code == code
    for word in words:
        assert word in answer.error_message


def test_the_cap_binds():
    asking = subprocess.run([*UNDER_THE_CAP, sys.executable, "-c", f"bytearray({CAP_BYTES})"], capture_output=True)
    assert b"MemoryError" in asking.stderr


def test_requests_and_batches(trial):
    trial.create("t")
    connection = trial.connect()
    (too_large := trial.socket()).sendall(SIZE.pack(MAX_REQUEST_BYTES + 1))
    assert is_closed(too_large)
    trial.logs(f"the limit is {MAX_REQUEST_BYTES}")
    largest = batch_of(bytes(MAX_REQUEST_BYTES - 200))
    for answer in at_once(trial, [partial(produce, topic="t", batch=largest)] * 3):
        refused(answer, ErrorCode.MESSAGE_TOO_LARGE, "max.message.bytes is 1048588")
    batch = batch_of(bytes(1_048_516))
    assert len(batch) == 1_048_589
    refused(produce(connection, "t", batch), ErrorCode.MESSAGE_TOO_LARGE, "max.message.bytes")
    assert produce(connection, "t", batch_of(bytes(1_048_515))).error_code == 0

    most = fetch_request("t", dict.fromkeys(range(MAX_REQUEST_ELEMENTS - 1), 0))
    assert len(connection.call(most, BY_NAME).responses[0].partitions) == MAX_REQUEST_ELEMENTS - 1
    most.topics[0].partitions.append(FetchRequest.Partition())
    with pytest.raises(ConnectionError):
        connection.call(most, BY_NAME)
    trial.logs(f"more than {MAX_REQUEST_ELEMENTS:,} elements")
    trial.bystander.goes_on()

    wide_id = trial.create("wide", settings={"max.message.bytes": 2**24}).topic_id
    zeros = bytes(MAX_DECOMPRESSED_BYTES + 1)
    bombs = [forged(batch_of(b"", codec=codec), compress(codec, zeros)) for codec in Codec if codec]
    for answer in at_once(trial, [partial(produce, topic="wide", batch=bomb) for bomb in bombs * 2]):
        refused(answer, ErrorCode.MESSAGE_TOO_LARGE, f"max.decompressed.message.bytes ({MAX_DECOMPRESSED_BYTES})")
    connection = trial.connect()
    for records in ([(1, None, None, ())] * (MAX_ITEMS + 1), [(1, None, None, (("", None),) * MAX_ITEMS)]):
        answer = produce(connection, "wide", build_batch(records, Codec.ZSTD))
        refused(answer, ErrorCode.INVALID_RECORD, f"{MAX_ITEMS:,} records and headers")
    assert produce(connection, "wide", build_batch([(1, None, None, ())] * MAX_ITEMS, Codec.ZSTD)).error_code == 0
    page = f"{trial.broker.http}/v1/topics/wide/records?from=earliest"
    assert all(at_once(trial, [lambda _: httpx.get(page, timeout=120, trust_env=False).json()["records"]] * 4))

    deep, many = b"\x81" * (cbor_cost.MAX_DEPTH + 1) + b"\0", b"\x9f" + b"\x80" * 90 * 2**20
    refused(connection.call(OwnRequest("queue.find", deep)), ErrorCode.INVALID_REQUEST, "more than 100 deep")
    refused(connection.call(OwnRequest("queue.revive", many)), ErrorCode.INVALID_REQUEST, "more than 200,000 items")
    assert connection.call(CreateQueue("q", ["wide"]).request()).error_code == 0
    revival = ReviveJobs("q", wide_id, 0, [(0, bytes(batch_of(bytes(2**24), codec=Codec.ZSTD)))] * 10_000)
    refused(connection.call(revival.request()), ErrorCode.MESSAGE_TOO_LARGE, f"{MAX_DECOMPRESSED_BYTES:,} bytes")

    for key_type in (0, 1):
        connection.call(FindCoordinatorRequest(key_type=key_type, coordinator_keys=["g"]))
    for pattern, cause in {
        "a" * (groups.MAX_PATTERN_CHARS + 1): "more than 8192 characters",
        "a{2}" * (groups.MAX_PATTERN_EXPANSIONS + 1): "more than 50 counted repeats",
        r"\pL{900}": "too large",
    }.items():
        refused(connection.call(beat("g", "m", pattern)), ErrorCode.INVALID_REGULAR_EXPRESSION, cause)
        listing = connection.call(ListTransactionsRequest(transactional_id_pattern=pattern))
        assert listing.error_code == ErrorCode.INVALID_REGULAR_EXPRESSION
    answers = in_bulk(connection, (beat("g", f"m{n}", f"(a+)+b{n}") for n in range(groups.MAX_PATTERNS + 1)))
    assert {answer.error_code for answer in answers[:-1]} == {0}
    refused(answers[-1], ErrorCode.GROUP_MAX_SIZE_REACHED, "100 different patterns")

    with httpx.Client(base_url=trial.broker.http, timeout=60, trust_env=False) as web:
        post = partial(web.post, "/v1/topics/t/records")
        as_json = {"content-type": "application/json"}
        assert post(content=bytes(http.BODY_BYTES + 1)).status_code == 413
        assert post(json={"records": [{"value": 1}] * (http.RECORDS_PER_REQUEST + 1)}).status_code == 413
        assert post(json={"value": 1, "headers": dict.fromkeys(map(str, range(33)), "")}).status_code == 400
        for depth, status in ((http.JSON_DEPTH, 200), (http.JSON_DEPTH + 1, 400), (400_000, 400)):
            nested = b'{"value":%b%b}' % (b"[" * depth, b"]" * depth)
            assert post(content=nested, headers=as_json).status_code == status
        trial.create("cbor")
        costly = cbor2.dumps(cbor2.CBORTag(30, [3**900_000, 7**500_000]))
        for value in (costly, deep, cbor2.dumps({"plain": 1})):
            web.post("/v1/topics/cbor/records", content=value, headers={"content-type": "application/cbor"})
        read = [web.get(f"/v1/topics/cbor/records?from={at}&partition=0").json()["records"][0] for at in range(3)]
        assert [record.get("value") for record in read] == [None, None, {"plain": 1}]
        assert all(record["value_base64"] for record in read[:2])
    (long_head := trial.socket(port=trial.broker.http_port)).sendall(b"GET /" + b"a" * http.HEAD_BYTES)
    assert long_head.recv(12) == b"HTTP/1.1 431"


def beat(group, member, pattern):
    return ConsumerGroupHeartbeatRequest(group, member, 0, None, None, 1000, None, pattern, None, [])


def is_served(opened):
    with suppress(ConnectionError):
        opened.sendall(VERSIONS)
        return bool(opened.recv(2**16))
    return False


def fill(trial, source):
    """Connects until it is refused."""
    held = []
    while is_served(opened := trial.socket(source)):
        held.append(opened)
    return held


def test_connections(trial):
    at_rest, (most, most_per_ip) = trial.memory_bytes(), (10_000, 8_000)
    assert (settings.MAX_CONNECTIONS.default, settings.MAX_CONNECTIONS_PER_IP.default) == (str(most), str(most_per_ip))
    idle = [opened for _ in range(5000) if is_served(opened := trial.socket("127.0.0.2"))]
    print(f"5,000 idle connections took {(trial.memory_bytes() - at_rest) / 2**20:.0f} MiB")
    trial.bystander.goes_on()
    assert len(idle) + len(fill(trial, "127.0.0.2")) == most_per_ip
    trial.logs(f"max.connections.per.ip is {most_per_ip}, and 127.0.0.2 has as many")
    others = fill(trial, "127.0.0.3")
    assert 0 < most - most_per_ip - len(others) < 10  # The normal client has the rest.
    trial.logs(f"max.connections is {most}")
    trial.bystander.goes_on()
    assert sum(map(is_served, idle)) == 5000
    for opened in others:
        opened.close()
    wait_until(lambda: is_served(trial.socket("127.0.0.3")), "room for a connection")

    web = [trial.socket(port=trial.broker.http_port) for _ in range(door.connection_limit(OPEN_FILES) + 1)]
    assert web[-1].recv(12) == b"HTTP/1.1 503"


def test_clients_that_do_not_read(trial):
    trial.create("t", 100)
    connection = trial.connect()
    for partition in range(100):  # Too small for sendfile, so that replies are copied.
        connection.call(produce_request("t", batch_of(bytes(30_000)), partition), BY_NAME)
    fetch = write_request(fetch_request("t", dict.fromkeys(range(40), 0)), BY_NAME, 1, "")
    deaf = [trial.socket(window=4096) for _ in range(4000)]
    for opened in deaf:
        opened.sendall(fetch * 3)
    trial.bystander.goes_on()
    trial.logs("it does not read its replies")
    assert values_in(connection.call(fetch_request("t", {0: 0}), BY_NAME).responses[0].partitions[0].records)


def test_small_requests_that_take_much_memory(trial):
    refused(trial.create("t", settings.MAX_TOPIC_PARTITIONS + 1), ErrorCode.POLICY_VIOLATION, "10000 partitions")
    assert trial.create("t", settings.MAX_TOPIC_PARTITIONS).error_code == 0
    crowd, before = [trial.socket(window=4096) for _ in range(50)], trial.memory_bytes("VmHWM")
    for opened in crowd:  # Each reply is megabytes of objects.
        opened.sendall(write_request(MetadataRequest(None), 12, 1, ""))
    trial.bystander.goes_on()
    assert all(opened.recv(1) for opened in crowd)
    print(f"the crowd took {(grown := trial.memory_bytes('VmHWM') - before) / 2**20:.0f} MiB")
    assert grown < len(crowd) * 2**20

    parked = fetch_request("t", {0: 0}, max_wait_ms=300_000)
    parked.topics[0].partitions *= MAX_REQUEST_ELEMENTS - 1
    frame = write_request(parked, 4, 1, "")
    for _ in range(5):  # Two fill the budget.
        trial.socket().sendall(frame)
    trial.bystander.goes_on()
    trial.logs("and others wait for that memory")


def names_in_one_partition(partitions, avoiding):
    """One more than it holds."""
    index = (partition_for(avoiding, partitions) + 1) % partitions
    names = (name for name in map(str, itertools.count()) if partition_for(name, partitions) == index)
    return list(itertools.islice(names, MAX_MACHINES + 1))


def commit(group):
    return OffsetCommitRequest(
        group, topics=[OffsetCommitRequest.Topic("t", partitions=[OffsetCommitRequest.Partition()])]
    )


def join(group, size=0):
    return JoinGroupRequest(group, 1_800_000, 1_800_000, "", None, "x", [JoinGroupRequest.Protocol("p", bytes(size))])


def test_counts_and_half_sent_requests(trial):
    halves = [trial.socket() for _ in range(200)]
    for opened, size in zip(halves, itertools.cycle((100, 100_000))):
        opened.sendall(SIZE.pack(size) + bytes(50))
    (slow_head := trial.socket(port=trial.broker.http_port)).sendall(b"GET /healthz HT")
    trial.create("t")
    connection = trial.connect()
    connection.call(FindCoordinatorRequest(key_type=1, coordinator_keys=["t"]))

    answers = in_bulk(connection, [join("crowd")] * (groups.MAX_MEMBERS + 1))
    assert {answer.error_code for answer in answers[:-1]} == {ErrorCode.MEMBER_ID_REQUIRED}
    assert answers[-1].error_code == ErrorCode.GROUP_MAX_SIZE_REACHED
    assert connection.call(join("fat", groups.MAX_MEMBERS_BYTES + 1)).error_code == ErrorCode.GROUP_MAX_SIZE_REACHED

    names = names_in_one_partition(16, "bystander")
    assert partition_for(names[0], 16) != partition_for("crowd", 16)
    codes = [reply.topics[0].partitions[0].error_code for reply in in_bulk(connection, map(commit, names), 8)]
    assert codes == [0] * MAX_MACHINES + [ErrorCode.POLICY_VIOLATION]
    trial.bystander.goes_on()

    *fitting, last = (InitProducerIdRequest(name, 60_000) for name in names_in_one_partition(8, ""))
    replies = at_once(trial, [partial(in_bulk, requests=fitting[each::20]) for each in range(20)])
    assert {reply.error_code for some in replies for reply in some} == {0}
    assert connection.call(last).error_code == ErrorCode.POLICY_VIOLATION
    assert connection.call(fitting[0]).error_code == 0

    for start in range(0, MAX_PRODUCERS, 10_000):
        data = [ProduceRequest.Partition(0, first_batch_of(each)) for each in range(start, start + 10_000)]
        request = ProduceRequest(None, -1, 60_000, [ProduceRequest.Topic("t", partition_data=data)])
        assert {each.error_code for each in connection.call(request, BY_NAME).responses[0].partition_responses} == {0}
    refused(
        produce(connection, "t", first_batch_of(MAX_PRODUCERS)), ErrorCode.NOT_ENOUGH_REPLICAS, "100,000 producer ids"
    )
    assert produce(connection, "t", first_batch_of(0)).base_offset == 0  # The oldest still has its retry recognised.

    topics = [CreateTopicsRequest.Topic(f"n{number}", 1, 1) for number in range(20_001)]
    refused(connection.call(CreateTopicsRequest(topics)).topics[0], ErrorCode.POLICY_VIOLATION, "20000 topics")
    assert all(map(is_closed, halves))
    trial.logs(f"a small one must come within {STALL_TIMEOUT_S} s")
    trial.logs(f"the limit is {STALL_TIMEOUT_S} s of silence")
    assert is_closed(slow_head)


def test_groups_that_are_each_within_their_limits_cannot_fill_the_memory(trial):
    connection, size = trial.connect(), groups.MAX_MEMBERS_BYTES - 1000
    for number in range(CAP_BYTES // size):
        if code := connection.call(join(f"g{number}", size), 3).error_code:
            break
    assert code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    trial.logs("no room for new members: the broker's memory is over 80% of lb.memory.budget.bytes")


def test_logins_and_acls(tmp_path):
    client = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "SCRAM-SHA-256"}
    client |= {"sasl.username": "admin", "sasl.password": ADMIN_PASSWORD}
    with capped(tmp_path, raw_as, client, **WITH_AUTH) as trial:
        silent = trial.socket()
        (stranger := trial.socket()).sendall(SIZE.pack(MAX_BYTES_BEFORE_LOGIN + 1))
        assert is_closed(stranger)
        trial.logs(f"the limit is {MAX_BYTES_BEFORE_LOGIN}")

        def grant(numbers):
            wanted = [CreateAclsRequest.Creation(2, f"t{number}", 3, "User:admin", "*", 3, 3) for number in numbers]
            return connection.call(CreateAclsRequest(wanted)).results

        connection = trial.connect()
        for start in range(0, acls.MAX_ACLS, 5000):
            assert {result.error_code for result in grant(range(start, start + 5000))} == {0}
        refused(grant([acls.MAX_ACLS])[0], ErrorCode.POLICY_VIOLATION, "ACLs")
        assert is_closed(silent)


def test_running_out_of_descriptors(tmp_path):
    with capped(tmp_path, expects_errors=True) as trial:
        broker, connection = trial.broker, trial.connect()
        trial.create("t", settings={"segment.ms": 1})
        stored = []

        def write(topic="t"):
            value = b"%d" % len(stored)
            if (answer := produce(connection, topic, batch_of(value))).error_code == 0:
                stored.append((topic, value))
            return answer

        assert write().error_code == 0
        wait_until(lambda: "re2" in Path(f"/proc/{broker.pid}/maps").read_text(), "the broker to settle")
        assert write().error_code == 0  # The library shows there early in its import, and this waits for the rest.
        with no_descriptors(broker):
            waiting, web = trial.socket(), trial.socket(port=broker.http_port)
            trial.logs("refusing new connections: Too many open files")
            refused(write(), ErrorCode.KAFKA_STORAGE_ERROR, "Too many open files")  # It needs a new segment.
            assert connection.call(create_request("new")).topics[0].error_code == 0
            assert write("new").error_code == ErrorCode.KAFKA_STORAGE_ERROR
            refused(connection.call(beat("g", "m", "(")), ErrorCode.INVALID_REGULAR_EXPRESSION, "missing )")
            trial.logs("upkeep failed, and will be tried again")
        assert is_served(waiting)
        web.close()
        assert httpx.get(f"{broker.http}/readyz", timeout=60, trust_env=False).status_code == 200
        wait_until(lambda: write().error_code == 0 == write("new").error_code, "writes to be taken again")
        assert connection.call(beat("g", "m", "t.*")).error_code == 0
        trial.bystander.goes_on()
        broker.kill()
        broker.start()
        with blocking.connect(broker.bootstrap) as lb:
            for topic in ("t", "new"):
                with lb.replay(topic) as records:
                    assert [each.raw_value for each in records] == [value for name, value in stored if name == topic]
