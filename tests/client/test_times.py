from datetime import UTC, datetime, timedelta

import pytest

from logbroker.client.times import parse_duration, parse_position, to_epoch_ms


@pytest.mark.parametrize(("text", "seconds"), [("500ms", 0.5), ("30s", 30), ("1h30m", 5400), ("1.5d", 129_600)])
def test_durations(text, seconds):
    assert parse_duration(text).total_seconds() == seconds


@pytest.mark.parametrize("text", ["", "5", "5M", "-5s", "5s later", "h", "999999999999w"])
def test_what_is_not_a_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


def test_positions():
    assert [parse_position(each) for each in ("earliest", "42", 42)] == ["earliest", 42, 42]
    assert to_epoch_ms(parse_position("1970-01-02")) == 86_400_000
    assert to_epoch_ms(parse_position("1970-01-01T02:00:00.001+02:00")) == 1
    assert abs(datetime.now(UTC) - timedelta(hours=2) - parse_position("2h")) < timedelta(minutes=1)
    assert to_epoch_ms(parse_position("999999w")) == 0


@pytest.mark.parametrize("position", ["yesterday", "03/04/2026", "-1", -1, "9" * 30, True, 1.5])
def test_what_is_not_a_position(position):
    with pytest.raises((ValueError, TypeError), match=r"offset|position"):
        parse_position(position)
