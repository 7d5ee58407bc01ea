"""What consumers put in the opaque bytes of a classic group. Each starts with its version, as an int16."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import Field, Int32, Message


class Subscription(Message):
    class OwnedPartition(Message):
        topic: str = ""
        partitions: list[Int32] = []

    topics: list[str] = []
    user_data: bytes | None = None
    owned_partitions: Annotated[list[Subscription.OwnedPartition], Field(since=1)] = []
    generation_id: Annotated[Int32, Field(since=2)] = -1
    rack_id: Annotated[str | None, Field(since=3)] = None


class Assignment(Message):
    class AssignedPartition(Message):
        topic: str = ""
        partitions: list[Int32] = []

    assigned_partitions: list[Assignment.AssignedPartition] = []
    user_data: bytes | None = None
