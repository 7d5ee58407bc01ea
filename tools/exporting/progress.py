"""An export's progress bar, which is on stderr and only if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from logbroker.client.record import Record
from logbroker.client.replay import Spans


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float, int], None]]:
    """Gives a function to call with the share that is done, and the count of records so far."""
    if not sys.stderr.isatty():
        yield lambda share, records: None
        return

    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[records]:,} records"))
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=1, records=0)
        yield lambda share, records: bar.update(task, completed=share, records=records)


class ShareRead:
    """How far the replay of one topic has come, by offsets."""

    def __init__(self, spans: Spans) -> None:
        self._reached = {each.partition: start for each, (start, _) in spans.items()}
        self._total = sum(max(0, end - start) for start, end in spans.values())
        self._done = 0

    def after(self, records: list[Record]) -> float:
        last = records[-1]
        self._done += last.offset + 1 - self._reached[last.partition]
        self._reached[last.partition] = last.offset + 1
        return self._done / self._total
