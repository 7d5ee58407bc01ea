import pytest

from tests.support.disk import SimulatedDisk
from tests.support.local import connect, local_broker


@pytest.fixture
async def disk():
    return SimulatedDisk()


@pytest.fixture
async def simulated(tmp_path, disk):
    """A broker on `disk`, with the topic "t" of two partitions."""
    async with local_broker(tmp_path, disk) as broker:
        async with connect(broker) as wire:
            await wire.create("t", partitions=2)
        yield broker
        disk.resume()


@pytest.fixture
async def producer(simulated):
    async with connect(simulated) as wire:
        yield wire


@pytest.fixture
async def consumer(simulated):
    async with connect(simulated) as wire:
        yield wire


@pytest.fixture
def replica(simulated):
    return simulated.replicas.leader(simulated.cluster.topic("t"), 0)
