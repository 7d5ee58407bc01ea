"""Draws the advantage of each row that has a target."""

import math

from bench.results import Results

_WIDTH, _LEFT, _RIGHT, _TOP, _STEP = 720, 150, 600, 56, 26
_TICKS = 0.5, 1, 2, 5, 10, 20
_MET, _MISSED, _INK, _GRID = "#2f6fb0", "#c8622b", "#1f2328", "#d8dde3"


def svg(results: Results) -> str:
    rows = [row for row in results.rows if row.target is not None]
    bottom = _TOP + _STEP * len(rows)
    parts = [
        f'<rect width="{_WIDTH}" height="{bottom + 34}" fill="#fff"/>',
        _text(16, 24, "Advantage over the peer, on a log scale. A black mark is the target.", 'font-weight="bold"'),
    ]
    for tick in _TICKS:
        parts.append(f'<path d="M{_x(tick)} {_TOP - 10}V{bottom}" stroke="{_INK if tick == 1 else _GRID}"/>')
        parts.append(_text(_x(tick), bottom + 18, f"{tick:g}", 'text-anchor="middle"'))
    for number, row in enumerate(rows):
        assert row.target is not None
        y, (start, stop) = _TOP + _STEP * number, sorted((_x(1), _x(row.advantage)))
        parts += [
            _text(_LEFT - 12, y + 12, row.name, 'text-anchor="end"'),
            f'<path d="M{start} {y + 8}H{stop}" stroke="{_MISSED if row.is_missed else _MET}" stroke-width="14"/>',
            f'<path d="M{_x(row.target)} {y - 2}v20" stroke="{_INK}" stroke-width="3"/>',
            _text(_RIGHT + 16, y + 12, f"{row.advantage:.2f}{', missed' * row.is_missed}"),
        ]
    size = f'viewBox="0 0 {_WIDTH} {bottom + 34}" width="{_WIDTH}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="{_INK}">'
    return "\n".join([opening, *parts, "</svg>", ""])


def _x(advantage: float) -> int:
    least, most = _TICKS[0], _TICKS[-1]
    share = math.log(min(max(advantage, least), most) / least) / math.log(most / least)
    return round(_LEFT + share * (_RIGHT - _LEFT))


def _text(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{text}</text>'
