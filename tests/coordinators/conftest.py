import pytest

from tests.coordinators.story import Story


@pytest.fixture
def story():
    return Story()
