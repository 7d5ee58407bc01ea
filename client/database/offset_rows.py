"""The table of a group's offsets, and the fence in it. Every call here blocks.

Each write of a row gives it a new random stamp, and a member commits only over the stamp that it wrote last. So
whatever else has touched the row, be it a new owner, an admin or a restore, the member must read it again.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import uuid4

from logbroker.client.cluster import TopicPartition
from logbroker.client.database.session import Session, is_passing
from logbroker.wire.schema import Uuid

TABLES = {
    "logbroker_offsets": """
        group_name TEXT NOT NULL, topic_id TEXT NOT NULL, partition_index INTEGER NOT NULL, topic TEXT NOT NULL,
        next_offset BIGINT NOT NULL, token BIGINT NOT NULL, stamp TEXT NOT NULL,
        PRIMARY KEY (group_name, topic_id, partition_index)"""
}
_ROW = "group_name = :group AND topic_id = :topic_id AND partition_index = :index"
_FENCE = "stamp = :old"


class Key(NamedTuple):
    group: str
    topic_id: Uuid
    partition: TopicPartition

    @property
    def values(self) -> dict[str, Any]:
        return {"group": self.group, "topic_id": self.topic_id.hex(), "index": self.partition.partition}


@dataclass(eq=False)
class Row:
    """As this member last wrote it."""

    key: Key
    offset: int
    stamp: str


def read_tokens(starts: Mapping[Key, int], session: Session) -> dict[Key, int]:
    """A row that is missing is made, with its start as its offset."""
    tokens = {}
    with session.transaction():
        for key in sorted(starts):  # One order for all members, or two could deadlock.
            select = f"SELECT token FROM logbroker_offsets WHERE {_ROW}"
            while not (found := session.rows(select, **key.values)):
                session.change(
                    "INSERT INTO logbroker_offsets (group_name, topic_id, partition_index, topic, next_offset, token,"
                    " stamp) VALUES (:group, :topic_id, :index, :topic, :start, 0, '') ON CONFLICT DO NOTHING",
                    **key.values, topic=key.partition.topic, start=starts[key],
                )  # fmt: skip
            tokens[key] = found[0][0]
    return tokens


def take_over(tokens: Mapping[Key, int], session: Session) -> list[Row]:
    """Leaves out a row that another has taken since its token was read, or is committing just now."""
    rows = []
    with session.transaction():
        for key, token in tokens.items():
            select = f"SELECT next_offset FROM logbroker_offsets WHERE {_ROW} AND token = :token{session.unless_locked}"
            for (offset,) in session.rows(select, **key.values, token=token):
                rows.append(row := Row(key, offset, uuid4().hex))
                update = f"UPDATE logbroker_offsets SET token = token + 1, stamp = :new WHERE {_ROW}"
                session.change(update, **key.values, new=row.stamp)
    return rows


class _FencedError(Exception):
    pass


class Advance:
    """One move of a row's offset, together with what `write` does. It is safe to attempt again after any error."""

    def __init__(self, row: Row, offset: int, write: Callable[[Session], object] | None) -> None:
        self.stamp = uuid4().hex
        self.is_in_doubt = False
        self._values = row.key.values | {"old": row.stamp, "new": self.stamp, "offset": offset}
        self._write = write

    def attempt(self, session: Session) -> bool:
        """False if the row is no longer this member's."""
        if self.is_in_doubt and (stamp := self._read_stamp(session)) != self._values["old"]:
            return stamp == self.stamp
        self.is_in_doubt = False
        try:
            with session.transaction():
                if self._write:
                    self._write(session)
                # Last, so that a member that freezes in its handler holds no lock that a new owner must wait for.
                update = f"UPDATE logbroker_offsets SET next_offset = :offset, stamp = :new WHERE {_ROW} AND {_FENCE}"
                if not session.change(update, **self._values):
                    raise _FencedError
                self.is_in_doubt = True
        except _FencedError:
            return False
        except Exception as error:
            if self.is_in_doubt or session.is_broken or is_passing(error):
                raise
            # The handler may only have run into what a new owner wrote for the same records.
            if self._read_stamp(session) == self._values["old"]:
                raise
            return False
        return True

    def _read_stamp(self, session: Session) -> str | None:
        with session.transaction():
            # This waits for a commit that is still on its way.
            session.change(f"UPDATE logbroker_offsets SET stamp = stamp WHERE {_ROW}", **self._values)
            found = session.rows(f"SELECT stamp FROM logbroker_offsets WHERE {_ROW}", **self._values)
        return found[0][0] if found else None
