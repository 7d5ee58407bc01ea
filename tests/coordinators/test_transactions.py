"""One transactional id's machine, with a clock that only the test moves."""

import pytest
from msgspec.structs import replace

from logbroker.coordinators.machine import Turn
from logbroker.coordinators.records import decode_record, encode_key, encode_value
from logbroker.coordinators.transactions.stored import KINDS, STANDING_KEY, Identity, State
from logbroker.coordinators.transactions.transaction import GRACE_S, IDLE_EXPIRY_MS, LAST_EPOCH, Transaction
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.markers import Marker

ORDERS, REFUNDS = (b"o" * 16, 0), (b"r" * 16, 0)
TIMEOUT_S = 60


class Story:
    def __init__(self):
        self.now_s, self.log, self.spare_id = 0.0, {}, 100
        self.restart()

    def restart(self):
        decoded = (decode_record(key, value, KINDS)[1:] for key, value in self.log.items())
        self.machine = Transaction(dict(decoded), self.now_s)

    def run(self, event, *arguments):
        self.turn = Turn(self.now_s, int(self.now_s * 1000))
        try:
            return event(self.machine, self.turn, *arguments)
        except KafkaError as error:
            return error.code
        finally:
            for key, value in self.turn.records.items():
                self.log = {} if value is None else {encode_key("id", key): encode_value(value)}

    def wait(self, seconds):
        until_s = self.now_s + seconds
        while self.machine.exists and self.machine.deadline_s <= until_s:
            self.now_s = max(self.now_s, self.machine.deadline_s)
            self.run(Transaction.tick)
        self.now_s = until_s

    def spare(self):
        self.spare_id += 1
        return self.spare_id

    def take_over(self, known_as=None):
        return self.run(Transaction.take_over, TIMEOUT_S * 1000, known_as, self.spare())

    def add(self, sender, *partitions):
        return self.run(Transaction.add, sender, partitions, (), 0)

    def bump(self, sender, commits):
        return self.run(Transaction.end_and_bump, sender, commits, self.spare())

    def write_markers(self):
        decision = self.run(Transaction.decision)
        self.run(Transaction.finish, decision.marker.serial)
        return decision.marker, decision.partitions

    def skip_to_last_epoch(self):
        standing = self.machine.standing
        last = Identity(standing.holder.producer_id, LAST_EPOCH)
        self.machine = Transaction({STANDING_KEY: replace(standing, holder=last)}, self.now_s)
        return last


@pytest.fixture
def story():
    return Story()


def test_a_decision_outlives_its_coordinator(story):
    me = story.take_over()
    assert (story.add(me, ORDERS), story.add(me, REFUNDS, ORDERS)) == (0, 0)
    story.run(Transaction.end, me, True)
    story.restart()
    story.wait(10 * TIMEOUT_S)
    assert story.add(me, ORDERS) == ErrorCode.CONCURRENT_TRANSACTIONS
    assert story.run(Transaction.end, me, False) == ErrorCode.INVALID_TXN_STATE
    assert story.write_markers() == (Marker(*me, 0, True), (ORDERS, REFUNDS))
    assert (story.run(Transaction.end, me, True), story.add(me, ORDERS)) == (me, 1)


def test_a_new_producer_aborts_what_the_old_one_left_open(story):
    old = story.take_over()
    story.add(old, ORDERS)
    assert story.take_over() is None
    assert story.take_over() == ErrorCode.CONCURRENT_TRANSACTIONS
    assert story.write_markers() == (Marker(old.producer_id, 1, 0, False), (ORDERS,))
    assert story.bump(old, commits=False) == story.take_over(old) == ErrorCode.PRODUCER_FENCED
    assert story.take_over() == (old.producer_id, 2)
    assert story.add(old, ORDERS) == story.run(Transaction.end, old, True) == ErrorCode.PRODUCER_FENCED


def test_nothing_late_from_one_epoch_lands_in_the_next(story):
    first = story.take_over()
    story.add(first, ORDERS)
    second = story.bump(first, commits=True)
    story.write_markers()
    assert (story.bump(first, commits=True), story.bump(first, commits=False)) == (second, ErrorCode.INVALID_TXN_STATE)
    assert story.add(first, ORDERS) == ErrorCode.PRODUCER_FENCED
    story.add(second, ORDERS)
    assert story.bump(first, commits=True) == story.take_over(first) == ErrorCode.PRODUCER_FENCED
    assert story.machine.standing.state is State.ONGOING


def test_an_abort_with_nothing_open_still_shuts_out_a_write_on_its_way(story):
    me = story.take_over()
    assert story.bump(me, commits=True) == ErrorCode.INVALID_TXN_STATE
    assert story.bump(me, commits=False) == (me.producer_id, 1)
    assert story.add(me, ORDERS) == ErrorCode.PRODUCER_FENCED


def test_a_transaction_times_out_from_its_beginning_and_its_producer_can_go_on(story):
    me = story.take_over()
    story.wait(500)
    story.add(me, ORDERS)
    story.wait(TIMEOUT_S / 2)
    story.restart()
    story.add(me, REFUNDS)
    story.wait(TIMEOUT_S / 2 - 1)
    assert not story.machine.is_decided
    story.wait(1)
    assert story.write_markers()[0] == Marker(me.producer_id, 1, 0, False)
    assert story.bump(me, commits=True) == ErrorCode.INVALID_TXN_STATE
    assert story.bump(me, commits=False) == story.take_over(me) == (me.producer_id, 1)


def test_a_coordinator_that_was_away_gives_the_producer_a_moment(story):
    story.add(story.take_over(), ORDERS)
    story.now_s += 10 * TIMEOUT_S
    story.restart()
    story.wait(GRACE_S - 1)
    assert not story.machine.is_decided
    story.wait(1)
    assert story.machine.standing.state is State.ABORTING


@pytest.mark.parametrize("times_out", [False, True])
def test_the_last_epoch_ends_in_a_new_producer_id(story, times_out):
    story.take_over()
    story.add(last := story.skip_to_last_epoch(), ORDERS)
    story.wait(times_out * TIMEOUT_S)
    successor = story.bump(last, commits=False)
    assert successor == (story.spare_id, 0)
    assert story.write_markers()[0] == Marker(last.producer_id, LAST_EPOCH + 1, 0, False)
    assert (story.bump(last, commits=False), story.add(last, ORDERS)) == (successor, ErrorCode.PRODUCER_FENCED)
    assert story.add(successor, ORDERS) == 1


def test_a_group_is_confirmed_only_by_a_write_that_a_deposed_coordinator_could_not_make(story):
    me = story.take_over()
    assert story.run(Transaction.confirm, me, (), ["g"]) == ErrorCode.INVALID_TXN_STATE
    story.run(Transaction.add, me, (), ["g"], 0)
    assert (story.run(Transaction.confirm, me, (), ["g"]), list(story.turn.records)) == (0, [STANDING_KEY])
    assert story.run(Transaction.confirm, me, [ORDERS], ()) == ErrorCode.INVALID_TXN_STATE


def test_an_idle_id_is_forgotten(story):
    me = story.take_over()
    story.wait(IDLE_EXPIRY_MS / 1000 - 1)
    assert story.log
    story.wait(1)
    assert (story.log, story.add(me, ORDERS)) == ({}, ErrorCode.INVALID_PRODUCER_ID_MAPPING)
