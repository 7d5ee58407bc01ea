"""What transactional producers were told and readers saw, and whether the final logs bear it out."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Entry(NamedTuple):
    """A record, as a reader of committed transactions got it."""

    offset: int
    value: bytes
    key: bytes | None = None


@dataclass
class Write:
    partition: tuple[str, int]
    key: bytes | None = None
    source: bytes | None = None
    """The value that a consume-transform-produce loop made it from."""
    offset: int | None = None
    """Once it is acknowledged."""


@dataclass
class Transaction:
    outcome: Literal["open", "in doubt", "committed", "aborted"] = "open"
    """It is in doubt from the moment that its commit may have been asked for."""
    writes: dict[bytes, Write] = field(default_factory=dict)
    """By value, which no two share."""


class TransactionHistory:
    """Each transaction must write to some topic that is not `compacted`, which shows how it ended."""

    def __init__(self, compacted=()):
        self.transactions = []
        self.readings = []
        """Each is what one reader got from the start of one partition."""
        self._compacted = compacted
        self._owners = {}
        self._early = []

    def begin(self):
        self.transactions.append(transaction := Transaction())
        return transaction

    def write(self, transaction, value, write):
        transaction.writes[value], self._owners[value] = write, transaction

    def reader(self, partition):
        """Returns what to call with each entry, as it is read."""
        self.readings.append((partition, entries := []))

        def note(entry):
            entries.append(entry)
            if self._owners[entry.value].outcome == "open":
                self._early.append(entry)

        return note

    def problems(self, logs, inputs=None):
        """`logs` has each partition's entries once no transaction is open. The loop has read all of topic `inputs`."""
        counts = Counter(entry.value for entries in logs.values() for entry in entries)
        places = {entry.value: (each, entry.offset) for each, entries in logs.items() for entry in entries}
        yield from (f"aborted read: {entry} was read before its commit was asked for" for entry in self._early)
        yield from (f"stored twice: {value}" for value, count in counts.items() if count > 1)
        committed = []
        for transaction in self.transactions:
            lasting = [value for value, write in transaction.writes.items() if not self._is_compacted(write.partition)]
            found, missing = [v for v in transaction.writes if v in places], [v for v in lasting if v not in places]
            if found and transaction.outcome in ("open", "aborted"):
                yield f"aborted read: {found} of {transaction}"
            elif found and missing:
                yield f"torn transaction: {missing} of {transaction}"
            elif missing and transaction.outcome == "committed":
                yield f"committed write lost: all of {transaction}"
            elif found:
                committed += transaction.writes.items()
        for value, write in committed:
            if write.offset is not None and places.get(value) not in (None, (write.partition, write.offset)):
                yield f"moved: {value} is at {places[value]}, and was acknowledged as {write}"
        yield from self._check_tables(logs, committed)
        yield from self._check_readings(logs, {value for value, _ in committed})
        if inputs:
            made = Counter(write.source for _, write in committed if write.source)
            yield from (f"processed twice: {source}" for source, count in made.items() if count > 1)
            given = [value for value, (partition, _) in places.items() if partition[0] == inputs]
            yield from (f"aborted read: the loop processed {source}" for source in made if source not in places)
            yield from (f"never processed: {value} at {places[value]}" for value in given if value not in made)

    def _is_compacted(self, partition):
        return partition[0] in self._compacted

    def _check_tables(self, logs, committed):
        last = {(each, entry.key): entry.offset for each, entries in logs.items() for entry in entries}
        for value, write in committed:
            if self._is_compacted(write.partition) and last.get((write.partition, write.key), -1) < (write.offset or 0):
                yield f"committed write lost: {value} is gone, and nothing replaced {write}"

    def _check_readings(self, logs, committed):
        for partition, entries in self.readings:
            if aborted := [entry for entry in entries if entry.value not in committed]:
                yield f"aborted read: a reader of {partition} got {aborted}"
            elif not self._is_compacted(partition) and entries != logs[partition][: len(entries)]:
                yield f"reader misled: {partition} gave {entries}, and holds {logs[partition]}"
