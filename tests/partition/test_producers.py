import pytest

from logbroker.partition import producers
from logbroker.partition.producers import Producers
from logbroker.wire.batch import read_header
from logbroker.wire.errors import ErrorCode, KafkaError
from tests.support.local import batch_of


def header(sequence, count=1, epoch=0, producer_id=1):
    return read_header(batch_of(*[b""] * count, producer_id=producer_id, producer_epoch=epoch, base_sequence=sequence))


def verdict(state, batch, refused_sequence=None):
    try:
        state.check_order(batch, refused_sequence)
    except KafkaError as error:
        return error.code
    return ErrorCode.NONE


def after(*batches):
    state = Producers()
    for batch in batches:
        state.note(batch, arrival_ms=0)
    return state


def test_the_last_five_batches_are_remembered():
    state = after(*map(header, range(6)))
    assert [state.find_duplicate(header(sequence)) is not None for sequence in range(7)] == [0, 1, 1, 1, 1, 1, 0]
    assert state.find_duplicate(header(5, count=2)) is None
    assert state.find_duplicate(header(5, epoch=1)) is None


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        (header(1, epoch=1), ErrorCode.NONE),
        (header(2, epoch=1), ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER),
        (header(0, epoch=2), ErrorCode.NONE),
        (header(1, epoch=2), ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER),
        (header(1, epoch=0), ErrorCode.INVALID_PRODUCER_EPOCH),
        (header(77, producer_id=2), ErrorCode.NONE),
    ],
)
def test_what_may_follow_a_batch_that_wraps_the_sequence(batch, expected):
    assert verdict(after(header(2**31 - 2, count=3, epoch=1)), batch) == expected


def test_an_unknown_producer_cannot_overtake_its_refused_batch():
    assert verdict(Producers(), header(8), refused_sequence=5) == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert verdict(Producers(), header(1), refused_sequence=2**31 - 1) == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert verdict(Producers(), header(5), refused_sequence=5) == ErrorCode.NONE


def test_the_longest_silent_producers_are_forgotten_first(monkeypatch):
    monkeypatch.setattr(producers, "MAX_PRODUCERS", 2)
    state = Producers()
    for arrival_ms, producer_id in enumerate([1, 2, 1]):
        state.note(header(0, producer_id=producer_id), arrival_ms)
    assert not state.has_room(producers.PROTECTED_MS)
    assert state.has_room(producers.PROTECTED_MS + 1)
    state.note(header(0, producer_id=3), producers.PROTECTED_MS + 1)
    assert set(state.snapshot()) == {1, 3}
    state.expire(producers.EXPIRY_MS + 2)
    assert set(state.snapshot()) == {3}
