"""Precedence, debts, weights and pressure, with no socket, disk or clock."""

import pytest

from logbroker.metadata.model import Quota, quota_key
from logbroker.metadata.quotas import entity_of, limit_for
from logbroker.server.admission import debts, pressure
from logbroker.server.admission.debts import Debts, account_of
from logbroker.server.admission.pressure import Gauge, Level, LoopDelay, Pressure
from logbroker.server.admission.weights import BATCH_COST_BYTES, Scale, Weight

KEY = "producer_byte_rate"
MB = 10**6
PRECEDENCE = [
    {"user": "ann", "client-id": "app"},
    {"user": "ann", "client-id": None},
    {"user": "ann"},
    {"user": None, "client-id": "app"},
    {"user": None, "client-id": None},
    {"user": None},
    {"client-id": "app"},
    {"client-id": None},
]


def quotas_of(*pairs):
    return {entity_of(names.items()): Quota(entity_of(names.items()), values) for names, values in pairs}


@pytest.mark.parametrize("first", range(len(PRECEDENCE)))
def test_the_most_specific_quota_binds_and_says_who_shares_it(first):
    quotas = quotas_of(*((names, {KEY: rank}) for rank, names in enumerate(PRECEDENCE) if rank >= first))
    limit, names = limit_for(quotas, KEY, "ann", "app"), PRECEDENCE[first]
    assert limit.per_s == first
    assert (limit.user, limit.client_id) == (
        "ann" if "user" in names else None,
        "app" if "client-id" in names else None,
    )


def test_each_key_is_looked_up_alone_and_refuses_only_with_its_own_quota():
    quotas = quotas_of(({"user": "ann"}, {"consumer_byte_rate": 1, "lb.refuse": 1}), ({"client-id": None}, {KEY: 2}))
    assert limit_for(quotas, KEY, "ann", "app")[1:3] == (2, False)
    assert limit_for(quotas, "consumer_byte_rate", "bob", "app") is None
    assert len({account_of(limit_for(quotas, KEY, "ann", client)) for client in ("a", "b", "b", "c" * 30_000)}) == 3


def test_no_name_can_pass_for_another_quota_in_the_store():
    entities = [*PRECEDENCE, {"client-id": "app,user=ann"}, {"client-id": "a/b"}, {"client-id": "a%2Fb"}]
    assert len({quota_key(entity_of(names.items())) for names in entities}) == len(entities)


def test_a_client_that_waits_as_told_gets_its_rate_and_one_burst():
    book, now = Debts(), 1000.0
    for _ in range(1000):
        book.charge(b"a", 0.1, now)
        now += book.wait_s(b"a", now)
    assert now - 1000 == pytest.approx(100 - debts.BURST_S)
    book.charge(b"a", 3, now + 3600)
    assert book.wait_s(b"a", now + 3600) == pytest.approx(3 - debts.BURST_S)


def test_debts_are_bounded_in_size_and_number():
    book = Debts()
    book.charge(b"first", float("inf"), 0)
    assert book.wait_s(b"first", 0) == debts.MAX_DEBT_S
    for number in range(debts.MAX_ACCOUNTS):
        book.charge(b"%d" % number, 2, 0)
    assert (book.wait_s(b"first", 0), book.wait_s(b"0", 0)) == (0, 1)


def weighed(*senders, seconds=3):
    """Each sender is the bytes of a request, and the milliseconds between two."""
    scale, weights = Scale(), [Weight() for _ in senders]
    for ms in range(seconds * 1000 + 1):
        for weight, (size, every_ms) in zip(weights, senders, strict=True):
            if ms % every_ms == 0:
                scale.add(weight, size + BATCH_COST_BYTES, ms / 1000)
    return scale, weights


@pytest.mark.parametrize(
    ("senders", "light"),
    [
        ([(MB, 2)], []),
        ([(200, 5)], []),
        ([(200, 3)] * 32, []),
        ([(MB, 2), (200, 5)], [1]),
        ([(200, 1), (200, 100)], [1]),
        ([(200, 5), *[(MB, 1000)] * 100], [0]),
        ([(MB, 2), (MB, 100)], []),
    ],
)
def test_a_producer_is_light_only_beside_a_storm(senders, light):
    scale, weights = weighed(*senders)
    assert [number for number, weight in enumerate(weights) if scale.is_light(weight)] == light


def test_lasting_pressure_reaches_ever_lighter_producers_but_never_a_quiet_one():
    scale, weights = weighed((MB, 2), (MB, 50), (200, 5))
    held = {seconds: [scale.is_among_heaviest(each, seconds) for each in weights] for seconds in (0, 5, 10**6)}
    assert held == {0: [True, False, False], 5: [True, True, False], 10**6: [True, True, False]}


def test_a_broker_slows_before_it_sheds_and_does_not_flap():
    gauge, signal, levels = Gauge(), pressure.MEMORY_SHARE, []
    for step, share in enumerate([0.5, 0.95, 0.95, 0.95, 0.1, 0.8, 0.8, 0.1, 0.1]):
        gauge.observe({pressure.LOOP_DELAY_S: Level.CALM, signal: signal.level(share)}, step / 2)
        levels.append(gauge.pressure.level)
        assert gauge.pressure.cause == (signal.cause if gauge.pressure.level else "")
    assert levels == [0, 1, 1, 2, 2, 1, 1, 1, 0]


def test_the_brake_tightens_with_time_up_to_a_limit():
    assert [Pressure(Level.SLOW, "", s).pause_s(2**20) for s in (0, 1, 5, 10**6)] == [1 / 32, 1 / 16, 1, 1]


def test_one_long_pause_is_not_a_delayed_loop():
    delay = LoopDelay()
    assert [delay.observe(late_s) for late_s in (30, 0, 2, 3, 4, 0)] == [0, 0, 0, 0, 2, 0]
