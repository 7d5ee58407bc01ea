"""Our client's side of logging in."""

import pytest
import trio
from msgspec.structs import replace

import logbroker
from logbroker.client.fallback import courier
from logbroker.server.login.service import Logins
from logbroker.wire import scram
from logbroker.wire.messages.logins import AlterUserScramCredentialsRequest as Alter
from tests.support.local import ADMIN_PASSWORD, eventually, local_broker
from tests.support.logins import add_user, client_of, logged_in, set_session_lifetime, upsertion
from tests.support.ports import free_ports


async def refusal(block):
    with pytest.raises(logbroker.LoginError) as caught:
        async with block:
            pass
    return str(caught.value)


async def test_a_wrong_password_is_tried_once_for_each_mechanism(broker):
    (down,) = free_ports(1)
    said = await refusal(logbroker.connect(f"127.0.0.1:{down},{broker.listening}", user="ann", password="hunter2"))
    assert said == f"cannot log in to {broker.listening} as ann: wrong user name or password"
    assert broker.logins.failures == 2


async def test_it_says_which_end_wanted_a_login(broker, tmp_path):
    assert (await refusal(client_of(broker, None, None))).endswith("wants a user and password")
    async with local_broker(tmp_path / "open") as other:
        assert (await refusal(client_of(other))).endswith("the broker has no logins")


@pytest.mark.parametrize("login", [{"user": "ann"}, {"password": "hunter2"}, {"user": "ann", "password": "hunter2\0"}])
def test_half_a_login_is_refused_before_connecting(login):
    with pytest.raises(ValueError, match="password") as caught:
        logbroker.connect(**login)
    assert "hunter2" not in str(caught.value)


async def test_a_broker_that_cannot_sign_is_not_trusted(broker, monkeypatch):
    real = scram.Verifier.challenge

    def with_another_key(verifier, keys, nonce):
        return real(verifier, replace(keys, server_key=b"other"), nonce)

    monkeypatch.setattr(scram.Verifier, "challenge", with_another_key)
    monkeypatch.setattr(Logins, "holds", lambda *_: True)
    assert "may not be the broker it claims to be" in await refusal(client_of(broker))


async def test_the_password_is_never_sent_in_the_clear(broker, monkeypatch):
    monkeypatch.setattr("logbroker.server.login.session.Login.mechanisms", ["PLAIN"])
    assert (await refusal(client_of(broker))).endswith("it takes only PLAIN")


async def test_it_finds_the_users_mechanism_and_derives_the_key_once(broker, admin, monkeypatch):
    await admin.call(Alter(upsertions=[upsertion("bob", "pw", scram.SHA_256, 8192)]))
    real, derived = scram.Mechanism.salted, []
    monkeypatch.setattr(scram.Mechanism, "salted", lambda kind, *rest: derived.append(kind) or real(kind, *rest))
    async with client_of(broker, "bob", "pw") as lb, trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(lb.list_topics)
    assert (derived, broker.logins.failures) == ([scram.SHA_512, scram.SHA_256], 1)


async def test_it_logs_in_again_on_the_same_connection(broker, admin, clock, caplog):
    await set_session_lifetime(admin, 60_000)
    async with client_of(broker) as lb:
        clock.jump(60)
        assert await lb.list_topics() == []
    assert "closing the connection" not in caplog.text


async def test_a_new_password_stops_a_producer_and_a_consumer_at_once(broker, admin):
    await admin.create("t")
    async with client_of(broker, timeout=600) as lb:
        with pytest.raises(logbroker.LoginError):  # noqa: PT012 - leaving the block may be what raises.
            async with lb.consumer("t", group="g") as consumer:
                await add_user(admin, "admin", "new")
                await anext(consumer)
        with pytest.raises((logbroker.LoginError, logbroker.DeliveryError), match="wrong user name or password"):
            async with lb.producer() as producer:
                await producer.send("t", b"late")


async def test_spooled_records_keep_their_place_until_the_password_works(broker, admin, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(courier, "LOGIN_REST_S", 0.01)
    await admin.create("t")
    async with (
        client_of(broker, password="next", offline_ok=True) as lb,
        lb.producer(spool=tmp_path / "spool", fall_back_after=600) as producer,
    ):
        await (await producer.send("t", b"kept")).wait()
        await eventually(lambda: "wrong user name or password; trying again" in caplog.text)
        assert (producer.spooled, producer.set_aside) == (1, 0)
        await add_user(admin, "admin", "next")
        await eventually(lambda: not producer.spooled)
    async with logged_in(broker, password="next") as wire:
        assert await wire.values("t") == [b"kept"]


async def test_it_logs_in_to_a_standby_too(broker, admin):
    (down,) = free_ports(1)
    await admin.create("t")
    async with (
        logbroker.connect(f"127.0.0.1:{down}", user="admin", password=ADMIN_PASSWORD, offline_ok=True) as lb,
        lb.producer(standby=str(broker.listening), fall_back_after=0.5) as producer,
    ):
        await producer.send("t", b"diverted")
    assert await admin.values("t") == [b"diverted"]


def test_an_embedded_broker_has_logins_once_it_is_given_a_user(tmp_path):
    embedded = logbroker.blocking.embedded
    with pytest.raises(logbroker.LogbrokerError, match='Pass user="admin"'), embedded(tmp_path, user="a", password="b"):
        pass
    with embedded(tmp_path, user="admin", password="pw") as lb:
        lb.create_topic("t")
        with pytest.raises(logbroker.LoginError), logbroker.blocking.connect(lb.bootstrap):
            pass
    with pytest.raises(logbroker.LogbrokerError, match="Pass `user` and `password`"), embedded(tmp_path):
        pass
