"""What `lb top` shows, as lines that fit a terminal. No I/O and no clock."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from logbroker.tools.terminal import printable
from logbroker.tools.watching.figures import HEADINGS, cells, span
from logbroker.wire.lag_calls import Lag

_COLOURS = {"stalled": "1;31", "falling-behind": "33", "draining": "36", "keeping-up": "32", "idle": "2"}
"""The worst first, which is the order of the rows."""
_ALARM, _BOLD, _DIM = "1;7;31", "1", "2"
_WORDS = ("group", "topic", "kind", "state")
_FIRST_TO_GO = ("kind", "members", "lost", "eta", "in/s", "out/s", "depth", "topic")
_GAP = "  "
_NAME_CELLS = 12
_FEWEST_SAMPLES, _MOST_SAMPLES = len("depth trend"), 60
_LATE_S = 2


class Look(NamedTuple):
    width: int
    height: int
    colour: bool = False
    unicode: bool = True


class Screen:
    def __init__(self, bootstrap: str, interval_s: float) -> None:
        self._bootstrap = bootstrap
        self._interval_s = interval_s
        self._rows: list[Lag] = []
        self._history: dict[tuple[str, str], deque[tuple[float, float] | None]] = {}
        """Depth and age, with None for each interval that brought no answer."""
        self._answered_s = 0.0
        self._trouble: str | None = None

    def note(self, rows: Sequence[Lag], now_s: float) -> None:
        missed = min(_MOST_SAMPLES, int((now_s - self._answered_s - _LATE_S) / self._interval_s))
        known, self._history = self._history, {}
        for row in rows:
            key = row.group, row.topic
            history = self._history[key] = known.get(key, deque(maxlen=_MOST_SAMPLES))
            history.extend([*[None] * missed, None if row.unavailable else (row.depth, row.age_s)])
        self._rows = sorted(rows, key=lambda row: list(_COLOURS).index(row.state))
        self._answered_s, self._trouble = now_s, None

    def note_trouble(self, cause: str) -> None:
        self._trouble = cause

    def lines(self, look: Look, now_s: float) -> list[str]:
        silent_s = now_s - self._answered_s
        is_stale = self._trouble is not None or silent_s > self._interval_s + _LATE_S
        if is_stale:
            status = f"STALE: figures are {span(round(silent_s))} old; {self._trouble or 'waiting for the broker'}"
        else:
            counts = Counter[str](row.state for row in self._rows)
            summary = ", ".join(f"{count} {state}" for state, count in counts.items()) or "no groups or queues"
            status = f"{summary} at {self._bootstrap} (q quits)"
        lines = [_painted(_cut(printable(status), look.width, look), _ALARM if is_stale else _BOLD, look)]
        notes = ["?: some partitions have no leader that answers"] if any(r.unavailable for r in self._rows) else []
        shown = self._rows
        if len(shown) > (room := look.height - 2 - len(notes)):
            shown = shown[: max(0, room - 1)]
            notes.append(f"and {len(self._rows) - len(shown):,} more")
        if shown:
            lines += self._table(shown, look, is_stale)
        return [*lines, *(_cut(note, look.width, look) for note in notes)][: look.height]

    def _table(self, rows: Sequence[Lag], look: Look, is_stale: bool) -> list[str]:
        table = [{heading: _spelled(text, look) for heading, text in cells(row).items()} for row in rows]
        widths = {name: max(len(name), *(cell_len(each[name]) for each in table)) for name in HEADINGS}
        widths = _fitted(widths, look.width, has_losses=any(row.lost for row in rows))
        for each, row in zip(table, rows, strict=True):
            history = self._history[row.group, row.topic]
            for at, trend in enumerate(("depth trend", "age trend")):
                samples = [None if sample is None else sample[at] for sample in history]
                each[trend] = sparkline(samples[-widths.get(trend, 1) :], look.unicode)

        def line(texts: dict[str, str], colours: dict[str, str]) -> str:
            parts, room = [], look.width
            for name, width in widths.items():
                if (width := min(width, room)) > 0:
                    text = _cut(texts[name], width, look)
                    padding = " " * (width - cell_len(text))
                    parts.append(
                        _painted(text + padding if name in _WORDS else padding + text, colours.get(name), look)
                    )
                room -= width + len(_GAP)
            return _GAP.join(parts).rstrip()

        lines = [line({name: name.upper() for name in widths}, dict.fromkeys(widths, _BOLD))]
        for each, row in zip(table, rows, strict=True):
            colours = dict.fromkeys(("state", "depth trend", "age trend"), _COLOURS[row.state])
            colours |= {"lost": _COLOURS["stalled"]} if row.lost else {}
            lines.append(line(each, dict.fromkeys(widths, _DIM) if is_stale else colours))
        return lines


def sparkline(samples: Sequence[float | None], unicode: bool = True) -> str:
    """From 0 to the greatest sample. Only 0 gets the lowest bar."""
    bars = "▁▂▃▄▅▆▇█" if unicode else "_.-=+*#"
    top = max((sample for sample in samples if sample), default=1)
    return "".join(" " if s is None else bars[max(s > 0, round(s / top * (len(bars) - 1)))] for s in samples)


def _fitted(natural: dict[str, int], width: int, has_losses: bool) -> dict[str, int]:
    """The columns to show. Long names give way first, then the lesser figures; what is left over goes to trends."""
    widths = natural | {name: min(natural[name], _NAME_CELLS) for name in ("group", "topic")}
    widths["age trend"] = _FEWEST_SAMPLES

    def spare() -> int:
        return width - sum(widths.values()) - len(_GAP) * (len(widths) - 1)

    order = [name for name in _FIRST_TO_GO if name != "lost" or not has_losses]
    for name in [*order[:-2], "age trend", *order[-2:], "lost"]:
        if spare() < 0:
            widths.pop(name, None)
    for name in ("group", "topic"):
        if name in widths:
            widths[name] = max(1, min(natural[name], widths[name] + spare()))
    if "age trend" in widths and spare() >= len(_GAP) + _FEWEST_SAMPLES:
        widths["depth trend"] = _FEWEST_SAMPLES
    trends = [name for name in ("age trend", "depth trend") if name in widths]
    widths |= dict.fromkeys(trends, min(_MOST_SAMPLES, _FEWEST_SAMPLES + spare() // max(1, len(trends))))
    return widths


def _spelled(text: str, look: Look) -> str:
    return printable(text) if look.unicode else printable(text).encode("ascii", "backslashreplace").decode()


def _cut(text: str, width: int, look: Look) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + ("…" if look.unicode else "~")


def _painted(text: str, colour: str | None, look: Look) -> str:
    return f"\x1b[{colour}m{text}\x1b[0m" if colour and look.colour else text
