"""The admin calls about quotas. tests/interop runs these against Kafka too."""

import pytest

import logbroker
from logbroker import Quota


async def test_a_quota_is_set_changed_listed_and_deleted(lb, name):
    async def listed():
        return [quota for quota in await lb.list_quotas() if name in (quota.user, quota.client_id)]

    await lb.set_quota(client_id=name, producer_byte_rate=1000, consumer_byte_rate=2000)
    await lb.set_quota(user=name, client_id="*", producer_byte_rate=5, refuse=False)
    await lb.set_quota(client_id=name, producer_byte_rate=3000)
    pair = Quota(name, "*", 5, None, None, False, {})
    assert await listed() == [Quota(None, name, 3000, None, 2000, False, {}), pair]
    await lb.set_quota(client_id=name, reset=["producer_byte_rate"])
    assert (await listed())[0] == Quota(None, name, None, None, 2000, False, {})
    await lb.delete_quota(client_id=name)
    assert await listed() == [pair]
    with pytest.raises(logbroker.BrokerError, match=f"there is no quota for user {name}$"):
        await lb.delete_quota(user=name)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"producer_byte_rate": 1}, "a user, a client id or both"),
        ({"user": "", "producer_byte_rate": 1}, "a user, a client id or both"),
        ({"user": "ann"}, "at least one of"),
        ({"user": "ann", "producer_byte_rate": 0}, "above 0"),
        ({"user": "ann", "producer_record_rate": float("nan")}, "above 0"),
        ({"user": "ann", "consumer_byte_rate": "1MB"}, "above 0"),
        ({"user": "ann", "reset": ["rate"]}, "cannot be reset"),
        ({"user": "ann", "refuse": True, "reset": ["refuse"]}, "both given and reset"),
    ],
)
async def test_a_bad_argument_is_named(lb, arguments, words):
    with pytest.raises(ValueError, match=words):
        await lb.set_quota(**arguments)
