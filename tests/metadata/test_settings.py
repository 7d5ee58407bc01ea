import pytest

from logbroker.metadata.setting import Layers
from logbroker.metadata.settings import BROKER_SETTINGS, RETENTION_MS, TOPIC_SETTINGS
from logbroker.replication.log_settings import log_settings
from tests.support.peers import ROOT
from tests.support.reference import settings_page


def test_the_reference_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_page(), "run `make docs`"


def test_every_default_is_a_valid_value():
    for setting in (TOPIC_SETTINGS | BROKER_SETTINGS).values():
        assert setting.check(setting.default) == setting.default


def test_the_topic_wins_over_this_broker_which_wins_over_all_brokers():
    layers = Layers({"retention.ms": "1"}, {"log.retention.ms": "2"}, {"log.retention.ms": "3"})
    assert [layer.value for layer in layers.of(RETENTION_MS)] == ["1", "2", "3", "604800000"]


@pytest.mark.parametrize(("policy", "expected"), [("delete", 5), ("compact,delete", 5), ("compact", None), ("", None)])
def test_retention_needs_the_delete_policy(policy, expected):
    given = log_settings(Layers({"cleanup.policy": policy, "retention.ms": "5", "retention.bytes": "5"}, {}, {}))
    assert (given.retention_ms, given.retention_bytes) == (expected, expected)
