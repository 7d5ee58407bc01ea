"""A job as its handler sees it, and the headers that only our client knows."""

from typing import NamedTuple

from logbroker.client.errors import DecodeError
from logbroker.client.outbox import Stored
from logbroker.client.record import Record
from logbroker.wire.jobs import COUNT, MAX_ERROR_CHARS, number_in

TARGET = "lb-target"
"""Which of a fan-out's keys the job is for."""


class Job(Record):
    """A record that a worker holds. Its first `attempt` is 1."""

    attempt: int
    max_attempts: int

    @property
    def count(self) -> int:
        """How many writes it stands for: 1, unless the queue combines them."""
        return number_in(self.headers, COUNT) or 1

    @property
    def target(self) -> str | None:
        """Which of a fan-out's keys it is for, or None. Raises DecodeError if that is not UTF-8."""
        target = dict(self.headers).get(TARGET)
        try:
            return None if target is None else target.decode()
        except UnicodeDecodeError:
            raise DecodeError(self.topic, self.partition, self.offset, "the target is not UTF-8") from None


class Origin(NamedTuple):
    topic: str
    partition: int
    offset: int


def id_of(record: Record | Stored | Origin) -> str:
    return f"{record.topic}:{record.partition}:{record.offset}"


def type_and_text(error: BaseException) -> tuple[str, str]:
    """Short and valid UTF-8, whatever the exception does."""
    try:
        text = str(error)
    except Exception:
        text = "(its text cannot be shown)"
    kind, text = (
        each[:MAX_ERROR_CHARS].encode(errors="backslashreplace").decode() for each in (type(error).__name__, text)
    )
    return kind, text[:MAX_ERROR_CHARS]


def describe_error(error: BaseException) -> str:
    return ": ".join(filter(None, type_and_text(error)))[:MAX_ERROR_CHARS]
