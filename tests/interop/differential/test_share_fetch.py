"""ShareFetch and ShareAcknowledge."""

import pytest

from logbroker.wire import queue_calls as calls
from logbroker.wire.compression import Codec
from logbroker.wire.errors import ErrorCode as E
from logbroker.wire.jobs import Verdict
from logbroker.wire.messages.cluster import MetadataRequest
from logbroker.wire.messages.share_fetch import ShareAcknowledgeRequest, ShareFetchRequest
from tests.interop.differential.harness import Deliberate, every_version
from tests.interop.differential.sharing import ShareGroup, acquired
from tests.support.local import values_in
from tests.support.waiting import wait_until

GAP, ACCEPT, RELEASE, REJECT, RENEW = range(5)
BRIEFLY = {"max_wait_ms": 100}
NO_LIMITS = {"max_wait_ms": 0, "min_bytes": 0, "max_bytes": 0, "max_records": 0}
NOBODYS = b"no such topic id"


@pytest.fixture
def group(both):
    return ShareGroup(both)


def holding(group, count=3):
    group.put(count)
    session = group.session()
    assert session.take() == [(0, count - 1, 1)]
    return session


def rebuilt(count):
    """Kafka sends the whole stored batch, and we a batch of `count` records."""
    return Deliberate("rebuilt-batches", records=(bool, lambda ours: len(values_in(ours)) == count))


@every_version(ShareFetchRequest)
def test_a_fetch_acknowledges_and_takes_more(both, group):
    session = holding(group)
    group.put(2)
    assert session.take((0, 2, ACCEPT)) == [(3, 4, 1)]
    assert session.take((3, 4, RELEASE), max_records=0) == []
    assert session.take() == [(3, 4, 2)]
    assert session.take((3, 4, GAP, REJECT), **BRIEFLY) == []
    assert session.take(topics=[], **BRIEFLY) == []


@every_version(ShareFetchRequest)
def test_a_fetch_waits_for_a_job_unless_it_wants_none(both, group):
    session = holding(group)
    # Kafka answers at once with nothing if a write lands during its first look at an offset, so that look comes first.
    assert session.take(**BRIEFLY) == []
    sent = session.both.send(session.fetching())
    group.put(1)
    assert acquired(session.both.receive(sent)) == [(3, 3, 1)]
    session.epoch += 1
    group.put(1)
    assert session.take(max_records=0) == session.take(max_bytes=0) == []


@every_version(ShareFetchRequest)
def test_partitions_join_and_leave_a_session(both, group):
    session = holding(group)
    group.put(1, index=1)
    assert session.take(**BRIEFLY) == []
    forget = [ShareFetchRequest.ForgottenTopic(group.topic.topic_id, [0])]
    group.put(2)
    assert session.take(topics=session.naming(index=1), forgotten_topics_data=forget) == [(0, 0, 1)]
    assert session.take(topics=[], **BRIEFLY) == []
    assert session.take() == [(3, 4, 1)]


@every_version(ShareFetchRequest)
def test_fetches_that_no_session_takes(both, group):
    session = holding(group)
    for fields, code in [
        ({"group_id": None}, E.INVALID_REQUEST),
        ({"member_id": None}, E.INVALID_REQUEST),
        ({"member_id": ""}, E.INVALID_REQUEST),
        ({"member_id": "m" * 37}, E.INVALID_REQUEST),
        ({"member_id": "stranger"}, E.SHARE_SESSION_NOT_FOUND),
        ({"member_id": "stranger", "share_session_epoch": -1}, E.SHARE_SESSION_NOT_FOUND),
        ({"group_id": both.name("other")}, E.SHARE_SESSION_NOT_FOUND),
        ({"share_session_epoch": 2}, E.INVALID_SHARE_SESSION_EPOCH),
        ({"share_session_epoch": -2}, E.INVALID_SHARE_SESSION_EPOCH),
        ({"share_session_epoch": 0}, E.INVALID_REQUEST),
    ]:
        assert session.call(session.fetching((0, 2, RELEASE), **fields)).error_code == code
    assert session.acknowledge((0, 2, ACCEPT)) == E.NONE


@every_version(ShareFetchRequest)
def test_errors_of_one_partition(both, group):
    session = holding(group)

    def codes(topics, **how):
        (answer,) = session.call(session.fetching(topics=topics, **BRIEFLY), **how).responses[0].partitions
        (topic,) = topics
        forget = [ShareFetchRequest.ForgottenTopic(topic.topic_id, [answer.partition_index])]
        session.take(topics=[], forgotten_topics_data=forget, **BRIEFLY)
        return answer.error_code, answer.acknowledge_error_code

    assert codes(session.naming(index=9)) == (E.UNKNOWN_TOPIC_OR_PARTITION, E.NONE)
    assert codes(session.naming((0, 0, ACCEPT), topic_id=NOBODYS)) == (E.UNKNOWN_TOPIC_ID, E.UNKNOWN_TOPIC_ID)
    unsubscribed = Deliberate("no-server-error", error_code=(E.UNKNOWN_SERVER_ERROR, E.UNKNOWN_TOPIC_OR_PARTITION))
    codes(session.naming(topic_id=both.create_topic("other").topic_id), differs=unsubscribed)
    assert codes(session.naming((0, 0, Verdict.RETURN))) == (E.NONE, E.INVALID_REQUEST)


def test_a_session_needs_a_group(both, group):
    missing = Deliberate(
        "no-server-error",
        error_code=(E.NONE, E.SHARE_SESSION_NOT_FOUND),
        acquisition_lock_timeout_ms=(30_000, 0),
        responses=(lambda topics: topics[0].partitions[0].error_code == E.UNKNOWN_SERVER_ERROR, []),
    )
    both.call(group.session().fetching(group_id=both.name("other"), max_wait_ms=3000), differs=missing)


@every_version(ShareAcknowledgeRequest)
def test_acknowledgements_that_are_refused_change_nothing(both, group):
    session, other = holding(group), group.session("b")
    group.put(1)
    assert other.take() == [(3, 3, 1)]
    for acknowledgements, code in [
        ([(1, 0, ACCEPT)], E.INVALID_REQUEST),
        ([(2, 2, ACCEPT), (0, 0, ACCEPT)], E.INVALID_REQUEST),
        ([(0, 0)], E.INVALID_REQUEST),
        ([(0, 2, ACCEPT, ACCEPT)], E.INVALID_REQUEST),
        ([(0, 0, -1)], E.INVALID_REQUEST),
        ([(0, 0, Verdict.RETURN)], E.INVALID_REQUEST),
        ([(0, 0, RENEW)], E.INVALID_REQUEST),
        ([(0, 3, ACCEPT)], E.INVALID_RECORD_STATE),
    ]:
        assert session.acknowledge(*acknowledgements) == code
    assert session.acknowledge(topics=session.naming((0, 0, ACCEPT), index=9)) == E.UNKNOWN_TOPIC_OR_PARTITION
    assert session.acknowledge(topics=session.naming((0, 0, ACCEPT), topic_id=NOBODYS)) == E.UNKNOWN_TOPIC_ID
    for epoch in (0, 99):
        assert (
            session.call(session.acknowledging(share_session_epoch=epoch)).error_code == E.INVALID_SHARE_SESSION_EPOCH
        )
    assert session.call(session.acknowledging(member_id="stranger")).error_code == E.SHARE_SESSION_NOT_FOUND
    assert session.call(session.acknowledging()).responses == []
    assert session.acknowledge((0, 0, ACCEPT), (1, 2, REJECT, ACCEPT)) == E.NONE


def test_only_a_held_job_can_be_acknowledged(both, group):
    session = holding(group)
    assert session.acknowledge((0, 0, ACCEPT)) == E.NONE
    for acknowledgements, codes in [
        ([(0, 0, ACCEPT)], (E.NONE, E.INVALID_RECORD_STATE)),
        ([(50, 50, ACCEPT)], (E.INVALID_REQUEST, E.INVALID_RECORD_STATE)),
        ([(1, 1, ACCEPT), (1, 2, ACCEPT)], (E.INVALID_RECORD_STATE, E.INVALID_REQUEST)),
    ]:
        session.acknowledge(*acknowledgements, differs=Deliberate("held-or-refused", error_code=codes))


@every_version(ShareAcknowledgeRequest, since=2)
def test_renewing(both, group):
    session = holding(group)
    assert session.acknowledge((0, 2, RENEW, ACCEPT, RENEW), is_renew_ack=True) == E.NONE
    assert session.call(session.fetching((0, 0, RENEW), is_renew_ack=True)).error_code == E.INVALID_REQUEST
    reply = session.call(session.fetching((0, 0, RENEW), is_renew_ack=True, **NO_LIMITS))
    assert reply.responses[0].partitions[0].acknowledge_error_code == E.NONE
    assert session.acknowledge((0, 0, ACCEPT), (2, 2, ACCEPT)) == E.NONE


@pytest.mark.parametrize("ending", ["fetch", "acknowledge", "hang up"])
def test_the_end_of_a_session_frees_its_jobs_and_a_new_one_does_not(both, group, ending):
    session, heir = holding(group), group.session("b")
    session.epoch = 0
    assert session.take(**BRIEFLY) == []
    if ending == "hang up":
        session.both.close()
    else:
        closing = session.fetching if ending == "fetch" else session.acknowledging
        assert session.call(closing(share_session_epoch=-1, topics=[])).error_code == E.NONE
        assert session.call(session.acknowledging()).error_code == E.SHARE_SESSION_NOT_FOUND
    # A fetch that is already waiting may get them from Kafka only as its time runs out.
    assert heir.take(max_wait_ms=3000) == [(0, 2, 2)]


@every_version(ShareFetchRequest)
def test_a_worker_gets_just_the_records_that_it_asked_for(both, group):
    group.put(10, codec=Codec.GZIP)
    strict = Deliberate("strict-max-records", last_offset=(9, 2))
    assert group.session().take(max_records=3, share_acquire_mode=0, differs=(rebuilt(3), strict)) == [(0, 2, 1)]


def test_a_released_job_waits_for_its_retry(both, group):
    group.configure(both.ours, {calls.RETRY_AFTER_MS: "60000"})
    waits = Deliberate("retry-waits", acquired_records=(bool, []), records=(bool, b""))
    holding(group).take((0, 2, RELEASE), max_wait_ms=1000, differs=waits)


def test_a_rejected_job_becomes_a_dead_letter(both, group):
    assert holding(group).acknowledge((0, 2, REJECT)) == E.NONE
    asking = MetadataRequest([MetadataRequest.Topic(name=f"{group.id}.dead")], False)
    only_here = Deliberate("dead-letters", reply=([E.UNKNOWN_TOPIC_OR_PARTITION], [E.NONE]))
    wait_until(lambda: both.ours.call(asking).topics[0].error_code == E.NONE, "the dead-letter topic")
    both.call(asking, differs=only_here, narrow=lambda reply: [topic.error_code for topic in reply.topics])


def test_unsettled_jobs_hold_up_nothing_behind_them(both, group):
    group.configure(both.kafka, {"share.partition.max.record.locks": "100"})
    session = holding(group, 100)
    group.put(1)
    session.take(max_wait_ms=1000, differs=Deliberate("no-window", responses=([], bool)))
