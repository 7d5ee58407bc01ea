"""Logging in to one broker, below the level of any client."""

import logging
import threading

import pytest
import trio

from logbroker import UnavailableError
from logbroker.metadata import users
from logbroker.replication.peer_calls import NONCE_BYTES, Hello, Prove, proof
from logbroker.server.login import service, slowing
from logbroker.server.login.session import LOGIN_TIMEOUT_S, MAX_BYTES_BEFORE_LOGIN
from logbroker.wire import scram
from logbroker.wire.admin_calls import Status
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.figures import MeasureBroker
from logbroker.wire.frames import SIZE
from logbroker.wire.messages.cluster import ApiVersionsRequest
from logbroker.wire.messages.logins import AlterUserScramCredentialsRequest as Alter
from logbroker.wire.messages.logins import SaslAuthenticateRequest as Authenticate
from logbroker.wire.messages.logins import SaslHandshakeRequest as Handshake
from tests.support.gateway import open_web
from tests.support.local import ADMIN_PASSWORD, batch_of, connect, eventually, fetch_request, produce_request
from tests.support.logins import add_user, client_of, log_in, logged_in, set_session_lifetime, upsertion

ANN = "ann", "anns-password"
FAILED = ErrorCode.SASL_AUTHENTICATION_FAILED


async def plain(wire, user, password):
    assert (await wire.call(Handshake("PLAIN"))).error_code == 0
    return await wire.call(Authenticate(f"\0{user}\0{password}".encode()))


async def test_a_write_sent_behind_a_failed_login_is_not_stored(broker, admin, wire, as_if_encrypted):
    await admin.create("t")
    await wire.call(Handshake("PLAIN"))
    sent = await wire.send(Authenticate(b"\0admin\0wrong"))
    await wire.send(produce_request("t", batch_of(b"smuggled")))
    assert (await wire.receive(sent)).error_code == FAILED
    assert await wire.is_hung_up()
    assert await admin.values("t") == []


async def test_half_a_login_is_none(wire):
    await wire.call(Handshake("SCRAM-SHA-256"))
    assert (await wire.call(Authenticate(b"n,,n=admin,r=abc"))).error_code == 0
    assert not await wire.is_served()


async def test_requests_are_small_until_login(admin, wire):
    await wire.stream.send_all(SIZE.pack(MAX_BYTES_BEFORE_LOGIN + 1))
    assert await wire.is_hung_up()
    await admin.create("t")
    assert (await admin.produce("t", batch_of(bytes(100_000)))).error_code == 0


async def test_only_those_who_log_in_or_prove_the_secret_outlast_the_deadline(broker, clock):
    cluster = broker.cluster
    hello = Hello(cluster.this_broker, bytes(NONCE_BYTES))
    async with logged_in(broker) as user, connect(broker) as peer, connect(broker) as faker:
        for each, secret in ((peer, cluster.secret), (faker, b"guess")):
            nonce = hello.result(await each.call(hello.request())).nonce
            await each.call(Prove(proof(secret, b"caller", hello, cluster.node_id, nonce), follows=False).request())
        assert broker.logins.failures == 1
        clock.jump(LOGIN_TIMEOUT_S)
        assert await faker.is_hung_up()
        assert await user.is_served()
        assert (await peer.call(ApiVersionsRequest(), 0)).api_keys
        # The secret makes a broker, and no user.
        assert (await peer.call(Status().request())).error_code == ErrorCode.CLUSTER_AUTHORIZATION_FAILED


async def test_plain_is_not_offered_in_the_clear(wire):
    reply = await wire.call(Handshake("PLAIN"))
    assert (reply.error_code, reply.mechanisms) == (ErrorCode.UNSUPPORTED_SASL_MECHANISM, list(scram.BY_NAME))
    assert await wire.is_hung_up()


async def test_plain_takes_only_the_password_set_last(broker, admin, as_if_encrypted):
    async def code(password):
        async with connect(broker) as wire:
            return (await plain(wire, "ann", password)).error_code

    assert [await code(each) for each in ("anns-password", "anns-password", "wrong")] == [0, 0, FAILED]
    await admin.call(Alter(upsertions=[upsertion("ann", "new", scram.SHA_512)]))
    assert [await code(each) for each in ("anns-password", "new")] == [FAILED, 0]


async def test_an_unknown_user_looks_like_a_wrong_password(broker):
    async def challenge(user):
        async with connect(broker) as wire:
            await wire.call(Handshake("SCRAM-SHA-256"))
            prover = scram.Prover(scram.SHA_256, user, b"nonce")
            return prover.read_challenge((await wire.call(Authenticate(prover.first))).auth_bytes)

    found = [await challenge(user) for user in ("admin", "ann", "nobody", "no-one", "nobody")]
    assert len(set(found)) == 4
    assert found[2] == found[4]
    assert all(salt.isalnum() and 20 < len(salt) < 27 and iterations == 4096 for salt, iterations in found)
    async with connect(broker) as one, connect(broker) as other:
        assert await log_in(one, "ann", "wrong") == await log_in(other, "nobody", "wrong")


async def test_failures_are_slowed_and_the_real_user_still_gets_in(broker, monkeypatch):
    monkeypatch.setattr(slowing, "FIRST_DELAY_S", 0.1)
    monkeypatch.setattr(slowing, "LONGEST_DELAY_S", 0.2)

    async def attempt(user, password, code):
        began = trio.current_time()
        async with connect(broker) as wire:
            assert (await log_in(wire, user, password)).error_code == code
        assert trio.current_time() - began >= 0.1

    async with trio.open_nursery() as nursery:
        for user in ("ann", "nobody") * 10:
            nursery.start_soon(attempt, user, "guess", FAILED)
        await eventually(lambda: broker.logins.failures >= 10)
        await attempt(*ANN, 0)


async def test_a_source_with_too_many_failures_is_told_to_come_back_whatever_its_password(broker, monkeypatch, clock):
    assert await broker.logins.check_password("ann", b"anns-password", "192.0.2.1")  # So it is quick to check.
    monkeypatch.setattr(slowing, "FIRST_DELAY_S", 1000)
    monkeypatch.setattr(slowing, "LONGEST_DELAY_S", 0)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(broker.logins.check_password, "ann", b"guess", "127.0.0.1")
        await trio.lowlevel.checkpoint()
        await trio.lowlevel.checkpoint()
        with pytest.raises(KafkaError, match="too many logins"):
            await broker.logins.check_password("ann", b"anns-password", "127.0.0.1")
    for password in "guess", "anns-password":
        async with connect(broker) as wire:
            assert (await log_in(wire, "ann", password)).error_code == ErrorCode.THROTTLING_QUOTA_EXCEEDED
            assert await wire.is_hung_up()
    with pytest.raises(UnavailableError, match="as ann: too many logins from this address"):
        async with client_of(broker, *ANN, timeout=0.3):
            pass
    async with open_web(broker) as web:
        reply = await web.client().get("/v1/topics", auth=ANN)
        assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
    async with logged_in(broker) as regular:
        assert await regular.is_served()
    clock.jump(1000)
    async with logged_in(broker, *ANN) as wire:
        assert await wire.is_served()


async def test_failures_are_logged_within_a_bound_and_with_no_secret(broker, caplog, as_if_encrypted):
    caplog.set_level(logging.DEBUG)
    for user, password in [("ann", "hunter2"), ("hunter2", "ann"), *[("ann", "x")] * 10]:
        async with connect(broker) as wire:
            await plain(wire, user, password)
    lines = [record.getMessage() for record in caplog.records if "failed login" in record.getMessage()]
    assert lines[:2] == [
        "failed login from 127.0.0.1: wrong password for user 'ann' (1 failed so far)",
        "failed login from 127.0.0.1: there is no such user (2 failed so far)",
    ]
    assert len(lines) == service.MAX_LINES // 4
    assert "hunter2" not in repr([vars(record) for record in caplog.records])


async def test_a_stranger_cannot_fill_the_log(broker, admin, caplog):
    for _ in range(10):
        async with connect(broker) as wire:
            assert not await wire.is_served()
    assert len([each for each in caplog.records if each.levelno >= logging.WARNING]) == service.MAX_LINES // 4
    assert MeasureBroker().result(await admin.call(MeasureBroker().request())).failed_logins == 10


async def test_keys_are_derived_off_the_loop_one_at_a_time_and_sources_take_turns(broker, monkeypatch):
    real, go_on, begun = scram.Mechanism.salted, threading.Event(), []

    def held_up(mechanism, password, *rest):
        begun.append(password)
        assert go_on.wait(30)
        return real(mechanism, password, *rest)

    monkeypatch.setattr(scram.Mechanism, "salted", held_up)
    async with trio.open_nursery() as nursery:
        for password, host in [*[(b"guess", "192.0.2.1")] * 5, (b"anns-password", "192.0.2.2")]:
            nursery.start_soon(broker.logins.check_password, "ann", password, host)
        await eventually(lambda: begun)
        await trio.testing.wait_all_tasks_blocked()
        assert len(begun) == 1
        go_on.set()
    assert b"anns-password" in begun[:2]
    assert await broker.logins.check_password("ann", b"anns-password", "192.0.2.2")
    assert len(begun) == 6


async def test_a_session_ends_unless_its_user_logs_in_again(broker, admin, clock):
    await set_session_lifetime(admin, 60_000)
    async with connect(broker) as lapsed, connect(broker) as renewed:
        for wire in (lapsed, renewed):
            assert (await log_in(wire, *ANN)).session_lifetime_ms == 60_000
        clock.jump(60)
        assert (await log_in(renewed, *ANN)).error_code == 0
        assert (await lapsed.is_served(), await renewed.is_served()) == (False, True)


async def test_logging_in_again_changes_neither_user_nor_mechanism(broker):
    for login in (("admin", ADMIN_PASSWORD), (*ANN, scram.SHA_512), ("ann", "wrong")):
        async with logged_in(broker, *ANN) as wire:
            assert (await log_in(wire, *login)).error_code
            assert await wire.is_hung_up()


@pytest.mark.parametrize("change", [Alter([Alter.Deletion("ann", 1), Alter.Deletion("ann", 2)]), "password"])
async def test_a_change_to_a_user_ends_even_a_waiting_fetch(broker, admin, change):
    await admin.create("t")
    async with client_of(broker) as lb:
        await lb.grant("ann", "consume", topic="t")
    async with logged_in(broker, *ANN) as idle, logged_in(broker, *ANN, scram.SHA_512) as reader:
        assert (await reader.fetch("t", 0)).error_code == 0
        await reader.send(fetch_request("t", {0: 0}, max_wait_ms=60_000))
        await (add_user(admin, "ann", "new") if change == "password" else admin.call(change))
        await admin.produce("t", batch_of(b"not for her"))
        assert await reader.is_hung_up()
        assert await idle.is_hung_up()


async def test_a_second_mechanism_ends_no_session(broker, admin):
    await admin.call(Alter(upsertions=[upsertion("bob", "pw")]))
    async with logged_in(broker, "bob", "pw") as wire:
        await admin.call(Alter(upsertions=[upsertion("bob", "pw", scram.SHA_512)]))
        assert await wire.is_served()
        await admin.call(Alter(upsertions=[upsertion("bob", "new", scram.SHA_512)]))
        assert not await wire.is_served()


async def test_a_password_that_changes_during_the_exchange_does_not_pass(admin, wire):
    await wire.call(Handshake("SCRAM-SHA-256"))
    prover = scram.Prover(scram.SHA_256, "ann", b"nonce")
    challenge = prover.read_challenge((await wire.call(Authenticate(prover.first))).auth_bytes)
    await add_user(admin, "ann", "new")
    final = prover.prove(scram.SHA_256.salted(b"anns-password", *challenge))
    assert (await wire.call(Authenticate(final))).error_code == FAILED


async def test_the_admin_hears_of_their_own_new_password_and_cannot_be_removed(admin):
    (result,) = (await admin.call(Alter([Alter.Deletion("admin", 1), Alter.Deletion("admin", 2)]))).results
    assert result.error_code == ErrorCode.POLICY_VIOLATION
    await add_user(admin, "admin", "new")
    assert await admin.is_hung_up()


async def test_users_are_bounded(admin, monkeypatch):
    monkeypatch.setattr(users, "MAX_USERS", 2)
    reply = await admin.call(Alter(upsertions=[upsertion("bob", "pw"), upsertion("ann", "new")]))
    assert [each.error_code for each in reply.results] == [ErrorCode.POLICY_VIOLATION, 0]


async def test_a_quota_binds_the_user_who_logged_in(broker, admin):
    await admin.create("t")
    async with client_of(broker) as lb:
        await lb.grant("ann", "produce", topic="t")
        await lb.set_quota(user="ann", producer_byte_rate=1000)
    request = produce_request("t", batch_of(bytes(10_000)))
    async with logged_in(broker, *ANN) as ann:
        assert [(await each.call(request)).throttle_time_ms > 0 for each in (ann, admin)] == [True, False]


async def test_neither_a_password_nor_its_equal_is_stored_or_shown(broker, admin, tmp_path):
    change = upsertion("bob", "hunter2")
    await admin.call(request := Alter(upsertions=[change]))
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").glob("metadata.sqlite3*"))
    assert change.salt in stored
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "data").glob("metadata.sqlite3*")} == {0}
    assert not [each for each in (change.salted_password, b"hunter2", ADMIN_PASSWORD.encode()) if each in stored]
    assert "b'" not in repr([request, Authenticate(b"\0bob\0hunter2"), broker.cluster.users]).replace("'bob'", "")
