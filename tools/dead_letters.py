"""How `lb queue dead` prints."""

from collections.abc import AsyncIterator

from logbroker.client.queues.dead import DeadLetter
from logbroker.client.queues.job import id_of
from logbroker.tools import rendering
from logbroker.tools.session import write_out
from logbroker.tools.terminal import note, print_table

_TABLE_ROWS = 100
_ERROR_CHARS = 200
_VALUE_CHARS = 200


async def print_as_table(letters: AsyncIterator[DeadLetter], limit: int | None) -> None:
    rows: list[tuple[object, ...]] = []
    async for letter in letters:
        if len(rows) == (limit or _TABLE_ROWS):
            if limit is None:
                note(f"these are the first {_TABLE_ROWS}; --limit or --json shows more")
            break
        error, value = _cut(letter.error, _ERROR_CHARS), _cut(rendering.as_text(letter).decode(), _VALUE_CHARS)
        rows.append((id_of(letter.origin), letter.attempts, error, value))
    print_table(["origin", "attempts", "error", "value"], rows)


async def print_as_json(letters: AsyncIterator[DeadLetter], limit: int | None) -> None:
    count = 0
    async for letter in letters:
        line = rendering.as_json(letter, origin=id_of(letter.origin), attempts=letter.attempts, error=letter.error)
        await write_out(line + b"\n")
        if (count := count + 1) == limit:
            break


def _cut(text: str, most: int) -> str:
    """Keeps both ends: an error begins with its kind, and a command's last words are the likeliest to say why."""
    return text if len(text) <= most else f"{text[: most // 3]} ... {text[most // 3 - most :]}"
