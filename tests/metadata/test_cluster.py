"""The view that is built on a store."""

from contextlib import aclosing
from random import Random

import pytest

from logbroker.metadata.cluster import Cluster, encode
from logbroker.metadata.ids import ProducerIdSource
from logbroker.metadata.model import PRODUCER_IDS_KEY, Broker, ProducerIds
from logbroker.metadata.sqlite import SqliteStore
from tests.support.stores import put


@pytest.fixture
async def store(tmp_path):
    async with aclosing(SqliteStore(tmp_path / "store")) as opened:
        yield opened


@pytest.fixture
async def cluster(store, nursery):
    view = Cluster(store, Broker(1, "localhost", 9092), Random(0))
    await view.load()
    nursery.start_soon(view.run)
    return view


async def test_a_change_is_planned_again_when_another_came_first(store, cluster, monkeypatch):
    async def lose_the_race(swaps):
        monkeypatch.undo()
        await put(store, PRODUCER_IDS_KEY, encode(ProducerIds(5000)))
        return await store.swap_each(swaps)

    monkeypatch.setattr(store, "swap_each", lose_the_race)
    assert await ProducerIdSource(cluster, lambda: 0).take() == 5000


async def test_producer_ids_do_not_repeat_after_an_old_backup_is_restored(store, cluster):
    source = ProducerIdSource(cluster, lambda: 70)
    taken = [await source.take() for _ in range(1500)]
    await cluster.change(lambda: {PRODUCER_IDS_KEY: None})
    taken.append(await ProducerIdSource(cluster, lambda: 75).take())
    assert taken == sorted(set(taken))
