"""What clients were told, held against what the logs contain in the end. It knows nothing of brokers or clients.

A partition, a producer or a group is any hashable name. Every value that is sent must be unique.
"""

from collections import defaultdict

_SHOWN = 10


class History:
    def __init__(self):
        self.events = []
        """All that it was told, in order."""
        self._sends = {}
        self._acknowledged = {}
        self._refused = {}
        self._reads = {}
        self._excused = set()
        self._lossy = set()
        self._trims = defaultdict(int)
        self._out_of_range = []
        self._committed = {}
        self._rewinds = []
        self._handled = set()

    def sent(self, partition, producer, value):
        """Call in the order of sending. With no later word on it, the record may or may not be stored."""
        assert value not in self._sends, f"{value!r} was sent before"
        self.events.append(("sent", partition, producer, value))
        self._sends[value] = partition, producer

    def acknowledged(self, value, offset):
        self.events.append(("acknowledged", value, offset))
        self._acknowledged[value] = offset

    def refused(self, value):
        """Only for an answer that says that the record is not stored."""
        self.events.append(("refused", value))
        self._refused[value] = None

    def read(self, partition, offset, value):
        self.events.append(("read", partition, offset, value))
        self._reads[partition, offset, value] = None

    def out_of_range(self, partition, offset):
        """A reader was told that the log does not hold the offset that it had come to."""
        self.events.append(("out of range", partition, offset))
        self._out_of_range.append((partition, offset))

    def handled(self, group, partition, offset):
        """A member was handed the record. A group that this is called for must start at the earliest record."""
        self.events.append(("handled", group, partition, offset))
        self._handled.add((group, partition, offset))

    def committing(self, group, partition, offset):
        """Returns what to call if the commit is acknowledged. Groups must only move forward."""
        key = group, partition
        before = self._committed.get(key, 0)

        def acknowledged():
            self.events.append(("committed", group, partition, offset))
            self._committed[key] = max(offset, self._committed.get(key, 0))
            if offset < before:
                self._rewinds.append((group, partition, before, offset))

        return acknowledged

    def may_trim(self, partition, offset):
        """The records before `offset` may be gone."""
        self.events.append(("may trim", partition, offset))
        self._trims[partition] = max(self._trims[partition], offset)

    def may_lose(self, partition):
        """What has been sent to it so far may be lost, and its offsets be used again."""
        self._lossy.add(partition)
        self._excused.update(value for value, (target, _) in self._sends.items() if target == partition)

    @property
    def excused(self):
        """The values that may have been lost."""
        return self._excused

    def stored(self, logs):
        """The place of each value that was ever known to be committed, unless it may since have been lost."""
        told = [(self._sends[value][0], offset, value) for value, offset in self._acknowledged.items()]
        places = {value: (at, offset) for at, offset, value in (*told, *self._reads) if value not in self._excused}
        return places | {value: (at, offset) for at, log in logs.items() for offset, value in log.items()}

    def is_trimmed(self, partition, offset):
        return offset < self._trims[partition]

    def check(self, logs, offsets=None):
        """`logs` is {partition: {offset: value}}, and `offsets` is {(group, partition): committed offset}."""
        offsets = offsets or {}
        problems = [*self._check_records(logs), *self._check_order()]
        problems += [*self._check_offsets(offsets), *self._check_handling(logs, offsets)]
        assert not problems, "\n".join([*problems[:_SHOWN], f"({len(problems)} in all)"])

    def _check_records(self, logs):
        stored = [(partition, offset, value) for partition, log in logs.items() for offset, value in log.items()]
        promised = [(self._sends[value][0], offset, value) for value, offset in self._acknowledged.items()]
        told = [each for each in (*promised, *self._reads) if each[2] not in self._excused]
        for partition, offset, value in dict.fromkeys(told):
            if offset >= self._trims[partition] and logs.get(partition, {}).get(offset) != value:
                how = "acknowledged" if value in self._acknowledged else "read"
                yield f"lost: {value!r:.30} was {how} at offset {offset} of {partition}"
        values, places = {}, {}
        for partition, offset, value in dict.fromkeys((*told, *stored)):
            if (other := values.setdefault((partition, offset), value)) != value:
                yield f"two values: offset {offset} of {partition} held {other!r:.30} and {value!r:.30}"
            if (first := places.setdefault(value, offset)) != offset:
                yield f"duplicated: {value!r:.30} is at offsets {first} and {offset} of {partition}"
        for partition, offset, value in dict.fromkeys((*self._reads, *stored)):
            if value not in self._sends or self._sends[value][0] != partition:
                yield f"never sent: {value!r:.30} is at offset {offset} of {partition}"
            if value in self._refused:
                yield f"refused but stored: {value!r:.30} is at offset {offset} of {partition}"
        for partition, offset in self._out_of_range:
            if offset >= self._trims[partition] and partition not in self._lossy:
                yield f"wrongly out of range: offset {offset} of {partition}"

    def _check_order(self):
        latest = {}
        for value, stream in self._sends.items():
            if value in self._acknowledged and value not in self._excused:
                offset = self._acknowledged[value]
                if offset < latest.get(stream, 0):
                    yield f"reordered: {value!r:.30} is at offset {offset} of {stream[0]}, before one sent earlier"
                latest[stream] = offset

    def _check_offsets(self, offsets):
        finals = [(*key, offset, offsets.get(key, -1)) for key, offset in self._committed.items()]
        for group, partition, committed, later in (*self._rewinds, *finals):
            if later < committed and partition not in self._lossy:
                yield f"commit lost: group {group} went back from {committed} to {later} in {partition}"

    def _check_handling(self, logs, offsets):
        watched = {group for group, _, _ in self._handled}
        for (group, partition), committed in offsets.items():
            if group in watched and partition not in self._lossy:
                for offset in logs.get(partition, ()):
                    if offset < (committed or 0) and (group, partition, offset) not in self._handled:
                        yield f"skipped: group {group} committed {committed} in {partition}, but never had {offset}"
