from hypothesis import given
from hypothesis import strategies as st

from logbroker.server.admission.backlog.figures import NOTHING, Amount, Share, Tally, apportion, total
from logbroker.server.admission.backlog.patience import HOLD_S, QUIET_S, Patience, Sent

amounts = st.builds(Amount, st.integers(0, 1000), st.integers(0, 10**6))


def share(whole=NOTHING, **backlog):
    return Share([], backlog, whole, {}, certain=True)


@given(amounts, st.lists(amounts, max_size=8))
def test_apportioning_keeps_all_that_the_limit_allows(most, backlogs):
    kept = apportion(most, dict(enumerate(backlogs)))
    assert total(kept.values()) == total(backlogs).at_most(most)
    assert all(kept[at].within(backlog) for at, backlog in enumerate(backlogs))


def test_the_slowest_reader_is_found_over_all_brokers_and_for_each_unit():
    tally = Tally([share(a=Amount(5, 10), b=Amount(1, 90)), share(a=Amount(2, 10), b=Amount(4, 10))])
    assert (tally.worst, tally.slowest, tally.certain) == (Amount(7, 100), {"records": "a", "bytes": "b"}, True)


def test_a_reader_that_one_broker_has_not_heard_of_has_all_to_read_there():
    tally = Tally([share(a=Amount(1), b=Amount(2)), share(Amount(9), a=Amount(1))])
    assert (tally.worst, tally.certain) == (Amount(11), False)


def test_holds_that_follow_each_other_share_one_time_limit():
    patience = Patience()
    patience.note_waited(0, 1.5)
    assert patience.left_s(30, 1.5) == HOLD_S - 1.5
    assert patience.left_s(30, 10) == HOLD_S
    assert patience.left_s(1, 10) == 0.5


def test_batches_go_back_until_the_refused_one_comes_again():
    def overtakes(crc, timestamp_ms, now_s, partition=0):
        patience = Patience()
        patience.note_refused(Sent(b"t", 0, 1, 100), 0)
        return patience.would_overtake(Sent(b"t", partition, crc, timestamp_ms), now_s)

    assert overtakes(2, 100, QUIET_S / 2)
    assert overtakes(2, 101, 2 * QUIET_S)
    assert not overtakes(1, 100, 0), "the same batch"
    assert not overtakes(2, 100, 2 * QUIET_S), "rebuilt"
    assert not overtakes(2, 101, 5), "its producer gave up"
    assert not overtakes(2, 101, 0, partition=1)
