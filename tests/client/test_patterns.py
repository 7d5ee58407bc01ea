import re

from tests.client.steps import drained, fill, take
from tests.support.local import eventually


async def test_a_pattern_must_match_the_whole_name(lb, join, name):
    for suffix in ("-a", "-b", "-a.dead"):
        await fill(lb, name + suffix, [suffix])
    assert sorted(await drained(join, pattern=rf"{name}-\w")) == ["-a", "-b"]
    assert await drained(join, pattern=re.compile(rf"{name}.*DEAD", re.IGNORECASE)) == ["-a.dead"]


async def test_a_pattern_leaves_out_internal_topics(lb, join, name):
    await fill(lb, name, ["first"])
    assert await drained(join, name) == ["first"]
    async with join(pattern=f"__.*|{name}") as consumer:
        assert consumer.assignment == [(name, 0)]


async def test_a_topic_that_appears_later_is_read_from_its_start(lb, join, name):
    async with join(pattern=f"{name}-.*", since="latest") as consumer:
        assert consumer.assignment == []
        await fill(lb, f"{name}-a", [1, 2])
        assert await take(consumer, 2) == [1, 2]
        await fill(lb, f"{name}-b", [3])
        assert await take(consumer, 1) == [3]


async def test_a_patterns_topic_may_be_deleted_and_made_again(lb, join, name):
    stays, goes = f"{name}-stays", f"{name}-goes"
    await lb.create_topic(stays)
    await fill(lb, goes, range(5))
    async with join(pattern=f"{name}-.*") as consumer:
        assert await take(consumer, 3) == [0, 1, 2]
        await lb.delete_topic(goes)
        await consumer.commit()
        await eventually(lambda: consumer.assignment == [(stays, 0)])
        await fill(lb, goes, range(10, 15))
        assert await take(consumer, 5) == list(range(10, 15))
        await lb.delete_topic(goes)
        await fill(lb, goes, range(20, 30))
        assert await take(consumer, 10) == list(range(20, 30))
