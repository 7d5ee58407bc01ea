"""JSON objects, one after another or in an array, read without holding more than one."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NoReturn

from logbroker.tools.loading.hints import BadInput, quoted
from logbroker.tools.loading.source import MAX_ROW_CHARS

_TOKEN_START = re.compile(r"[^ \t\n\ufeff]")
_LONGEST_CUT_TOKEN = 16


def read_objects(pieces: Iterator[str]) -> Iterator[tuple[int, dict[str, Any], bool]]:
    """Each object's first line, the object, and whether it was in an array. Fractions are Decimals."""
    text = _Text(pieces)
    while start := text.peek():
        if start != "[":
            yield text.line, text.take_object(), False
            continue
        text.skip()
        first = True
        while (following := text.peek()) != "]":
            if not first:
                if following != ",":
                    text.fail("a comma or `]`")
                text.skip()
                text.peek()
            yield text.line, text.take_object(), True
            first = False
        text.skip()


class _Text:
    def __init__(self, pieces: Iterator[str]) -> None:
        self.line = 1
        self._pieces = pieces
        self._text = ""
        self._at = 0
        self._decoder = json.JSONDecoder(object_pairs_hook=_as_object, parse_float=Decimal, parse_constant=_refuse)

    def peek(self) -> str:
        """Moves to the next token and returns its first character, which is empty at the end."""
        while not (token := _TOKEN_START.search(self._text, self._at)):
            self._move_to(len(self._text))
            if not self._read_more():
                return ""
        self._move_to(token.start())
        return token[0]

    def skip(self) -> None:
        self._at += 1

    def take_object(self) -> dict[str, Any]:
        if not self._text.startswith("{", self._at):
            self.fail("a JSON object")
        while True:
            try:
                found, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # What looks broken at the very end of the text so far may only be cut there.
                rest = self._text[error.pos :]
                may_be_cut = "\n" not in rest and (len(rest) < _LONGEST_CUT_TOKEN or "Unterminated" in error.msg)
                if len(self._text) - self._at > MAX_ROW_CHARS:
                    raise BadInput(self.line, f"the object is longer than {MAX_ROW_CHARS:,} characters") from None
                if may_be_cut and self._read_more():
                    continue
                first_line = self.line
                self._move_to(error.pos)
                near = quoted(rest.partition("\n")[0]) if rest.strip() else "the end of the input"
                began = f", in the object from line {first_line}" if first_line != self.line else ""
                reason = error.msg[0].lower() + error.msg[1:].removesuffix(" at")
                raise BadInput(self.line, f"this is not valid JSON: {reason} at {near}{began}") from None
            except (ValueError, ArithmeticError, RecursionError) as error:
                raise BadInput(self.line, f"this JSON cannot be stored: {error}") from None
            self._move_to(end)
            return dict(found)

    def fail(self, expected: str) -> NoReturn:
        rest = self._text[self._at :].partition("\n")[0]
        problem = f"expected {expected}, but found {quoted(rest) if rest else 'the end of the input'}"
        raise BadInput(self.line, problem, "Each record is an object. To store lines as text, pass --format lines.")

    def _move_to(self, at: int) -> None:
        self.line += self._text.count("\n", self._at, at)
        self._at = at

    def _read_more(self) -> bool:
        if piece := next(self._pieces, ""):
            self._text, self._at = self._text[self._at :] + piece, 0
        return bool(piece)


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the field {quoted(name)} appears twice")
    return fields


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value; write null")
