"""Short ways to write to a metadata store and to follow it."""

import trio

from logbroker.metadata.store import Swap


async def swap(store, expected, values):
    (revision,) = await store.swap_each([Swap(expected, values)])
    return revision


async def put(store, key, value=b"1"):
    return await swap(store, {}, {key: value})


async def changes_until(store, revision):
    """All that `next_changes` gives until it has reached `revision`."""
    entries, reached = {}, 0
    with trio.fail_after(30):
        while reached < revision:
            reached, changed = await store.next_changes()
            entries |= changed
    return entries
