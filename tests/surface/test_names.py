"""What has been released stays."""

import logbroker
from logbroker.metadata.settings import TOPIC_SETTINGS
from logbroker.tools import cli
from tests.surface.names import current, kept


def test_no_public_name_is_removed():
    assert sorted(kept() - current()) == []


def test_every_public_name_is_in_the_snapshot():
    assert sorted(current() - kept()) == [], "run `make surface`"


def test_a_removal_is_noticed(monkeypatch):
    monkeypatch.delitem(TOPIC_SETTINGS, "lb.sync")
    monkeypatch.setattr(logbroker.Client, "delete_topic", lambda self, renamed: None)
    monkeypatch.setattr(cli.app, "registered_commands", cli.app.registered_commands[1:])
    removed = {"setting topic lb.sync", "python logbroker.Client.delete_topic(name)", "command lb serve --listen"}
    assert kept() - current() >= removed
