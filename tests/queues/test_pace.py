from hypothesis import given
from hypothesis import strategies as st

from logbroker.coordinators.queues.pace import Pace

rates = st.sampled_from([1, 2, 7, 19, 20, 39, 500, 1_000_000])


@given(rates, st.lists(st.tuples(st.integers(1, 100_000), st.sampled_from([0, 0, 0.001, 0.05, 0.5, 3])), max_size=100))
def test_no_second_holds_more_than_the_rate(rate, asks):
    pace, now_s, permits = Pace(), 0, []
    for wanted, pause_s in asks:
        now_s += pause_s
        count, at_s = pace.permit(wanted, rate, now_s)
        assert 0 < count <= wanted
        assert at_s >= now_s
        permits.append((at_s, count))
    for start_s, _ in permits:
        assert sum(count for at_s, count in permits if start_s <= at_s <= start_s + 1) <= rate


@given(rates, st.sampled_from([0, 0.002, 0.01]))
def test_a_broker_that_keeps_asking_gets_nearly_the_rate(rate, round_trip_s):
    pace, now_s, total = Pace(), 0, 0
    while now_s < 20:
        count, at_s = pace.permit(rate, rate, now_s)
        now_s, total = at_s + round_trip_s, total + count
    assert total >= 0.93 * 20 * rate
