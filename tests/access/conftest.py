import pytest

from tests.access import samples
from tests.access.steps import open_world


@pytest.fixture
async def world(tmp_path):
    async with open_world(tmp_path / "data") as opened:
        yield opened


@pytest.fixture
async def names(world):
    """Of the things that the broker then has."""
    admin, names = world.admin, samples.Names(b"")
    await admin.create_queue(names.queue, topics=names.topic)
    async with admin.producer(transactional_id=names.transactional_id) as producer, producer.transaction():
        await producer.send(names.topic, "a secret")
    await admin.reset_group(names.group, "latest", topic=names.topic)
    await admin.grant("secret-user", "read", topic=names.topic)
    await admin.describe_queue(names.queue)  # So that it has stored its first state.
    return names._replace(topic_id=world.broker.cluster.topic(names.topic).id)
