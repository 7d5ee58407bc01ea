import pytest

from logbroker.server.login.slowing import FORGET_AFTER_S, MAX_REMEMBERED, Slowing

HERE, THERE = "192.0.2.1", "192.0.2.2"


def test_failures_wait_longer_up_to_a_limit_and_are_forgotten():
    slowing = Slowing()
    assert [slowing.failed(HERE, f"user{n}", 0) for n in range(7)] == [0.1, 0.2, 0.4, 0.8, 1.6, 2, 2]
    assert {slowing.failed(HERE, "ann", now) for now in range(2000)} == {2}
    assert slowing.failed(HERE, "ann", 2000 + FORGET_AFTER_S) == 0.1


def test_a_source_gets_ten_guesses_a_second_however_many_connections_it_has():
    slowing, delays = Slowing(), []
    for user in "ann", "bob":
        slowing.succeeded(HERE, user, 0)
    for now in (each / 1000 for each in range(20_000)):
        if slowing.has_room(HERE, "ann", now):
            delays.append(slowing.failed(HERE, "ann", now))
    assert len(delays) == pytest.approx(50 + 10 * 20, abs=1)
    assert max(delays) == pytest.approx(5, abs=0.01)
    assert slowing.succeeded(HERE, "ann", now) > 4.8
    slowing.failed(HERE, "ann", now)
    logins = (HERE, "ann"), (HERE, "newcomer"), (HERE, "bob"), (THERE, "ann")
    assert [slowing.has_room(*each, now) for each in logins] == [False, False, True, True]
    assert slowing.has_room(HERE, "newcomer", now + 0.11)


def test_a_guesser_waits_as_long_for_the_right_guess():
    slowing = Slowing()
    assert slowing.succeeded(HERE, "ann", 0) == 0
    for _ in range(10):
        slowing.failed(HERE, "ann", 0)
    assert [slowing.succeeded(HERE, name, 0) for name in ("ann", "ann", "bob")] == [2, 2, 2]


def test_guessing_delays_nobody_elsewhere_nor_a_regular_under_another_name():
    slowing = Slowing()
    slowing.succeeded(HERE, "bob", 0)
    for _ in range(10):
        slowing.failed(HERE, "ann", 0)
    assert (slowing.succeeded(THERE, "ann", 0), slowing.succeeded(HERE, "bob", 0)) == (0, 0)
    assert slowing.failed(HERE, "bob", 0) == 2  # One's own account does not buy a fresh start.


def test_a_client_that_finds_the_users_mechanism_second_is_not_slowed_more_each_time():
    slowing = Slowing()
    for now in range(5):
        assert (slowing.failed(HERE, "ann", now, is_detour=True), slowing.succeeded(HERE, "ann", now)) == (0.1, 0)


def test_one_ipv6_network_is_one_source():
    slowing = Slowing()
    hosts = "2001:db8::1", "2001:db8::2", "2001:db8:0:1::1", HERE, f"::ffff:{HERE}", f"::ffff:{THERE}"
    assert [slowing.failed(host, "ann", 0) for host in hosts] == [0.1, 0.2, 0.1, 0.1, 0.2, 0.1]


def test_its_memory_is_bounded():
    slowing = Slowing()
    for n in range(MAX_REMEMBERED + 100):
        slowing.failed(f"host{n}", "ann", 0)
    assert len(slowing) == 3 * MAX_REMEMBERED
