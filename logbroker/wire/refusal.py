"""Why good records were turned away, and when to try again. Produce has only a code and a message to say that in."""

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
_WHYS = {opening: why for why, opening in _OPENINGS.items()}
_FORM = re.compile(rf"({'|'.join(_WHYS)})(?:, retry after ([0-9]{{1,9}}\.[0-9]{{2}}) s)?: (.*)", re.DOTALL)


class Refusal(KafkaError):
    """The batch is certainly not stored. `detail` may hold users' text, and so comes last in the message."""

    def __init__(self, code: int, why: Why, detail: str, retry_after_s: float | None = None) -> None:
        self.why = why
        self.detail = detail
        self.retry_after_s = None if retry_after_s is None else round(min(max(retry_after_s, 0.01), 86_400), 2)
        wait = "" if self.retry_after_s is None else f", retry after {self.retry_after_s:.2f} s"
        super().__init__(code, f"{_OPENINGS[why]}{wait}: {detail}")

    @property
    def is_about_size(self) -> bool:
        """Whether the batch is larger than a whole backlog limit, so that waiting cannot help but splitting can."""
        return self.why == "backlog" and self.detail.endswith("; send smaller batches")


def read_refusal(code: int, message: str | None) -> Refusal | None:
    """None for any other error."""
    found = _FORM.fullmatch(message or "")
    return Refusal(code, _WHYS[found[1]], found[3], float(found[2]) if found[2] else None) if found else None
