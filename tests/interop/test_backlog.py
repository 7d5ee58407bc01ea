import subprocess
from contextlib import contextmanager

import pytest

from tests.backlog.outside import run_story
from tests.support import peers
from tests.support.kafka import java_command


@pytest.mark.parametrize("idempotent", [True, False])
@pytest.mark.parametrize("policy", ["reject", "block", "drop-oldest"])
def test_the_java_client_meets_a_backlog_limit(module_broker, policy, idempotent):
    settings = [f"enable.idempotence={idempotent}", "batch.size=170"]
    if policy == "block" and not idempotent:
        settings.append("max.in.flight.requests.per.connection=1")  # Or it reorders its own retries, as with Kafka.

    @contextmanager
    def open_producer(topic):
        command = [*java_command("NumberSender", peers.java_client_classpath()), module_broker.bootstrap, topic]
        with subprocess.Popen([*command, *settings], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as java:

            def send(numbers):
                print(numbers.start, numbers.stop, file=java.stdin, flush=True)
                lines = {number: java.stdout.readline().strip() for number in numbers}
                errors = [line for line in lines.values() if not line.isdecimal()]
                assert all("lb.backlog.max.records=" in line or "for the night" in line for line in errors), errors
                return {number: int(line) if line.isdecimal() else line for number, line in lines.items()}

            try:
                yield send
            finally:
                java.kill()

    run_story(policy, module_broker, open_producer)
    assert "Traceback" not in module_broker.log
