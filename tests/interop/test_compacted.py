"""Kafka's Java consumer, on a log that we have compacted."""

import pytest

from tests.clients.test_compacted import TOPIC, survivors  # noqa: F401
from tests.support.kafka import run_tool


@pytest.mark.parametrize(("start", "isolation"), [(0, "read_committed"), (33, "read_uncommitted")])
def test_java_reads_every_codec_from_a_gap(module_broker, survivors, start, isolation):  # noqa: F811
    expected = [offset for offset in survivors if offset >= start]
    flags = (
        f"--topic {TOPIC} --partition 0 --offset {start} --max-messages {len(expected)} --isolation-level {isolation}"
    )
    shown = ["--formatter-property", "print.offset=true", "--formatter-property", "print.value=false"]
    done = run_tool("console-consumer", *flags.split(), *shown, "--bootstrap-server", module_broker.bootstrap)
    assert done.stdout.split() == [f"Offset:{offset}" for offset in expected]
