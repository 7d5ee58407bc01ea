import pytest
import trio

from logbroker.partition import aborts
from tests.verify.folders import write_sample


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(aborts, "ABORTS_PER_SHELF", 2)
        return trio.run(write_sample, tmp_path_factory.mktemp("sample"))
