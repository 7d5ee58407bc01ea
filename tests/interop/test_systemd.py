"""The unit in deploy/, against systemd's own checks and against what a broker does."""

import configparser
import re
import subprocess
import sys
from pathlib import Path

from logbroker import blocking, broker
from logbroker.tools.http import door
from tests.support.peers import ROOT
from tests.support.process import BrokerProcess

TEXT = (ROOT / "deploy/logbroker.service").read_text()
UNIT = configparser.ConfigParser()
UNIT.read_string(TEXT)
SERVICE = UNIT["Service"]


def analyze(*arguments):
    done = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def system_calls(group):
    names = re.findall(r"^ +([@\w-]+)$", analyze("syscall-filter", group).stdout, re.MULTILINE)
    return {call for name in names for call in (system_calls(name) if name.startswith("@") else [name])}


def test_systemd_has_no_complaint(tmp_path):
    (unit := tmp_path / "logbroker.service").write_text(
        TEXT.replace("/opt/logbroker/bin", str(Path(sys.executable).parent))
    )
    assert "logbroker.service" not in analyze("verify", unit).stderr
    analyze("security", "--offline=true", "--threshold=25", unit)


def test_a_clean_stop_has_time_and_the_broker_all_its_descriptors():
    waits = broker._HANDOVER_GRACE_S + broker._EFFECTS_GRACE_S + broker._REPLIES_GRACE_S + broker._STORE_GRACE_S
    assert SERVICE.getint("TimeoutStopSec") >= door._DRAIN_S + waits + 60
    assert SERVICE.getint("LimitNOFILE") >= broker.descriptor_limit()


def test_a_broker_makes_only_the_system_calls_that_the_unit_allows(tmp_path):
    tracing = ["strace", "-D", "-f", "-o", str(trace := tmp_path / "trace")]
    (config := tmp_path / "logbroker.toml").touch()
    with BrokerProcess(tmp_path / "data", prefix=tracing, arguments=["--config", str(config)], http_port=0) as process:
        with blocking.connect(process.bootstrap) as lb:
            lb.queue("emails").put("hello")
            lb.queue("emails").work(lambda job: None, until_empty=True)
            with lb.replay("emails") as records:
                assert [record.value for record in records] == ["hello"]
        assert process.stop() == 0
    made = set(re.findall(r"^\d+ +(\w+)\(", trace.read_text(errors="replace"), re.MULTILINE))
    assert "fdatasync" in made
    assert made - system_calls(SERVICE["SystemCallFilter"]) == set()
