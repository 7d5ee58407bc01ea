"""The files: what is refused at the start, and what happens when they change."""

import os
from datetime import UTC, datetime, timedelta

import pytest
import trio
import trustme
from cryptography.hazmat.primitives import serialization

import logbroker
from logbroker.client.tls import TlsError
from logbroker.server.tls import certificates as module
from logbroker.server.tls.certificates import Certificates, TlsFiles
from tests.support.local import eventually

NOW = datetime.now(UTC).replace(microsecond=0)
DAY = timedelta(days=1)


def load(cert, key, ca=None, client_certs="none", has_peers=False):
    return Certificates(TlsFiles(cert, key, ca, client_certs), "127.0.0.1", has_peers).current


def test_an_unusable_file_is_named_with_its_fault(ca, tmp_path):
    good, other = ca.issue("good"), ca.issue("other")
    rsa = ca.issue("rsa", key_type=trustme.KeyType.RSA)
    (half_cert := tmp_path / "half.pem").write_bytes(good.cert.read_bytes()[:300])
    (half_key := tmp_path / "half.key").write_bytes(good.key.read_bytes()[:100])
    (empty := tmp_path / "empty").touch()
    os.mkfifo(pipe := tmp_path / "pipe")
    (locked := tmp_path / "locked.key").write_bytes(
        serialization.load_pem_private_key(good.key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"x")
        )
    )
    for files, fault in [
        ((tmp_path / "missing", good.key), "cannot read .*missing: no such file"),
        ((good.cert, tmp_path / "missing"), "cannot read .*missing: no such file"),
        ((*good, tmp_path / "missing"), "cannot read .*missing: no such file"),
        ((pipe, good.key), "pipe: it is not a regular file"),
        ((good.cert, tmp_path), "it is not a regular file"),
        ((half_cert, good.key), "half.pem: it does not hold whole certificates"),
        ((good.key, good.cert), "good.key: it does not hold whole certificates"),
        ((*good, empty), "empty: it does not hold whole certificates"),
        ((good.cert, half_key), "half.key: it does not hold a whole private key"),
        ((good.cert, locked), "locked.key: it is locked with a passphrase"),
        ((good.cert, other.key), "other.key: it is not the key of the first certificate in .*good.pem"),
        ((good.cert, rsa.key), "rsa.key: it is not the key of the first certificate in .*good.pem"),
        (ca.issue("old", not_before=NOW - 2 * DAY, not_after=NOW - DAY), "old.pem: it has expired"),
        (ca.issue("early", not_before=NOW + DAY), "early.pem: it is not valid yet"),
    ]:
        with pytest.raises(TlsError, match=fault):
            load(*files)


def test_a_broker_with_peers_refuses_a_certificate_that_they_would(ca, stranger):
    for pair, fault in [
        (stranger.issue("foreign"), "it is signed by an unknown authority, so the other brokers would refuse it"),
        (ca.issue("misnamed", "other.example.org"), "it is not valid for '127.0.0.1', so the other brokers"),
    ]:
        load(*pair, ca.file)  # Alone, that is its clients' business.
        with pytest.raises(TlsError, match=fault):
            load(*pair, ca.file, has_peers=True)
    load(*ca.issue("fit"), ca.file, "required", has_peers=True)


def test_the_expiry_is_the_first_in_the_chain(ca):
    assert load(*ca.issue("short", not_after=NOW + DAY), ca.file).expires_s == (NOW + DAY).timestamp()
    lasting = ca.issue("lasting", not_after=datetime(4000, 1, 1, tzinfo=UTC))
    assert load(*lasting).expires_s == datetime(4000, 1, 1, tzinfo=UTC).timestamp()
    assert load(*lasting, ca.file).expires_s == trustme.DEFAULT_EXPIRY.replace(tzinfo=UTC).timestamp()


async def test_a_chain_through_an_intermediate_is_shown_whole(ca, secure_broker, tmp_path):
    ca.ca.create_child_ca().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(one := tmp_path / "a")
    async with secure_broker((one, one)) as (broker, _):
        assert await shown_expiry(broker, ca.context())


async def shown_expiry(broker, context):
    async with await trio.open_ssl_over_tcp_stream(*broker.listening, ssl_context=context) as stream:
        await stream.do_handshake()
        return datetime.strptime(stream.getpeercert()["notAfter"], "%b %d %H:%M:%S %Y GMT").replace(tzinfo=UTC)


async def test_a_new_pair_is_taken_up_and_a_broken_one_is_not(ca, secure_broker, monkeypatch, caplog):
    monkeypatch.setattr(module, "LOOK_EVERY_S", 0.01)
    pair, new = ca.issue("broker", not_after=NOW + DAY), ca.issue("new", not_after=NOW + 9 * DAY)
    async with (
        secure_broker(pair) as (broker, certificates),
        logbroker.connect(str(broker.listening), tls=ca.context()) as lb,
    ):
        for step, fault in [
            (lambda: pair.cert.write_bytes(new.cert.read_bytes()[:300]), "does not hold whole certificates"),
            (pair.cert.unlink, "no such file"),
            (lambda: pair.cert.write_bytes(new.cert.read_bytes()), "is not the key of"),
        ]:
            step()
            await eventually(lambda fault=fault: fault in caplog.text)
            assert await shown_expiry(broker, ca.context()) == NOW + DAY
        assert caplog.text.count("keeping the TLS certificate in use") == 3

        new.key.replace(pair.key)
        await eventually(lambda: certificates.current.expires_s == (NOW + 9 * DAY).timestamp())
        assert await shown_expiry(broker, ca.context()) == NOW + 9 * DAY
        assert await lb.list_topics() == []


def test_files_that_change_while_they_are_read_draw_no_complaint(ca):
    pair = ca.issue("broker")
    certificates = module.Certificates(files := module.TlsFiles(*pair, ca.file, "none"), "localhost", has_peers=False)
    stamps = files.stamps()
    pair.cert.write_bytes(b"")
    assert certificates._load_if_still(stamps) is None
    with pytest.raises(OSError, match="whole certificates"):
        certificates._load_if_still(files.stamps())


async def test_an_authority_can_be_replaced_without_a_restart(ca, stranger, secure_broker, monkeypatch):
    monkeypatch.setattr(module, "LOOK_EVERY_S", 0.01)
    old, new = ca.context(ca.issue("old")), ca.context(stranger.issue("new"))
    async with secure_broker(client_certs="required") as (broker, certificates):
        before = certificates.current
        stranger.file.replace(ca.file)
        await eventually(lambda: certificates.current is not before)
        async with logbroker.connect(str(broker.listening), tls=new):
            pass
        with pytest.raises(logbroker.UnavailableError, match="does not know the authority"):
            async with logbroker.connect(str(broker.listening), tls=old):
                pass
