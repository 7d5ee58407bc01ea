from contextlib import asynccontextmanager

import pytest

from logbroker.broker import Config, open_broker
from logbroker.server.network import Address
from logbroker.server.tls.certificates import Certificates, TlsFiles
from tests.support.certificates import Authority


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def stranger(tmp_path):
    return Authority(tmp_path, "stranger")


@pytest.fixture
def secure_broker(tmp_path, ca):
    """Opens a broker in the test's own event loop, and gives it with its certificates."""

    @asynccontextmanager
    async def open_one(pair=None, client_certs="none", name="data"):
        files = TlsFiles(*(pair or ca.issue("broker")), ca.file, client_certs)
        certificates = Certificates(files, "127.0.0.1", has_peers=False)
        async with open_broker(Config(tmp_path / name, Address("127.0.0.1", 0), tls=certificates)) as broker:
            yield broker, certificates

    return open_one
