"""What has been released stays."""

import logbroker
from logbroker.metadata.settings import TOPIC_SETTINGS
from logbroker.tools import commands
from logbroker.tools.http import reading
from tests.surface import names
from tests.surface.names import current, kept


def test_no_public_name_is_removed():
    assert sorted(kept() - current()) == []


def test_every_public_name_is_in_the_snapshot():
    assert sorted(current() - kept()) == [], "run `make surface`"


def test_a_removal_is_noticed(monkeypatch):
    monkeypatch.delitem(TOPIC_SETTINGS, "lb.sync")
    monkeypatch.setattr(logbroker.Client, "delete_topic", lambda self, renamed: None)
    monkeypatch.setattr(commands.app, "registered_commands", commands.app.registered_commands[1:])
    removed = {"setting topic lb.sync", "python logbroker.Client.delete_topic(name)", "command lb serve --listen"}
    assert kept() - current() >= removed


def test_a_removal_from_the_web_routes_a_reader_or_a_command_s_json_is_noticed(monkeypatch, tmp_path):
    monkeypatch.setattr(reading, "ROUTES", reading.ROUTES[1:])
    monkeypatch.setattr(reading, "_PARAMETERS", ("from",))
    monkeypatch.delattr(logbroker.blocking.Replay, "__arrow_c_stream__")
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/produce.py").write_text((names.ROOT / "tools/produce.py").read_text().replace('"stored"', '"n"'))
    monkeypatch.setattr(names, "ROOT", tmp_path)
    removed = kept() - current()
    assert removed >= {"http GET /v1/topics/{topic}/records", "http reading.py ?wait", "json produce.py stored"}
    assert "python logbroker.blocking.Replay.__arrow_c_stream__" in removed
    assert removed.isdisjoint({"http reading.py ?from", "json produce.py topic"})
