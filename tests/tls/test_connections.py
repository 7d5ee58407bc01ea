"""Our client and the Kafka port under TLS."""

import os
import random
import socket
import ssl
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest
import trio
import trio.testing

import logbroker
from logbroker.server.tls import stream as module
from tests.support.local import Wire, batch_of, eventually, fetch_request, values_in


async def refusal(broker, tls, host="127.0.0.1"):
    with pytest.raises(logbroker.UnavailableError) as caught:
        async with logbroker.connect(f"{host}:{broker.listening.port}", tls=tls):
            pass
    return str(caught.value)


async def secure_wire(broker, ca):
    return Wire(await trio.open_ssl_over_tcp_stream(*broker.listening, ssl_context=ca.context(), https_compatible=True))


async def test_records_of_every_size_come_back_whole_and_never_by_sendfile(ca, secure_broker, monkeypatch):
    monkeypatch.delattr(os, "sendfile")
    values = [random.Random(size).randbytes(size) for size in (1, 2**14 - 1, 2**14, 2**14 + 1, 300_000, 1_000_000) * 3]
    async with secure_broker() as (broker, _), logbroker.connect(str(broker.listening), tls=ca.context()) as lb:
        await lb.create_topic("t", partitions=1)
        async with lb.producer(compression="none") as producer:
            for value in values:
                await producer.send("t", value)
        async with lb.replay("t") as records:
            assert [record.value async for record in records] == values


async def test_a_reply_that_is_not_read_holds_little_memory(ca, secure_broker):
    async with secure_broker() as (broker, _):
        wire = await secure_wire(broker, ca)
        await wire.create("t")
        for _ in range(24):
            await wire.produce("t", batch_of(bytes(10**6)))
        tracemalloc.start()
        try:
            sent = await wire.send(fetch_request("t", {0: 0}, partition_max_bytes=2**25))
            await eventually(lambda: broker.traffic.figures().unread_reply_bytes)
            await trio.testing.wait_all_tasks_blocked(0.05)
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert held < 2 * 2**20
        assert len(values_in((await wire.receive(sent)).responses[0].partitions[0].records)) == 24
        await wire.stream.aclose()


async def test_each_way_to_disagree_is_told_at_both_ends(ca, stranger, secure_broker, caplog):
    past = {"not_before": datetime.now(UTC) - timedelta(2), "not_after": datetime.now(UTC) - timedelta(1)}
    async with secure_broker(ca.issue("broker", "127.0.0.1"), "required") as (broker, _):
        for tls, client_hears, broker_logs in [
            (False, "it may speak only TLS", "it does not speak TLS"),
            (True, "its certificate is signed by an unknown authority", "it may not trust this broker's certificate"),
            (ca.context(), "it requires a client certificate", "it showed no certificate"),
            (ca.context(stranger.issue("s")), "not know the authority that signed our", "by an unknown authority"),
            (ca.context(ca.issue("old", **past)), "our certificate has expired", "its certificate has expired"),
        ]:
            assert client_hears in await refusal(broker, tls)
            await eventually(lambda text=broker_logs: text in caplog.text)
        good = ca.context(ca.issue("good"))
        assert "its certificate is not valid for 'localhost'" in await refusal(broker, good, "localhost")
        async with logbroker.connect(str(broker.listening), tls=good) as lb:
            assert await lb.list_topics() == []
        await refusal(broker, False)
        assert caplog.text.count("it does not speak TLS") == 1


async def test_a_client_is_told_of_an_expired_certificate(ca, secure_broker):
    old = ca.issue("old", not_before=datetime.now(UTC) - timedelta(2), not_after=datetime.now(UTC) - timedelta(1))
    async with secure_broker() as (broker, certificates):
        certificates.current.accepting.load_cert_chain(*old)  # As if the time had passed.
        assert "TLS failed: its certificate has expired" in await refusal(broker, ca.context())


async def test_tls_against_a_plain_broker_says_so(ca, broker):
    assert "it may not speak TLS" in await refusal(broker, ca.context())


async def test_an_optional_certificate_may_be_left_out_but_not_wrong(ca, stranger, secure_broker, caplog):
    async with secure_broker(client_certs="optional") as (broker, _):
        for context, is_logged in (ca.context(ca.issue("good")), False), (ca.context(), True):
            async with logbroker.connect(str(broker.listening), tls=context):
                assert ("showed no certificate" in caplog.text) == is_logged
        assert "does not know the authority" in await refusal(broker, ca.context(stranger.issue("foreign")))


async def test_an_unfinished_handshake_is_closed_and_holds_up_nobody(ca, secure_broker, monkeypatch, caplog):
    async with secure_broker() as (broker, _):
        with monkeypatch.context() as patch:
            patch.setattr(module, "HANDSHAKE_S", 0.2)
            silent, partial = [await trio.open_tcp_stream(*broker.listening) for _ in range(2)]
            await partial.send_all(b"\x16\x03\x01\x02\x00\x01")
            for stream in silent, partial:
                async with stream:
                    assert await Wire(stream).is_hung_up()
        assert caplog.text.count("its handshake took over") == 1
        async with await trio.open_tcp_stream(*broker.listening) as stalled:
            await stalled.send_all(b"\x16\x03")
            async with logbroker.connect(str(broker.listening), tls=ca.context()) as lb:
                assert await lb.list_topics() == []


async def test_damage_after_the_handshake_costs_only_that_connection(ca, secure_broker, caplog):
    async with secure_broker() as (broker, _):
        damaged, sound = await secure_wire(broker, ca), await secure_wire(broker, ca)
        await damaged.create("t")
        await damaged.stream.transport_stream.send_all(b"\x17\x03\x03\x00\x20" + bytes(32))
        assert await damaged.is_hung_up()
        assert (await sound.produce("t", batch_of(b"x"))).error_code == 0
        assert "unexpected" not in caplog.text
        await trio.aclose_forcefully(damaged.stream)
        await sound.stream.aclose()


async def test_damage_right_behind_a_sound_record_is_noticed_too(ca, secure_broker):
    async with secure_broker() as (broker, _):

        def connect():
            plain = socket.create_connection(broker.listening, timeout=20)
            return ca.context().wrap_socket(plain, server_hostname="127.0.0.1")

        with await trio.to_thread.run_sync(connect) as secure:
            secure.sendall(b"\0")  # The broker cannot run between these two.
            os.write(secure.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
            with trio.fail_after(10):
                while await trio.to_thread.run_sync(socket.socket.recv, secure, 100, abandon_on_cancel=True):
                    pass


async def test_a_standby_is_reached_with_the_same_tls(ca, secure_broker, tmp_path):
    async with secure_broker() as (gone, _):
        pass
    async with secure_broker(name="standby") as (standby, _):
        async with (
            logbroker.connect(str(gone.listening), tls=ca.context(), offline_ok=True) as lb,
            lb.producer(standby=str(standby.listening), fall_back_after=0.05) as producer,
        ):
            await producer.send("t", "kept")
        async with logbroker.embedded(tmp_path / "embedded", tls=ca.context()) as lb:
            await lb.create_topic("t", partitions=1, settings={"lb.backlog.max.records": 1})
            async with lb.producer() as producer:
                await producer.send("t", "fills it")
            async with lb.producer(standby=str(standby.listening), fall_back_after=0.05) as producer:
                await producer.send("t", "kept")
        async with logbroker.connect(str(standby.listening), tls=ca.context()) as lb, lb.replay("t") as records:
            assert [record.value async for record in records] == ["kept"] * 2


def test_tls_takes_only_a_flag_or_a_client_context():
    with pytest.raises(TypeError, match="not str"):
        logbroker.connect(tls="ca.pem")
    with pytest.raises(ValueError, match="a server's context"):
        logbroker.connect(tls=ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    with pytest.raises(ValueError, match="an embedded broker speaks no TLS"):
        logbroker.embedded("unused", listen="192.0.2.1:9092", no_auth=True, tls=True)
