"""Which partitions the caller has paused."""

from typing import NamedTuple

from logbroker.client.cluster import TopicPartition


class Selection(NamedTuple):
    """None is any."""

    topic: str | None
    partition: int | None

    def covers(self, other: "Selection | TopicPartition") -> bool:
        return self.topic in (None, other.topic) and self.partition in (None, other.partition)


class Pauses:
    """The last call that covers a partition decides, whether or not the consumer held it then.

    So a rebalance can neither undo a pause nor bring in a partition that the caller meant to pause.
    """

    def __init__(self) -> None:
        self._calls: dict[Selection, tuple[int, bool]] = {}
        self._count = 0

    def set(self, selection: Selection, paused: bool) -> None:
        self._count += 1
        self._calls[selection] = self._count, paused

    def __contains__(self, partition: TopicPartition) -> bool:
        covering = (
            Selection(topic, index) for topic in (None, partition.topic) for index in (None, partition.partition)
        )
        return max(self._calls.get(each, (0, False)) for each in covering)[1]
