"""What a check has to say."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, kw_only=True):
    """These names are those of `lb verify --json`."""

    state: Literal["damaged", "repaired", "unsynced"] = "damaged"
    file: str
    """Within the folder."""
    problem: str
    """Goes on from the file's name, as "is missing" does."""
    topic: str | None = None
    partition: int | None = None
    first_offset: int | None = None
    last_offset: int | None = None
    first_byte: int | None = None
    last_byte: int | None = None
    loss: str | None = None
    """What no repair can bring back."""
    set_aside: str | None = None
    """The folder to which a repair has moved the old files."""


class CannotVerify(Exception):
    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause)
        self.advice = advice
