"""What `lb top` draws."""

import re

import pytest
from rich.cells import cell_len

from logbroker import Lag
from logbroker.tools.watching.figures import rate, span
from logbroker.tools.watching.screen import Look, Screen, sparkline


def lag(group="writer", state="draining", depth=259_000, lost=0, unavailable=()):
    return Lag(group, "readings", "group", depth, 21.0, 21.0, 18.0, 5000.0, 52.0, lost, state, 1, list(unavailable))


def screen_of(*rows):
    screen = Screen("here:9092", interval_s=1)
    screen.note(rows, 0)
    return screen


@pytest.mark.parametrize("unicode", [True, False])
def test_it_fits_any_terminal_and_passes_on_no_control_characters(unicode):
    screen = screen_of(lag("風車" * 30, lost=5), lag("a\x1b[2J\nb", "stalled", unavailable=[1]), lag("z"))
    for width in range(1, 200):
        for height in (1, 2, 4, 24):
            lines = screen.lines(Look(width, height, True, unicode), 0)
            text = [re.sub(r"\x1b\[[\d;]+m", "", line) for line in lines]
            assert 0 < len(lines) <= height
            assert all(cell_len(line) <= width and line.isprintable() for line in text), (width, text)
            assert unicode or "".join(text).isascii()


def test_a_narrow_terminal_keeps_the_name_the_state_and_the_age():
    assert screen_of(lag()).lines(Look(24, 24), 0)[2].split() == ["writer", "draining", "21s"]


def test_the_worst_come_first_and_the_rest_are_counted():
    screen = screen_of(*[lag(f"g{n}", "idle") for n in range(9)], lag("stuck", "stalled"))
    status, _, first, second, rest = screen.lines(Look(80, 5), 0)
    assert status.startswith("1 stalled, 9 idle")
    assert (first.split()[0], second.split()[0], rest) == ("stuck", "g0", "and 8 more")


def test_it_says_when_its_figures_are_stale_and_leaves_a_gap_in_the_trend():
    screen, look = screen_of(lag()), Look(120, 24)
    assert "STALE" not in screen.lines(look, 2)[0]
    assert screen.lines(look, 5)[0] == "STALE: figures are 5s old; waiting for the broker"
    screen.note([lag()], 5)
    assert "STALE" not in screen.lines(look, 5)[0]
    assert screen.lines(look, 5)[2].endswith("█   █")


def test_figures():
    assert sparkline([0, 1, 500, None, 1000]) == "▁▂▅ █"
    assert [span(s) for s in (0, 0.34, 9.97, 59.6, 3725, 200_000)] == ["0s", "0.3s", "10s", "1m00s", "1h02m", "2d07h"]
    assert [rate(per_s) for per_s in (0, 0.033, 2.54, 12_500.4)] == ["0", "0.033", "2.5", "12,500"]
