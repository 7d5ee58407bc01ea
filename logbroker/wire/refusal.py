"""Why good records were turned away, and when to try again. Produce has only a code and a message to say that in.

Clients go by the message's opening and its retry-after, so those must not change. The detail is only for people.
"""

import re
from typing import Literal, TypeAlias

from logbroker.wire.errors import KafkaError

Why: TypeAlias = Literal["backlog", "closed", "quota", "overload"]

_OPENINGS: dict[Why, str] = {
    "backlog": "backlog full",
    "closed": "topic closed",
    "quota": "quota exceeded",
    "overload": "broker overloaded",
}
_TOO_LARGE = "batch too large for the backlog limit"
_WHYS: dict[str, Why] = {opening: why for why, opening in _OPENINGS.items()} | {_TOO_LARGE: "backlog"}
_FORM = re.compile(rf"({'|'.join(_WHYS)})(?:, retry after ([0-9]{{1,9}}\.[0-9]{{2}}) s)?: (.*)", re.DOTALL)


class Refusal(KafkaError):
    """The batch is certainly not stored. `detail` may hold users' text, and so comes last in the message."""

    def __init__(
        self, code: int, why: Why, detail: str, retry_after_s: float | None = None, *, is_about_size: bool = False
    ) -> None:
        assert why == "backlog" or not is_about_size
        self.why = why
        self.detail = detail
        self.is_about_size = is_about_size
        """The batch is larger than a whole backlog limit, so that waiting cannot help but splitting can."""
        self.retry_after_s = None if retry_after_s is None else round(min(max(retry_after_s, 0.01), 86_400), 2)
        wait = "" if self.retry_after_s is None else f", retry after {self.retry_after_s:.2f} s"
        super().__init__(code, f"{_TOO_LARGE if is_about_size else _OPENINGS[why]}{wait}: {detail}")


def read_refusal(code: int, message: str | None) -> Refusal | None:
    """None for any other error."""
    if not (found := _FORM.fullmatch(message or "")):
        return None
    opening, wait, detail = found.groups()
    return Refusal(code, _WHYS[opening], detail, float(wait) if wait else None, is_about_size=opening == _TOO_LARGE)
