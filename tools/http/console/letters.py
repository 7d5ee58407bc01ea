"""A queue's dead letters, a page at a time."""

import re
from contextlib import aclosing

import msgspec
import trio

from logbroker.client.cluster import Cluster
from logbroker.client.queues import dead
from logbroker.client.queues.directory import find
from logbroker.client.queues.job import id_of
from logbroker.tools.http import limits
from logbroker.tools.http.pacing import Pacer

PAGE_LETTERS = 50
SEARCH_S = 2
"""Queues may share a dead-letter topic, so it may be a long way to the next letter. The page then ends early."""


async def read_page(cluster: Cluster, queue: str, cursor: str) -> tuple[list[msgspec.Raw], str | None]:
    """Those not yet redriven, by partition and then oldest first, and the next page's cursor if there may be more."""
    if not (found := re.fullmatch(r"([0-9]{1,9})-([0-9]{1,18})", cursor)):
        raise ValueError(f"{cursor[:100]!r} is not a cursor that this route gave")
    first, offset = int(found[1]), int(found[2])
    spec = await find(cluster, queue)
    partitions = [each for each in await dead.dead_partitions(cluster, spec) if each.partition >= first]
    page: list[msgspec.Raw] = []
    size, deadline, pacer = 0, trio.current_time() + SEARCH_S, Pacer()
    for span in await dead.find_spans(cluster, spec, partitions, whole=False):
        partition = span.partition.partition
        rest = span._replace(start=max(span.start, offset)) if partition == first else span
        async with aclosing(dead.pages(cluster, queue, rest)) as runs:
            async for letters, reached in runs:
                for letter in letters:
                    if len(page) == PAGE_LETTERS or size > limits.PAGE_BYTES:
                        return page, f"{partition}-{letter.offset}"
                    origin = id_of(letter.origin)
                    page.append(await pacer.render(letter, origin=origin, attempts=letter.attempts, error=letter.error))
                    size += len(page[-1])
                if trio.current_time() > deadline:
                    return page, f"{partition}-{reached}"
    return page, None
