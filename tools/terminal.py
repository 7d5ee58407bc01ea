"""What `lb` prints. Text from records, names and brokers passes through `printable` on its way to a person."""

import re
import sys
from collections.abc import Iterable, Sequence

# C0 and C1 controls, the marks that reorder or break a line, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with each control character spelled as its JSON escape, so that one line of JSON stays valid."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned plain text that is never cut short or wrapped, so that `grep` and `awk` can read it too."""
    cells = [[heading.upper() for heading in headings], *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_json(value: object) -> None:
    import msgspec

    print(printable(msgspec.json.encode(value).decode()))


def say(text: str) -> None:
    print(printable(text))


def note(text: str, label: str = "note") -> None:
    print(f"{label}: {printable(text)}", file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spell_duration(seconds: float) -> str:
    """As a flag would take it, such as `1h30m`."""
    rest_ms, text = round(seconds * 1000), ""
    for unit, unit_ms in (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000)):
        count, rest_ms = divmod(rest_ms, unit_ms)
        text += f"{count}{unit}" if count else ""
    return text if text and not rest_ms else f"{text}{rest_ms / 1000:g}s"


def _cell(value: object) -> str:
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return "-" if value in (None, "") else printable(str(value))
