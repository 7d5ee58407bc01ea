"""The metrics, the alert rules and the dashboard, as Prometheus itself finds them."""

import json
import re
import subprocess
from typing import NamedTuple

import httpx
import pytest
import trio

import logbroker
from logbroker.blocking import connect
from tests.support.certificates import Authority
from tests.support.local import ADMIN_PASSWORD
from tests.support.logins import WITH_AUTH, raw_as, user_request
from tests.support.peers import ROOT, prometheus_program
from tests.support.ports import free_ports
from tests.support.process import BrokerProcess, ServerProcess
from tests.support.waiting import wait_until

RULES = ROOT / "monitoring/alerts.yml"
CONFIGURATION = ROOT / "monitoring/prometheus.yml"
PANELS = json.loads((ROOT / "monitoring/dashboard.json").read_text())["panels"]
QUERIES = [
    target["expr"].replace("$job", "lb").replace("$__rate_interval", "1m")
    for panel in PANELS
    for target in panel.get("targets", ())
]


def promtool(*arguments, stdin=""):
    command = [prometheus_program("promtool"), *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Story(NamedTuple):
    """`bad` and `good` give each series' values, a minute apart. The alert is looked at after 30 minutes."""

    bad: dict[str, str]
    labels: dict[str, str]
    summary: str
    good: dict[str, str]


AGE, LOST = (
    f'logbroker_group_{name}{{group="g",topic="t",instance="a"}}' for name in ("lag_age_seconds", "lost_records")
)
AGE_ON_B = AGE.replace('"a"', '"b"')
STATE = 'logbroker_group_state{group="g",topic="t",instance="a",state="%s"}'
REFUSED = 'logbroker_refused_batches_total{topic="t",why="%s"}'
SYNCS = 'logbroker_sync_duration_seconds_bucket{instance="a",le="%s"}'
INFO, UP, PRESSURE, STORE, FREE, SIZE = (
    f'{name}{{instance="a"}}'
    for name in (
        "logbroker_info", "up", "logbroker_pressure_level", "logbroker_metadata_store_reachable",
        "logbroker_disk_free_bytes", "logbroker_disk_size_bytes",
    )
)  # fmt: skip
DEAD, DROPPED = 'logbroker_dead_letters_total{queue="q",topic="t"}', 'logbroker_dropped_records_total{topic="t"}'
EXPIRY = 'logbroker_tls_expiry_time_seconds{instance="a"}'
GROUP, ON_A = {"group": "g", "topic": "t"}, {"instance": "a"}


def lasting(metric, summary):
    """A count of partitions, which a failover of under a minute must not set off."""
    series = f'logbroker_partitions_{metric}{{instance="a"}}'
    return Story({series: "2x30"}, {}, f"Partitions of lb {summary}", {series: "0x29 2"})


STORIES = {
    "LogbrokerLagOld": Story(
        # It moves a little every few minutes. One broker's scrapes end, which must not start the wait afresh.
        {
            AGE: "600x27 stale",
            AGE_ON_B: "_x28 600x2",
            STATE % "stalled": "1 1 1 stale " * 7,
            STATE % "draining": "stale _ _ 1 " * 7 + "stale",
        },
        GROUP,
        "g is 10m 0s behind in t, and is not catching up",
        {
            AGE: "600x30",
            STATE % "draining": "1x30",
            AGE.replace('"g"', '"stuck"'): "600x30",
            STATE.replace('"g"', '"stuck"') % "stalled": "1x30",
        },
    ),
    "LogbrokerStalled": Story(
        {STATE % "stalled": "1x30"}, GROUP, "g has stopped processing t", {STATE % "stalled": "_x25 1x5"}
    ),
    "LogbrokerRecordsLost": Story(
        {LOST: "0x24 7x5"},
        GROUP,
        "Records of t were removed before g processed them",
        {LOST: "7x12 0x10 7x6"},  # An old loss, whose partition was unavailable for a while.
    ),
    "LogbrokerLagUnknown": Story(
        {INFO: "1x30", 'logbroker_lag_measured{instance="a"}': "1x10 0x19"},
        {},
        "No broker of lb reports lag, so the lag alerts are blind",
        {INFO: "1x30", 'logbroker_lag_measured{instance="b"}': "1x30"},
    ),
    "LogbrokerDeadLetters": Story(
        {DEAD: "0x24 1x5"}, {"queue": "q"}, "Jobs of queue q have become dead letters", {DEAD: "9x24 0x5"}
    ),
    "LogbrokerRefusing": Story(
        {REFUSED % "backlog": "0+5x30"},
        {"topic": "t", "why": "backlog"},
        "Producers to t keep being refused: backlog",
        {REFUSED % "closed": "0+5x30", REFUSED % "quota": "0x28 50 50"},
    ),
    "LogbrokerDropping": Story(
        {DROPPED: "0+9x30"},
        {"topic": "t"},
        "t is at its backlog limit, and drops its oldest records",
        {DROPPED: "9x30"},
    ),
    "LogbrokerOverloaded": Story(
        {PRESSURE: "2 1 1 1 0 " * 7},
        ON_A,
        "a is slowing or shedding its heaviest producers",
        {PRESSURE: "2 0 0 0 0 " * 7},
    ),
    "LogbrokerSlowSyncs": Story(
        {SYNCS % "0.5": "0+90x30", SYNCS % "1.0": "0+100x30", SYNCS % "+Inf": "0+100x30"},
        ON_A,
        "The disk of a takes over half a second to sync",
        {SYNCS % "0.5": "0+999x30", SYNCS % "1.0": "0+1000x30", SYNCS % "+Inf": "0+1000x30"},
    ),
    "LogbrokerDown": Story(
        {INFO: "1x5 stale", UP: "1x5 0x24"}, ON_A, "a cannot be scraped", {INFO: "1x30", 'up{instance="other"}': "0x30"}
    ),
    "LogbrokerOffline": lasting("offline", "are offline; lb cluster status says why"),
    "LogbrokerUnderMinInSync": lasting("under_min_in_sync", "have too few replicas in sync to take writes"),
    "LogbrokerUnderReplicated": lasting("under_replicated", "have replicas out of sync"),
    "LogbrokerStoreAway": Story(
        {STORE: "1x20 0x9"}, ON_A, "a cannot reach etcd, so nothing can be elected or created", {STORE: "1x29 0"}
    ),
    "LogbrokerDiskFilling": Story(
        {FREE: "390-5x30", SIZE: "1000x30"},
        ON_A,
        "The disk of a is nearly full, or will be within four hours",
        {FREE: "200x30", SIZE: "1000x30"},
    ),
    "LogbrokerCertificateExpiring": Story(
        {EXPIRY: f"{3 * 86400 + 1800}x30"},
        ON_A,
        "The TLS certificate that a uses expires in 3d 0h 0m 0s",
        {EXPIRY: f"{3 * 86400}x20 {90 * 86400}x9"},  # It was renewed.
    ),
}


def test_the_rules_are_sound():
    assert f"{len(STORIES)} rules found" in promtool("check", "rules", RULES)


@pytest.mark.parametrize("alert", re.findall(r"- alert: (\w+)", RULES.read_text()))
def test_each_alert_fires_for_its_trouble_and_not_for_what_resembles_it(alert, tmp_path):
    story = STORIES[alert]
    severity = re.search(rf"{alert}\n.*?severity: (\w+)", RULES.read_text(), re.DOTALL)[1]
    fired = {
        "exp_labels": story.labels | {"job": "lb", "severity": severity},
        "exp_annotations": {"summary": story.summary},
    }
    cases = [
        {
            "interval": "1m",
            "input_series": [{"series": s.replace("{", '{job="lb",'), "values": v} for s, v in series.items()],
            "alert_rule_test": [{"eval_time": "30m", "alertname": alert, "exp_alerts": expected}],
        }
        for series, expected in ((story.bad, [fired]), (story.good, []))
    ]
    (file := tmp_path / "cases.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))
    promtool("test", "rules", file)


def test_every_query_of_the_dashboard_parses(tmp_path):
    rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(QUERIES)]
    (file := tmp_path / "queries.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(QUERIES)} rules found" in promtool("check", "rules", file)


class PrometheusProcess(ServerProcess):
    def __init__(self, folder, target):
        super().__init__(free_ports(1)[0])
        self._folder = folder
        job = {"job_name": "lb", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
        (folder / "prometheus.yml").write_text(json.dumps({"rule_files": [str(RULES)], "scrape_configs": [job]}))

    def start(self):
        flags = [f"--config.file={self._folder}/prometheus.yml", f"--storage.tsdb.path={self._folder}/tsdb"]
        self._launch([prometheus_program("prometheus"), *flags, f"--web.listen-address={self.bootstrap}"], "is ready")

    def query(self, text):
        reply = httpx.get(f"http://{self.bootstrap}/api/v1/query", params={"query": text}, trust_env=False)
        return reply.raise_for_status().json()["data"]["result"]


async def do_some_of_everything(bootstrap):
    async def reject(job):
        raise logbroker.Reject("no")

    async with logbroker.connect(bootstrap) as lb:
        dropping = {"lb.backlog.max.records": 5, "lb.backlog.policy": "drop-oldest"}
        await lb.create_topic("small", settings={"max.message.bytes": 200, **dropping})
        await lb.queue("jobs").put(1)
        await lb.queue("jobs").work(reject, until_empty=True)
        await lb.reset_group('odd "name"\\\nhere', "earliest", topic="jobs")
        with pytest.raises(logbroker.DeliveryError):
            async with lb.producer(compression="none") as producer:
                await producer.send("small", bytes(500))


def test_prometheus_scrapes_a_broker_and_every_panel_has_something_to_show(tmp_path):
    with (
        BrokerProcess(tmp_path / "data", http_port=0) as broker,
        PrometheusProcess(tmp_path, broker.http.removeprefix("http://")) as prometheus,
    ):
        trio.run(do_some_of_everything, broker.bootstrap)
        promtool("check", "metrics", stdin=httpx.get(f"{broker.http}/metrics", trust_env=False).text)
        for query in QUERIES:
            wait_until(lambda query=query: prometheus.query(query), query, timeout_s=60)
        groups = {each["metric"]["group"] for each in prometheus.query("logbroker_group_lag_records")}
        assert groups == {"jobs", 'odd "name"\\\nhere'}


def test_the_shipped_configuration_scrapes_with_tls_and_a_login(tmp_path):
    ca = Authority(tmp_path)
    arguments = [*WITH_AUTH["arguments"], *ca.flags(ca.issue("broker"))]
    with BrokerProcess(tmp_path / "data", http_port=0, arguments=arguments, env=WITH_AUTH["env"]) as broker:
        with raw_as(broker.bootstrap, tls=ca.context()) as admin:
            admin.call(user_request("prometheus", "scraping"))
        with connect(broker.bootstrap, user="admin", password=ADMIN_PASSWORD, tls=ca.context()) as lb:
            lb.grant("prometheus", "monitor")
            lb.queue("jobs").put(1)
        prometheus = PrometheusProcess(tmp_path, "")
        shipped = re.sub(r"targets: .*", f"targets: ['127.0.0.1:{broker.http_port}']", CONFIGURATION.read_text())
        (tmp_path / "prometheus.yml").write_text(shipped + "    scrape_interval: 1s\n")
        (tmp_path / "prometheus.password").write_text("scraping\n")
        (tmp_path / RULES.name).write_text(RULES.read_text())
        with prometheus:
            for query in "logbroker_tls_expiry_time_seconds", "logbroker_group_lag_records", "logbroker_log_size_bytes":
                wait_until(lambda query=query: prometheus.query(query), query, timeout_s=60)
