"""`lb __complete LINE [WORD]`: reads the line as a shell would, and prints one candidate to a line."""

import re
import shlex
from contextlib import suppress
from itertools import dropwhile
from typing import Any

from logbroker.tools.completion.candidates import candidates
from logbroker.tools.completion.scripts import WANTS_FILES

_SPECIAL_WITHIN = {"'": "'", '"': '"$`\\!'}


def answer(command: Any, line: str, bash_word: str | None = None) -> int:
    """`line` ends at the cursor. zsh and fish quote what they insert; bash puts it in place of `bash_word` as it is."""
    words, start, _ = _split(line)
    words = list(dropwhile(re.compile(r"\w+=").match, words))[1:]
    redirects = words and re.fullmatch(r"[\d&]?[<>]+", words[-1])
    if redirects or start.startswith(("<", ">")) or (found := candidates(command, words, start)) is None:
        return WANTS_FILES
    if bash_word is not None:
        # Its word begins after any `=`, `:` or open quote.
        _, kept, quote = _split(line.removesuffix(bash_word))
        found = [word[len(kept) :] for word in found]
        if quote:  # Readline merges and adds quotes by rules of its own, so offer only what needs no escape.
            found = [word for word in found if set(word).isdisjoint(_SPECIAL_WITHIN[quote])]
        else:
            found = [re.sub(r"[^\w./+,\x80-\U0010ffff-]", r"\\\g<0>", word) for word in found]
    for word in found:
        print(word)
    return 0


def _split(line: str) -> tuple[list[str], str, str]:
    """The finished words, the unfinished one, and the quote that is still open."""
    for quote in ("", "'", '"'):
        with suppress(ValueError):
            *words, start = shlex.split(f"{line}\0{quote}")  # The NUL marks the cursor, as no argument can hold one.
            return words, start.removesuffix("\0"), quote
    raise AssertionError("one of the quotes closes any line")
