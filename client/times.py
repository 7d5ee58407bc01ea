"""Durations, times and places in a log, as people write them."""

import re
from datetime import UTC, datetime, timedelta
from time import time_ns
from typing import Literal, TypeAlias

Position: TypeAlias = int | str | datetime | timedelta
"""An offset, `earliest`, `latest`, a time, or a duration meaning that long ago."""
Place: TypeAlias = int | datetime | Literal["earliest", "latest"]
"""A position that has been read, and no longer depends on the clock."""
Duration: TypeAlias = float | timedelta | str
"""Seconds, or text such as `30s`."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_TERM = re.compile(r"(\d{1,12}(?:\.\d+)?)\s*(ms|[smhdw])\s*")


def now_ms() -> int:
    return time_ns() // 1_000_000


def to_epoch_ms(time: datetime) -> int:
    """A time with no zone is UTC."""
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH) // _MILLISECOND


def from_epoch_ms(timestamp_ms: int) -> datetime:
    return _EPOCH + timestamp_ms * _MILLISECOND


def parse_duration(text: str) -> timedelta:
    """Reads `500ms`, `30s`, `10m`, `2h`, `7d`, `1w` and sums such as `1h30m`."""
    if not text.strip() or _TERM.sub("", text.strip()):
        raise ValueError(f"{text!r} is not a duration such as 500ms, 30s, 10m, 2h or 7d")
    try:
        return timedelta(seconds=sum(float(count) * _UNIT_SECONDS[unit] for count, unit in _TERM.findall(text)))
    except OverflowError:
        raise ValueError(f"the duration {text!r} is too long") from None


def to_seconds(duration: Duration, name: str) -> float:
    """`name` is the argument's, for the errors."""
    if isinstance(duration, bool) or not isinstance(duration, int | float | timedelta | str):
        raise TypeError(f"`{name}` is seconds, a timedelta or text such as '30s', not {type(duration).__name__}")
    given = parse_duration(duration) if isinstance(duration, str) else duration
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if not 0 <= seconds <= timedelta.max.total_seconds():
        raise ValueError(f"`{name}` cannot be {seconds} seconds")
    return seconds


def parse_position(position: Position) -> Place:
    match position:
        case "earliest":
            return "earliest"
        case "latest":
            return "latest"
        case bool():
            pass
        case int():
            if not 0 <= position < 2**63:
                raise ValueError(f"{position} is not an offset; they count up from 0")
            return position
        case datetime():
            return position
        case timedelta():
            now = datetime.now(UTC)
            return now - min(position, now - _EPOCH)
        case str() if position.isdecimal():
            return parse_position(int(position))
        case str():
            try:
                return parse_position(parse_duration(position)) if _TERM.match(position) else _parse_iso(position)
            except ValueError:
                forms = "earliest, latest, an offset, a time such as 2026-01-31T09:00, or a duration such as 2h"
                raise ValueError(f"{position!r} is not {forms}") from None
    raise TypeError(f"a position is an int, str, datetime or timedelta, not {type(position).__name__}")


def _parse_iso(text: str) -> datetime:
    time = datetime.fromisoformat(text.strip())
    return time if time.tzinfo else time.replace(tzinfo=UTC)
