"""`lb serve --auth` and `lb user`, as an admin runs them."""

import io
import json
import subprocess
import sys

import pytest

from logbroker.tools import passwords
from tests.support.command import printed, run_lb_here
from tests.support.kafka import run_tool
from tests.support.local import ADMIN_PASSWORD
from tests.support.logins import WITH_AUTH, raw_as
from tests.support.process import LB, BrokerProcess, lb_environment

AS_ADMIN = {"LB_USER": "admin", "LB_PASSWORD": ADMIN_PASSWORD}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    flags = ["--auth", "--log-level", "debug"]
    with BrokerProcess(tmp_path_factory.mktemp("users") / "data", arguments=flags, env=WITH_AUTH["env"]) as broker:
        yield broker
    assert not [secret for secret in (ADMIN_PASSWORD, "hunter", "Traceback") if secret in broker.log]


@pytest.fixture
def lb(served, capfd, monkeypatch):
    """In the test's own process. It returns all that the command printed."""
    monkeypatch.setattr(passwords, "_taken", {})

    def run(*arguments, stdin=b"", status=0, env=AS_ADMIN):
        with monkeypatch.context() as patch:
            for name, value in {"LB_BOOTSTRAP": served.bootstrap, **env}.items():
                patch.setenv(name, value)
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
            said = printed(run_lb_here(capfd, *arguments, status=status))
        assert "hunter" not in said
        return said

    return run


def test_a_user_is_added_changed_and_deleted(lb):
    assert lb("user", "add", "zoë", "--password-stdin", stdin=b"hunter2\r\n") == "Added user zoë.\n"
    assert "lb user passwd" in lb("user", "add", "zoë", "--password-stdin", stdin=b"hunter3", status=1)
    assert {"name": "zoë", "mechanisms": ["SCRAM-SHA-256", "SCRAM-SHA-512"]} in json.loads(lb("user", "list", "--json"))
    assert "lacks describe" in lb("user", "list", env={"LB_USER": "zoë", "LB_PASSWORD": "hunter2"}, status=1)
    lb("user", "passwd", "zoë", "--password-stdin", stdin=b" hunter4 \n")
    lb("topic", "list", env={"LB_USER": "zoë", "LB_PASSWORD": " hunter4 "})
    assert "--yes" in lb("user", "delete", "zoë", status=1)
    lb("user", "delete", "zoë", "--yes")
    for command in (("passwd", "zoë", "--password-stdin"), ("delete", "zoë", "--yes")):
        assert "does not exist" in lb("user", *command, stdin=b"hunter5", status=1)


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["ann"], b"hunter2", "pass --password-stdin"),
        (["ann", "--password-stdin"], b"\n", "1 to 1024 bytes"),
        (["ann", "--password-stdin"], b"hunter2" * 1000, "1 to 1024 bytes"),
        (["ann", "--password-stdin"], b"hunter\xff", "UTF-8"),
        (["ann", "--password-stdin"], b"hunter2\nmore\n", "more than one line"),
        (["*", "--password-stdin"], b"hunter2", "cannot be a user's name"),
        (["a\x1b[2J", "--password-stdin"], b"hunter2", "printable"),
    ],
    ids=range(7),
)
def test_a_bad_user_or_password_is_refused(lb, arguments, stdin, cause):
    assert cause in lb("user", "add", *arguments, stdin=stdin, status=1)


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        ({}, "Set LB_USER and LB_PASSWORD."),
        ({"LB_PASSWORD": "hunter2"}, "Set both, or neither."),
        ({"LB_USER": "nobody", "LB_PASSWORD": "hunter2"}, "Check LB_USER and LB_PASSWORD."),
    ],
)
def test_a_failed_login_says_what_to_do(lb, env, advice):
    assert lb("topic", "list", env=env, status=1).splitlines()[1:] == [advice]


@pytest.mark.parametrize(
    ("flags", "password", "cause"),
    [
        (["--auth", "--no-auth"], "", "not both"),
        (["--auth", "--reset-admin-password"], "", "needs --auth and LB_ADMIN_PASSWORD"),
        ([], "hunter2", "protects nothing without --auth"),
        (["--auth"], "hunter2" * 200, "1 to 1024 bytes"),
    ],
    ids=range(4),
)
def test_serve_refuses_flags_that_do_not_go_together(lb, tmp_path, flags, password, cause):
    place = "--data-dir", tmp_path, "--listen", "127.0.0.1:0", "--http", "off"
    assert cause in lb("serve", *place, *flags, env={"LB_ADMIN_PASSWORD": password}, status=2)


@pytest.mark.lengthy
@pytest.mark.parametrize("handler", [["--", "sh", "-c", "env > seen; kill $PPID"], ["jobs:handle"]])
def test_a_workers_children_inherit_no_password(lb, served, tmp_path, handler):
    queue = f"jobs{len(handler)}"
    lb("queue", "create", queue)
    lb("queue", "put", queue, "job")
    (tmp_path / "jobs.py").write_text("import os\ndef handle(job): os.system('env > seen; kill $PPID')\n")
    others = dict.fromkeys(("LB_ADMIN_PASSWORD", "LB_ETCD_PASSWORD"), "hunter2")
    env = lb_environment(**AS_ADMIN, **others, LB_BOOTSTRAP=served.bootstrap)
    subprocess.run([*LB, "work", queue, *handler], env=env, cwd=tmp_path, timeout=60)
    seen = (tmp_path / "seen").read_text()
    assert ("LB_USER=admin" in seen, ADMIN_PASSWORD in seen, "hunter2" in seen) == (True, False, False)


@pytest.mark.lengthy
def test_a_lost_password_is_reset(tmp_path):
    with BrokerProcess(tmp_path, **WITH_AUTH):
        pass
    flags = ["--auth", "--reset-admin-password"]
    with BrokerProcess(tmp_path, arguments=flags, env={"LB_ADMIN_PASSWORD": "found"}) as broker:
        raw_as(broker.bootstrap, password="found").close()
        with pytest.raises(PermissionError):
            raw_as(broker.bootstrap)


@pytest.mark.lengthy
def test_kafkas_tool_manages_users(tmp_path):
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    (properties := tmp_path / "admin.properties").write_text(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\n"
        f'sasl.jaas.config={module} required username="admin" password="{ADMIN_PASSWORD}";\n'
    )
    with BrokerProcess(tmp_path / "data", **WITH_AUTH) as broker:

        def configs(*arguments):
            common = "--bootstrap-server", broker.bootstrap, "--command-config", properties, "--entity-type", "users"
            return run_tool("configs", *common, *arguments).stdout

        both = "SCRAM-SHA-256=[iterations=8192,password=hunter2],SCRAM-SHA-512=[password=hunter2]"
        configs("--alter", "--entity-name", "ann", "--add-config", both)
        raw_as(broker.bootstrap, "ann", "hunter2").close()
        configs("--alter", "--entity-name", "ann", "--delete-config", "SCRAM-SHA-512")
        assert "'ann' are SCRAM-SHA-256=iterations=8192\n" in configs("--describe")
