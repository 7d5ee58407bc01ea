"""The contract that every metadata store meets."""

from contextlib import aclosing
from random import Random

import pytest
import trio

from logbroker.metadata.etcd import EtcdStore
from logbroker.metadata.etcd_gateway import EtcdConfig
from logbroker.metadata.sqlite import SqliteStore
from logbroker.metadata.store import MAX_SWAP_KEYS, Swap
from tests.simulation.network import Network
from tests.simulation.store import MemoryStore, StoreServer
from tests.support.etcd import new_prefix
from tests.support.stores import changes_until, put, swap


@pytest.fixture(params=["sqlite", "etcd", "simulated"])
async def store(request, tmp_path, etcd, nursery):
    opened = {
        "sqlite": lambda: SqliteStore(tmp_path / "store"),
        "etcd": lambda: EtcdStore(EtcdConfig(etcd.endpoints, new_prefix())),
        "simulated": lambda: MemoryStore(StoreServer(Network(Random(0)), nursery), "broker"),
    }[request.param]()
    async with aclosing(opened):
        assert (await opened.load()).entries == {}
        yield opened


async def test_a_swap_happens_whole_or_not_at_all(store):
    first = await swap(store, {"a": 0}, {"a": b"1", "b": b"1"})
    assert await swap(store, {"a": first, "b": 0}, {"a": b"2", "b": b"2"}) is None
    second = await swap(store, {"a": first, "b": first}, {"a": None, "c": b""})
    assert await changes_until(store, second) == {"a": (None, second), "b": (b"1", first), "c": (b"", second)}
    assert (await store.load()).entries == {"b": (b"1", first), "c": (b"", second)}


async def test_a_deleted_key_is_absent_and_its_revision_never_comes_back(store):
    first = await put(store, "a")
    deleted = await swap(store, {"a": first}, {"a": None})
    assert await swap(store, {"a": deleted}, {"a": b"1"}) is None
    assert await swap(store, {"a": 0}, {"a": b"1"}) > deleted > first
    assert await swap(store, {"a": first}, {"a": b"2"}) is None


async def test_any_text_is_a_key_and_any_bytes_a_value(store):
    values = {"é/:\0\n": bytes(range(256)), "\U0010ffff": b"\n"}
    revision = await swap(store, {}, values)
    expected = {key: (value, revision) for key, value in values.items()}
    assert await changes_until(store, revision) == expected
    assert (await store.load()).entries == expected


async def test_each_of_many_swaps_stands_alone(store):
    assert await store.swap_each([]) == []
    swaps = [Swap({f"k{n}": 1 if n % 7 == 0 else 0}, {f"k{n}": b"%d" % n}) for n in range(700)]
    revisions = await store.swap_each(swaps)
    assert [revision is None for revision in revisions] == [n % 7 == 0 for n in range(700)]
    shown = await changes_until(store, max(filter(None, revisions)))
    assert {key: value for key, (value, _) in shown.items()} == {f"k{n}": b"%d" % n for n in range(700) if n % 7}
    assert (await store.load()).entries == shown


@pytest.mark.parametrize(("swaps", "keys", "value_bytes"), [(30, MAX_SWAP_KEYS, 1), (8, 1, 300_000)])
async def test_wide_and_large_swaps(store, swaps, keys, value_bytes):
    edits = [{f"{n}/{index}": bytes(value_bytes) for index in range(keys)} for n in range(swaps)]
    revisions = await store.swap_each([Swap(dict.fromkeys([*edit, "guard"], 0), edit) for edit in edits])
    assert len(await changes_until(store, max(revisions))) == swaps * keys


async def test_one_of_many_rivals_wins(store):
    won = {}

    async def contend(value):
        if revision := await swap(store, {"a": 0}, {"a": value}):
            won[value] = revision

    async with trio.open_nursery() as rivals:
        for rival in range(40):
            rivals.start_soon(contend, b"%d" % rival)
    assert [(await store.load()).entries["a"]] == list(won.items())


async def test_changes_begin_after_the_load(store):
    await put(store, "before")
    await store.load()
    revision = await put(store, "after")
    assert await changes_until(store, revision) == {"after": (b"1", revision)}


async def test_every_result_is_a_state_that_the_store_had(store, nursery):
    async def write():
        for n in range(30):
            await swap(store, {}, {"a": b"%d" % n, "b": b"%d" % n})

    nursery.start_soon(write)
    revision, entries = 0, {"a": (None, 0)}
    while entries["a"][0] != b"29":
        earlier, (revision, entries) = revision, await store.next_changes()
        assert entries["a"] == entries["b"]
        assert earlier < entries["a"].revision <= revision


async def test_a_cancelled_wait_loses_no_change(store):
    await changes_until(store, await put(store, "a"))
    with trio.move_on_after(0.01) as waiting:
        await store.next_changes()
    assert waiting.cancelled_caught
    revision = await put(store, "b")
    assert await changes_until(store, revision) == {"b": (b"1", revision)}


async def test_a_held_key_is_swapped_like_any_other_and_goes_on_release(store):
    first = await store.hold("held", b"1", 0)
    assert await store.hold("held", b"2", 0) is None
    second = await store.hold("held", b"2", first)
    assert await swap(store, {"held": first}, {"kept": b"1"}) is None
    kept = await swap(store, {"held": second}, {"kept": b"1"})
    assert await changes_until(store, kept) == {"held": (b"2", second), "kept": (b"1", kept)}
    await store.release()
    assert (await changes_until(store, kept + 1))["held"].value is None
    assert list((await store.load()).entries) == ["kept"]
    await store.release()
    assert await store.hold("held", b"3", 0) > kept
