"""Steps that the stories about lag share. Their topic is "t"."""

from contextlib import suppress

import pytest
import trio

from logbroker import BrokerError


def about(*figures):
    return pytest.approx(figures, rel=0.15)


async def fill(lb, count, **options):
    async with lb.producer() as producer:
        for _ in range(count):
            await producer.send("t", b"x", **options)


async def lag_of(lb, group="g"):
    (lag,) = await lb.lag(group)
    return lag


async def settled_lag(lb, group="g"):
    """The first that is whole, after a fault."""
    with trio.fail_after(60):
        while True:
            with suppress(BrokerError):
                if not (lag := await lag_of(lb, group)).unavailable:
                    return lag
            await trio.sleep(0.1)
