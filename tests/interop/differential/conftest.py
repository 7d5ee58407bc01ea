import pytest

from tests.interop.differential.harness import Both
from tests.support.process import BrokerProcess


@pytest.fixture(scope="session")
def ours(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("ours") / "data") as process:
        yield process


@pytest.fixture
def both(request, kafka, ours):
    promised = getattr(request, "param", ())
    earlier, failed = len(ours.log), request.session.testsfailed
    with Both((kafka, ours), *promised) as pair:
        yield pair
    # A handler's crash closes the connection, which may look just like Kafka's answer.
    assert "Traceback" not in ours.log[earlier:]
    if promised and request.session.testsfailed == failed:
        assert promised in pair.compared, "the test never compared the request that it is marked with"
