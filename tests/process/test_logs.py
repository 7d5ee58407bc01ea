"""The log of `lb serve`, as a collector reads it."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from logbroker.server import meters
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.figures import TopicCounts
from logbroker.wire.refusal import Refusal
from tests.support.command import run_lb
from tests.support.local import batch_of, create_request, produce_request
from tests.support.process import BrokerProcess
from tests.support.raw import RawConnection

STRAYS = """
import logging, threading, warnings
from logbroker.tools.serving.logs import logging_to_stderr

class Dying:
    def __del__(self):
        raise KeyError("in a finalizer")

with logging_to_stderr("json", "debug"):
    logging.getLogger("logbroker.x").debug("two\\nlines \\x1b[2J\\u2028\\ud800")
    logging.getLogger("httpcore").debug("a secret header")
    logging.getLogger("logbroker.x").info("%d records", "no number")
    warnings.warn("old")
    Dying()
    (thread := threading.Thread(target=lambda: 1 / 0)).start()
    thread.join()
    raise LookupError("a bug")
"""


def events(text):
    found = [json.loads(line) for line in text.splitlines()]
    assert all({"time", "level", "logger", "message"} <= event.keys() for event in found)
    return found


def refusal(*arguments, status):
    return run_lb("serve", "--listen=127.0.0.1:0", "--http=off", *arguments, status=status).stderr


def test_each_line_is_an_object_and_a_refusal_has_its_fields(tmp_path):
    (config := tmp_path / "lb.toml").write_text('log-format = "json"\nlog-level = "warning"')
    with BrokerProcess(tmp_path / "data", arguments=["--config", str(config)]) as broker:
        with RawConnection(broker.bootstrap) as connection:
            connection.call(create_request("small", settings={"max.message.bytes": 100}), 7)
            for _ in range(3):
                connection.call(produce_request("small", batch_of(bytes(200))), 12)
        assert broker.stop() == 0
    *_, started, refused, stopped = events(broker.log)
    assert "listening on" in started["message"]
    assert stopped["message"] == "stopped"
    assert abs((datetime.now(UTC) - datetime.fromisoformat(refused["time"])).total_seconds()) < 600
    assert refused["client"]
    facts = {name: refused[name] for name in ("level", "topic", "partition", "why", "count")}
    assert facts == {"level": "warning", "topic": "small", "partition": 0, "why": "invalid", "count": 1}


def test_the_error_that_stops_a_start_is_an_object_too(tmp_path):
    (tmp_path / "file").touch()
    last = events(refusal("--log-format=json", f"--data-dir={tmp_path / 'file'}", status=1))[-1]
    assert last["level"] == "error"
    assert "file" in last["message"]
    assert last["advice"]


def test_what_python_would_print_by_itself_is_json_too():
    done = subprocess.run([sys.executable, "-c", STRAYS], capture_output=True, text=True, check=False)
    odd, malformed, warned, finalizer, thread, bug, *_ = events(done.stderr)
    assert odd["message"] == "two\nlines \x1b[2J\u2028\ud800"
    assert malformed["message"] == "%d records"
    assert "UserWarning: old" in warned["message"]
    assert "KeyError" in finalizer["exception"]
    assert "ZeroDivisionError" in thread["exception"]
    assert bug["exception"].endswith("LookupError: a bug")
    assert "secret" not in done.stderr


def test_an_unknown_format_is_refused(tmp_path):
    assert "'xml' is not one of text, json" in refusal("--log-format=xml", f"--data-dir={tmp_path / 'data'}", status=2)


async def test_refusals_are_all_counted_but_logged_sparingly(autojump_clock, caplog):
    counted, counts = meters.Meters(), TopicCounts()

    def refuse(topic):
        counted.note_refused(counts, Refusal(ErrorCode.POLICY_VIOLATION, "closed", "sold out"), topic, 0, "till")

    for _ in range(100):
        refuse("tickets")
    autojump_clock.jump(meters.TELL_EVERY_S)
    refuse("tickets")
    assert [record.count for record in caplog.records] == [1, 101]
    for number in range(100):
        refuse(f"topic-{number}")
    assert len(caplog.records) == 1 + meters.MAX_LINES
    assert counts.refused == {"closed": 201}


@pytest.mark.parametrize(
    ("code", "why"),
    [
        (ErrorCode.KAFKA_STORAGE_ERROR, "disk"),
        (ErrorCode.NOT_ENOUGH_REPLICAS, "replicas"),
        (ErrorCode.CORRUPT_MESSAGE, "invalid"),
        (ErrorCode.MESSAGE_TOO_LARGE, "invalid"),
        (ErrorCode.NOT_LEADER_OR_FOLLOWER, None),
        (ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, None),
    ],
)
def test_only_what_a_client_cannot_mend_unaided_is_a_refusal(code, why):
    assert meters.why_refused(KafkaError(code)) == why
