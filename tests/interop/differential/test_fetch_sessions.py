"""Incremental fetches (KIP-227)."""

from msgspec.structs import replace

from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.fetch import FetchRequest
from tests.interop.differential.harness import Deliberate, compare, every_version
from tests.interop.differential.records import batch, fetch, missing, trim, wanted, write


class Session:
    """Each broker is sent the id that it gave, and a reply's id is compared only as there or not."""

    def __init__(self, both, topic):
        self.both, self.topic, self.ids, self.epoch = both, topic, [0, 0], 0

    def call(self, *partitions, forget=(), epoch=None, on=None, version=None, differs=(), **fields):
        request = fetch(self.topic, *partitions, **fields) if partitions else FetchRequest(**fields)
        if forget:
            request.forgotten_topics_data = [FetchRequest.ForgottenTopic(self.topic.name, self.topic.topic_id, forget)]
        request.session_epoch = self.epoch if epoch is None else epoch
        replies = [
            side.call(replace(request, session_id=id), version or self.both.version)
            for side, id in zip((on or self.both).sides, self.ids, strict=True)
        ]
        if epoch is None:
            self.ids, self.epoch = [reply.session_id for reply in replies], self.epoch + 1
        for reply in replies:
            reply.session_id = bool(reply.session_id)
            for topic in reply.responses:
                topic.partitions.sort(key=lambda each: each.partition_index)
        compare(*replies, differs)
        self.both.compared.add((FetchRequest, self.both.version))
        return replies[1]

    def news(self, *partitions, **how):
        """Whether each partition that is mentioned has records."""
        reply = self.call(*partitions, **how)
        assert (reply.error_code, reply.session_id) == (0, True)
        return {each.partition_index: bool(each.records) for topic in reply.responses for each in topic.partitions}


@every_version(FetchRequest, since=7)
def test_only_what_has_changed_is_told(both):
    session = Session(both, topic := both.create_topic(partitions=3))
    assert session.news(wanted(0, 0), wanted(0, 1)) == {0: False, 1: False}
    assert session.news() == {}
    write(both, topic, batch(), 1)
    assert session.news() == {1: True}
    assert session.news() == {1: True}
    assert session.news(wanted(3, 1)) == {}
    trim(both, topic, 2, 1)
    assert session.news() == {1: False}
    assert session.news(wanted(0, 2)) == {2: False}
    write(both, topic, batch(), 0)
    assert session.news(forget=[0]) == {}
    assert session.news(wanted(0, 0)) == {0: True}


@every_version(FetchRequest, since=7)
def test_an_error_is_told_each_time(both):
    session = Session(both, both.create_topic(partitions=2))
    assert session.news(wanted(0, 0), wanted(9, 1)) == {0: False, 1: False}
    assert session.news() == session.news() == {1: False}
    session.news(wanted(0, 1))
    assert session.news() == {}
    unknown = Session(both.connect(), missing(session.topic))
    assert unknown.news(wanted()) == unknown.news() == {0: False}


@every_version(FetchRequest, since=7)
def test_a_wrong_epoch_is_refused_and_the_session_goes_on(both):
    session = Session(both, both.create_topic())
    session.news(wanted())
    assert session.call(epoch=2).error_code == ErrorCode.INVALID_FETCH_SESSION_EPOCH
    assert session.news() == {}


@every_version(FetchRequest, since=7)
def test_a_session_ends_when_closed_or_emptied(both):
    for ending in ({"epoch": -1}, {"epoch": 1, "forget": [0]}):
        session = Session(both, both.create_topic(f"topic{len(ending)}"))
        session.news(wanted())
        assert not session.call(**ending).session_id
        assert session.call(epoch=2).error_code == ErrorCode.FETCH_SESSION_ID_NOT_FOUND


@every_version(FetchRequest, since=7)
def test_an_unknown_session_is_not_found(both):
    topic = both.create_topic()
    assert both.call(fetch(topic, session_id=5, session_epoch=-1)).responses
    for session_id in (0, 5):
        reply = both.call(fetch(topic, session_id=session_id, session_epoch=1))
        assert reply.error_code == ErrorCode.FETCH_SESSION_ID_NOT_FOUND


@every_version(FetchRequest, since=13)
def test_a_session_cannot_change_from_ids_to_names(both):
    session = Session(both, both.create_topic())
    session.news(wanted())
    assert session.call(epoch=1, version=12).error_code == ErrorCode.FETCH_SESSION_TOPIC_ID_ERROR


@every_version(FetchRequest, since=7)
def test_a_session_belongs_to_its_connection(both):
    session = Session(both, both.create_topic())
    session.news(wanted())
    differs = Deliberate(
        "session-per-connection", error_code=(0, ErrorCode.FETCH_SESSION_ID_NOT_FOUND), session_id=(True, False)
    )
    session.call(epoch=1, on=both.connect(), differs=differs)
