"""The first admin, and brokers that disagree about logins."""

from contextlib import AsyncExitStack

import pytest
import trio

from logbroker.broker import Config, Seams, open_broker
from logbroker.metadata.etcd import EtcdStore
from logbroker.metadata.etcd_gateway import EtcdConfig
from logbroker.metadata.model import LOGINS_KEY
from logbroker.metadata.store import CannotServe
from logbroker.server.login import startup
from logbroker.server.login.startup import LoginSetup
from logbroker.server.network import Address
from tests.support.etcd import new_prefix
from tests.support.local import connect, eventually
from tests.support.logins import add_user, client_of, log_in, logged_in

pytestmark = pytest.mark.usefixtures("unslowed")


def broker_in(folder, auth, password=None, node=1, seams=None, **setup):
    setup = LoginSetup(password and password.encode(), **setup)
    config = Config(folder / str(node), Address("127.0.0.1", 0), node_id=node, auth=auth, login_setup=setup)
    assert "password" not in repr(config).replace(str(folder), "")
    return open_broker(config, seams)


async def why_not(block):
    with pytest.raises(CannotServe) as caught:
        async with block:
            pass
    return str(caught.value)


async def passes(broker, password):
    async with connect(broker) as wire:
        return (await log_in(wire, "admin", password)).error_code == 0


@pytest.fixture
def shared(etcd):
    config = EtcdConfig((etcd.url,), new_prefix())
    return Seams(open_shared_store=lambda: EtcdStore(config))


async def test_the_admins_password_is_set_once_unless_it_is_reset(tmp_path):
    assert "no password for the user admin" in await why_not(broker_in(tmp_path, True))
    for given, resets, valid in (("a", False, "a"), ("b", False, "a"), (None, False, "a"), ("b", True, "b")):
        async with broker_in(tmp_path, True, given, resets_admin=resets) as broker:
            assert [each for each in "ab" if await passes(broker, each)] == [valid]


async def test_logins_go_off_only_on_purpose(tmp_path, caplog):
    async with broker_in(tmp_path, True, "pw"):
        pass
    assert "will not start without logins" in await why_not(broker_in(tmp_path, False))
    async with broker_in(tmp_path, False, may_open=True):
        assert "logins are now OFF" in caplog.text
    async with broker_in(tmp_path, True) as broker:
        assert await passes(broker, "pw")


async def test_three_brokers_start_at_once_and_act_as_one(tmp_path, shared, monkeypatch):
    brokers = {}

    async def run(node):
        async with broker_in(tmp_path, True, f"pw{node}", node, shared) as brokers[node]:
            await trio.sleep_forever()

    async with trio.open_nursery() as nursery, AsyncExitStack() as stack:
        for node in (1, 2, 3):
            nursery.start_soon(run, node)
        await eventually(lambda: [len(each.cluster.brokers) for each in brokers.values()] == [3, 3, 3])
        valid = [[n for n in brokers if await passes(broker, f"pw{n}")] for broker in brokers.values()]
        assert valid == [valid[0][:1]] * 3
        password = f"pw{valid[0][0]}"
        assert len({broker.logins.keys_for("nobody", None) for broker in brokers.values()}) == 1

        # A transaction takes both kinds of call between brokers: replication, and the switchboard's.
        async with client_of(brokers[1], password=password) as lb:
            await lb.create_topic("t", partitions=3)
            async with lb.producer(transactional_id="tx") as producer, producer.transaction():
                for partition in range(3):
                    await producer.send("t", b"x", partition=partition)
            assert [len(each.in_sync) for each in (await lb.describe_topic("t")).partitions] == [3, 3, 3]

        admin = await stack.enter_async_context(logged_in(brokers[1], password=password))
        await add_user(admin, "ann", "pw")
        await eventually(lambda: all("ann" in each.cluster.users for each in brokers.values()))
        sessions = [await stack.enter_async_context(logged_in(each, "ann", "pw")) for each in brokers.values()]
        await add_user(admin, "ann", "new")
        assert [await each.is_hung_up() for each in sessions] == [True] * 3

        monkeypatch.setattr(startup, "LAPSE_WAIT_S", 0)
        said = await why_not(broker_in(tmp_path, False, None, 4, shared, may_open=True))
        assert said == "will not serve without --auth: broker 1 is running with it"
        nursery.cancel_scope.cancel()


async def test_logins_cannot_be_turned_on_beside_an_open_broker(tmp_path, shared, monkeypatch):
    monkeypatch.setattr(startup, "LAPSE_WAIT_S", 0)
    async with broker_in(tmp_path, False, None, 1, shared):
        said = await why_not(broker_in(tmp_path, True, "pw", 2, shared))
    assert said == "will not serve with --auth: broker 1 is running without it"


async def test_a_broker_that_was_outvoted_while_it_was_not_seen_stops(tmp_path):
    async def run():
        async with broker_in(tmp_path, True, "pw") as broker:
            await broker.cluster.change(lambda: {LOGINS_KEY: None})
            await trio.sleep_forever()

    with pytest.raises(CannotServe, match="another broker has started without it"):
        await run()
