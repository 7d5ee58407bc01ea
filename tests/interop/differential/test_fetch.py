"""Fetch. Whole replies are compared, and so the stored bytes."""

from msgspec.structs import replace

from logbroker.wire.batch import split_batches
from logbroker.wire.compression import Codec
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.fetch import FetchRequest
from tests.interop.differential.harness import Deliberate, every_version
from tests.interop.differential.records import batch, fetch, missing, read, trim, wanted, write

BYTES = len(batch())
LONGER_THAN_THE_TEST = {"max_wait_ms": 60_000, "min_bytes": 1}


def filled(both, partitions=1):
    """Each partition has batches at offsets 0, 3 and 6."""
    topic = both.create_topic(partitions=partitions)
    for index in [*range(partitions)] * 3:
        write(both, topic, batch(), index)
    return topic


def offsets(partition):
    return [header.base_offset for header, _ in split_batches(partition.records)]


@every_version(FetchRequest)
def test_reading_starts_at_the_batch_that_holds_the_offset(both):
    topic = filled(both)
    for level in (0, 1):
        found = [offsets(read(both, topic, wanted(offset), isolation_level=level)) for offset in (0, 2, 3, 8, 9)]
        assert found == [[0, 3, 6], [0, 3, 6], [3, 6], [6], []]
    trim(both, topic, 4)
    assert offsets(read(both, topic, wanted(4))) == [3, 6]
    for offset in (-1, 3, 10):
        assert read(both, topic, wanted(offset), **LONGER_THAN_THE_TEST).error_code == ErrorCode.OFFSET_OUT_OF_RANGE


@every_version(FetchRequest)
def test_limits_hold_but_for_the_first_batch(both):
    topic = filled(both, partitions=2)

    def counts(*partitions, **fields):
        # On a new connection, where no partition has had its turn yet.
        reply = both.connect().call(fetch(topic, *partitions, **fields))
        return [len(offsets(partition)) for partition in reply.responses[0].partitions]

    assert counts(wanted(max_bytes=2 * BYTES), wanted(index=1, max_bytes=BYTES)) == [2, 1]
    assert counts(wanted(index=1), wanted(), max_bytes=4 * BYTES) == [3, 1]
    for limit in (1, 0):
        assert counts(wanted(max_bytes=limit), wanted(index=1, max_bytes=limit)) == [1, 0]
        assert counts(wanted(9), wanted(index=1), max_bytes=limit) == [0, 1]


@every_version(FetchRequest)
def test_what_is_missing_is_reported_at_once(both):
    topic = filled(both)
    unknown = ErrorCode.UNKNOWN_TOPIC_ID if both.version >= 13 else ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert read(both, missing(topic), **LONGER_THAN_THE_TEST).error_code == unknown
    assert read(both, replace(topic, name="a b", topic_id=bytes(16))).error_code == unknown
    for index in (1, -1):
        assert read(both, topic, wanted(index=index)).error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert len(both.call(fetch(topic, wanted(), wanted(index=1))).responses[0].partitions) == 2
    assert both.call(FetchRequest(**LONGER_THAN_THE_TEST)).responses == []
    assert both.call(FetchRequest(topics=[FetchRequest.Topic(topic.name, topic.topic_id)])).responses == []
    assert offsets(both.call(fetch(topic, wanted(0), wanted(6))).responses[0].partitions[0]) == [6]


@every_version(FetchRequest, since=9)
def test_the_leader_epoch_is_checked(both):
    topic = filled(both)
    codes = [read(both, topic, wanted(current_leader_epoch=epoch)).error_code for epoch in (0, 1, -2)]
    assert codes == [0, ErrorCode.UNKNOWN_LEADER_EPOCH, 0]


@every_version(FetchRequest, since=9, until=10)
def test_zstd_is_served_to_a_client_of_any_version(both):
    topic = both.create_topic()
    write(both, topic, batch(codec=Codec.ZSTD))
    assert offsets(read(both, topic)) == [0]


def test_a_fetch_waits_for_min_bytes(both):
    topic = both.create_topic()
    assert read(both, topic, max_wait_ms=20, min_bytes=1).records == b""
    waiting = both.send(fetch(topic, max_wait_ms=60_000, min_bytes=BYTES + 1))
    writer = both.connect()
    for _ in range(2):
        write(writer, topic, batch())
    assert offsets(both.receive(waiting).responses[0].partitions[0]) == [0, 3]
    assert offsets(read(both, topic, max_wait_ms=20, min_bytes=2**20)) == [0, 3]
    assert offsets(read(both, topic, max_wait_ms=-1, min_bytes=-1)) == [0, 3]


def test_a_reply_never_ends_in_part_of_a_batch(both):
    sizes = lambda theirs: len(theirs) == BYTES + 70, lambda mine: len(mine) == BYTES
    read(both, filled(both), wanted(max_bytes=BYTES + 70), differs=Deliberate("whole-batches", records=sizes))


def test_partitions_take_turns_when_the_limit_is_tight(both):
    topic = filled(both, partitions=2)
    request = fetch(topic, wanted(), wanted(index=1), max_bytes=BYTES)
    both.call(request)

    def holding(*expected):
        return lambda partitions: tuple(map(offsets, partitions)) == expected

    both.call(request, differs=Deliberate("fair-fetch", partitions=(holding([0], []), holding([], [0]))))


def test_missing_partitions_keep_their_place_in_the_reply(both):
    def in_order(*indexes):
        return lambda partitions: tuple(partition.partition_index for partition in partitions) == indexes

    orders = in_order(0, 1), in_order(1, 0)
    both.call(fetch(filled(both), wanted(index=1), wanted()), differs=Deliberate("fetch-order", partitions=orders))


def served(*batches):
    return lambda reply: offsets(reply.responses[0].partitions[0]) == list(batches)


def refused(code):
    return lambda reply: (reply.error_code or reply.responses[0].partitions[0].error_code) == code


def test_nonsense_is_read_as_the_nearest_sense(both):
    topic = filled(both)
    for request, batches in [
        (fetch(topic, wanted(max_bytes=-1)), [0]),
        (fetch(topic, isolation_level=2), [0, 3, 6]),
    ]:
        both.call(request, differs=Deliberate("no-server-error", reply=(refused(-1), served(*batches))))


def test_every_reader_is_a_consumer(both):
    topic = filled(both)
    assert offsets(read(both, topic, wanted(6, last_fetched_epoch=0), rack_id="rack", cluster_id="other")) == [6]
    as_follower = refused(ErrorCode.NOT_LEADER_OR_FOLLOWER), served(0, 3, 6)
    both.call(fetch(topic, replica_id=5), 12, differs=Deliberate("no-followers", reply=as_follower))
    diverged = (
        lambda theirs: theirs.responses[0].partitions[0].diverging_epoch.end_offset == 9,
        refused(ErrorCode.OFFSET_OUT_OF_RANGE),
    )
    both.call(fetch(topic, wanted(12, last_fetched_epoch=0)), differs=Deliberate("no-followers", reply=diverged))
