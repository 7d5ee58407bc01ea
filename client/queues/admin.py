"""The admin calls about queues."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from logbroker.client.background import plain_nursery
from logbroker.client.cluster import Cluster, TopicPartition, checked_name
from logbroker.client.errors import BrokerError, DeniedError, LogbrokerError
from logbroker.client.queues import dead
from logbroker.client.queues.directory import ask, find, is_missing, topics_of
from logbroker.client.times import to_seconds
from logbroker.wire import queue_calls as calls
from logbroker.wire.queue_calls import PartitionLoad, QueueSpec

_SETTINGS = {
    "attempts": (calls.ATTEMPTS, "number"),
    "retry_after": (calls.RETRY_AFTER_MS, "duration"),
    "max_retry_after": (calls.MAX_RETRY_AFTER_MS, "duration"),
    "visibility": (calls.VISIBILITY_MS, "duration"),
    "dead_letter": (calls.DEAD_LETTER, "text"),
    "match": (calls.MATCH, "text"),
    "combine": (calls.COMBINE_MS, "duration"),
    "rate": (calls.RATE, "number"),
    "heavy_fan_out": (calls.HEAVY_FAN_OUT, "number"),
    "max_waiting": (calls.MAX_WAITING, "number"),
}
_DESCRIBED_AT_ONCE = 4
_LOOKED_AT_TOGETHER = 100
_ALWAYS_READ_LETTERS = 1000


class QueueInfo(msgspec.Struct, frozen=True):
    """The counts leave out the partitions in `unavailable`."""

    name: str
    topics: list[str]
    """The lanes, highest first, and then any that share consumers have added."""
    attempts: int
    retry_after_s: float
    max_retry_after_s: float
    visibility_s: float
    dead_letter: str
    match: str | None
    combine_s: float
    rate: int | None
    heavy_fan_out: int
    max_waiting: int | None
    waiting: int
    delayed: int
    running: int
    """With those on their way to the dead-letter topic."""
    dead: int
    """Not yet redriven."""
    workers: int
    """Each call of `work` is one, however many jobs it runs at once."""
    jobs_per_s: float
    partitions: list[PartitionLoad]
    unavailable: list[tuple[str, int]]


def given_settings(**given: Any) -> dict[str, str]:
    """By the broker's names, without those that are None. The broker judges their ranges."""
    settings = {}
    for name, value in given.items():
        setting, kind = _SETTINGS[name]
        if value is None:
            continue
        if kind == "duration":
            seconds = to_seconds(value, name)
            value = max(round(seconds * 1000), int(seconds > 0))
        elif kind == "number" and (not isinstance(value, int) or isinstance(value, bool)):
            raise TypeError(f"`{name}` is an int, not {type(value).__name__}")
        elif kind == "text" and value != "":
            checked_name(value, "pattern" if name == "match" else "topic")
        settings[setting] = str(value)
    return settings


def with_resets(settings: dict[str, str], reset: Iterable[str]) -> dict[str, str | None]:
    changes: dict[str, str | None] = {**settings}
    for name in [reset] if isinstance(reset, str) else reset:
        if name not in _SETTINGS:
            raise ValueError(f"a queue has no setting {name!r} to reset; it has {', '.join(_SETTINGS)}")
        if _SETTINGS[name][0] in settings:
            raise ValueError(f"`{name}` cannot be both set and reset")
        changes[_SETTINGS[name][0]] = None
    return changes


@contextmanager
def in_our_words() -> Iterator[None]:
    """The broker knows a setting only by Kafka's name for it."""
    try:
        yield
    except BrokerError as error:
        for name, (setting, kind) in _SETTINGS.items():
            if error.message.startswith(f"{setting} "):
                ours = f"{name}, in milliseconds," if kind == "duration" else name
                raise BrokerError(error.code, ours + error.message.removeprefix(setting)) from None
        raise


async def describe(cluster: Cluster, name: str) -> QueueInfo:
    spec = await find(cluster, checked_name(name, "queue"))
    return await _describe(cluster, spec, await _look_at_letters(cluster, [spec]), None)


async def describe_all(cluster: Cluster) -> list[QueueInfo]:
    specs = await ask(cluster, calls.FindQueues())
    found, failures = [], []

    async def describe_some(rest: Iterator[QueueSpec], letters: _Letters) -> None:
        for spec in rest:
            try:
                found.append(await _describe(cluster, spec, letters, specs))
            except LogbrokerError as error:
                if not (isinstance(error, BrokerError) and is_missing(error)):  # Else it was deleted meanwhile.
                    failures.append(error)
                    nursery.cancel_scope.cancel()

    for start in range(0, len(specs), _LOOKED_AT_TOGETHER):
        some = specs[start : start + _LOOKED_AT_TOGETHER]
        rest, letters = iter(some), await _look_at_letters(cluster, some)
        async with plain_nursery() as nursery:
            for _ in range(_DESCRIBED_AT_ONCE):
                nursery.start_soon(describe_some, rest, letters)
        if failures:
            raise failures[0]
    return sorted(found, key=lambda info: info.name)


class _Letters(NamedTuple):
    """The dead-letter topics of some queues."""

    spans: list[dead.Span]
    leaderless: list[TopicPartition]


async def _look_at_letters(cluster: Cluster, specs: list[QueueSpec]) -> _Letters:
    is_led = await dead.partitions_of(cluster, sorted({spec.settings[calls.DEAD_LETTER] for spec in specs}))
    spans = await dead.whole_spans(cluster, [each for each in is_led if is_led[each]])
    return _Letters(spans, [each for each in is_led if not is_led[each]])


async def _describe(cluster: Cluster, spec: QueueSpec, letters: _Letters, every: list[QueueSpec] | None) -> QueueInfo:
    """`every` is all the queues, if they are known."""
    load = await ask(cluster, calls.MeasureQueue(spec.name))
    settings = spec.settings
    leaderless = [(topic, index) for topic, index in letters.leaderless if topic == settings[calls.DEAD_LETTER]]
    return QueueInfo(
        name=spec.name,
        topics=topics_of(spec),
        attempts=int(settings[calls.ATTEMPTS]),
        retry_after_s=int(settings[calls.RETRY_AFTER_MS]) / 1000,
        max_retry_after_s=int(settings[calls.MAX_RETRY_AFTER_MS]) / 1000,
        visibility_s=int(settings[calls.VISIBILITY_MS]) / 1000,
        dead_letter=settings[calls.DEAD_LETTER],
        match=settings[calls.MATCH] or None,
        combine_s=int(settings[calls.COMBINE_MS]) / 1000,
        rate=int(settings[calls.RATE]) or None,
        heavy_fan_out=int(settings[calls.HEAVY_FAN_OUT]),
        max_waiting=int(settings[calls.MAX_WAITING]) or None,
        waiting=sum(each.waiting for each in load.partitions),
        delayed=sum(each.delayed for each in load.partitions),
        running=sum(each.running + each.dying for each in load.partitions),
        dead=await _count_letters(cluster, spec, dead.not_redriven(spec, letters.spans), every),
        workers=len(load.workers),
        jobs_per_s=load.jobs_per_s,
        partitions=load.partitions,
        unavailable=[*load.unavailable, *leaderless],
    )


async def _count_letters(
    cluster: Cluster, spec: QueueSpec, spans: list[dead.Span], every: list[QueueSpec] | None
) -> int:
    """Many letters are read only if another queue's may be among them."""
    if (offsets := sum(span.end - span.start for span in spans)) > _ALWAYS_READ_LETTERS:
        topics = [each.settings[calls.DEAD_LETTER] for each in every or await ask(cluster, calls.FindQueues())]
        if topics.count(spec.settings[calls.DEAD_LETTER]) <= 1:
            return offsets
    try:
        return sum([len(letters) for span in spans async for letters, _ in dead.pages(cluster, spec.name, span)])
    except DeniedError:  # One who only watches may count the letters, but not read whose they are.
        return offsets
