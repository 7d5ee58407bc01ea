"""`/metrics`. tests/interop/test_prometheus.py puts it before Prometheus itself."""

import json
import re

import httpx
import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

import logbroker
import logbroker.blocking
from logbroker.tools.http.metric_table import METRICS, SECTIONS, Scrape
from logbroker.tools.http.metrics import exposition
from logbroker.wire.figures import MeasureBroker
from logbroker.wire.lag_calls import Lag
from tests.queues.steps import admin
from tests.simulation.world import simulated
from tests.support.cluster import ClusterProcess
from tests.support.local import batch_of, connect, local_broker
from tests.support.peers import ROOT
from tests.support.waiting import wait_until

ODD_NAME = 'a "group"\\ }\nlogbroker_forged 1\n# é'


class Page:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def find(self, name, **labels):
        found = (each for each in self.samples if each.name == f"logbroker_{name}")
        return [each for each in found if labels.items() <= each.labels.items()]

    def __call__(self, name, **labels):
        return [each.value for each in self.find(name, **labels)]


def scrape(broker):
    reply = httpx.get(f"{broker.http}/metrics", timeout=60, trust_env=False).raise_for_status()
    assert reply.headers["content-type"].startswith("text/plain; version=0.0.4")
    return Page(reply.text)


def send(lb, topic, values):
    with lb.producer(compression="none") as producer:
        for value in values:
            producer.send(topic, value)


def test_what_comes_and_goes_is_counted_until_its_topic_is_deleted(served, lb, name):
    lb.create_topic(name, partitions=2)
    before = scrape(served)
    send(lb, name, [bytes(100)] * 7)
    with lb.replay(name) as records:
        assert len(list(records)) == 7
    lb.reset_group(ODD_NAME, "earliest", topic=name)
    page = scrape(served)
    assert before("records_in_total", topic=name) == [0]
    assert page("records_in_total", topic=name) == page("records_out_total", topic=name) == [7]
    sizes = [page(each, topic=name)[0] for each in ("in_bytes_total", "out_bytes_total", "log_size_bytes")]
    assert 700 < sizes[0] == sizes[1] == sizes[2] < 1400
    assert page("group_lag_records", group=ODD_NAME, topic=name, kind="group") == [7]
    assert page("group_lag_age_seconds", group=ODD_NAME)[0] > 0
    assert not page("forged")
    produces = page("requests_total", api="Produce")[0] - before("requests_total", api="Produce")[0]
    assert page("produce_duration_seconds_count")[0] - before("produce_duration_seconds_count")[0] == produces > 0
    assert page("sync_duration_seconds_bucket", le="+Inf") > before("sync_duration_seconds_bucket", le="+Inf")
    assert page("process_resident_memory_bytes")[0] > 10e6
    lb.delete_topic(name)
    assert f'"{name}"' not in scrape(served).text
    lb.create_topic(name)
    assert scrape(served)("records_in_total", topic=name) == [0]


def test_refusals_drops_and_dead_letters_are_counted(served, lb, name):
    def reject(job):
        raise logbroker.Reject("no")

    lb.create_queue(name)
    assert scrape(served)("dead_letters_total", queue=name) == [0]
    send(lb, name, [1, 2])
    lb.queue(name).work(reject, until_empty=True)
    lb.close_topic(name, "for the night")
    with pytest.raises(logbroker.RefusedError):
        send(lb, name, [3])
    lb.create_topic(ring := f"{name}.ring", settings={"lb.backlog.max.records": 2, "lb.backlog.policy": "drop-oldest"})
    send(lb, ring, range(5))
    wait_until(lambda: scrape(served)("dropped_records_total", topic=ring) == [3], "three records to be dropped")
    page = scrape(served)
    assert page("dead_letters_total", queue=name, topic=name) == page("records_out_total", topic=name) == [2]
    assert [(each.labels["why"], each.value) for each in page.find("refused_batches_total", topic=name)] == [
        ("closed", 1)
    ]


async def test_a_repeated_batch_is_counted_once_and_a_long_family_has_one_heading(tmp_path):
    async with local_broker(tmp_path) as broker, connect(broker) as wire:
        await wire.create("t")
        batch = batch_of(b"a", b"b", producer_id=7, producer_epoch=0, base_sequence=0)
        assert [(await wire.produce("t", batch)).base_offset for _ in range(2)] == [0, 0]
        figures = MeasureBroker().result(await wire.call(MeasureBroker().request(), 0))
    assert (figures.topics["t"].records_in, figures.connections) == (2, 1)
    rows = [Lag(f"g{number}", "t", "group", number, 1, 1, 0, 0, None, 0, "stalled", 0, []) for number in range(250)]
    page = Page(b"".join(exposition(Scrape(figures, {}, rows))).decode())
    assert page("group_lag_records") == list(range(250))
    assert page.text.count("# TYPE logbroker_group_lag_records ") == 1
    assert not page("group_catch_up_seconds")


@simulated(seeds=1, brokers=3)
async def test_one_broker_speaks_for_the_cluster_even_while_the_store_is_away(world):
    async def figures():
        return {node: await admin(world, MeasureBroker(), each) for node, each in world.machines.items() if each.broker}

    async def speakers():
        return [node for node, each in (await figures()).items() if each.speaks_for_cluster]

    async with world.client() as lb:
        await lb.create_topic("thrice", partitions=3, replicas=3)
        await lb.create_topic("once", partitions=3, replicas=1)
        await world.until(world.is_healthy)
        async with lb.producer() as producer:
            for index in range(3):
                await producer.send("thrice", b"x", partition=index)
    assert await speakers() == [1]
    assert sum(each.topics["thrice"].records_in for each in (await figures()).values()) == 3
    assert sum(each.partitions.led for each in (await figures()).values()) == 6

    await world[1].kill()
    await trio.sleep(10)
    left = await figures()
    assert await speakers() == [2]
    assert left[2].brokers_down == 1
    assert sum(each.partitions.offline for each in left.values()) == 1
    assert sum(each.partitions.under_replicated for each in left.values()) == 3

    world.network.dark.add("store")
    await world[2].kill()
    assert await speakers() == [3]
    world.heal()


@pytest.mark.lengthy
def test_every_broker_reports_the_lag_and_a_scrape_says_when_it_cannot(tmp_path):
    with ClusterProcess(tmp_path, 2, http_ports=(0, 0)) as cluster:
        first, second = cluster.brokers.values()
        with logbroker.blocking.connect(cluster.bootstrap) as lb:
            send(lb, "t", range(4))
            lb.reset_group("g", "earliest", topic="t")
        wait_until(lambda: scrape(first)("group_lag_records") == [4], "the lag")
        assert (scrape(first)("lag_measured"), scrape(first)("metadata_store_reachable")) == ([1], [1])
        wait_until(lambda: scrape(second)("group_lag_records") == [4], "the lag from the other broker")
        assert (scrape(first)("brokers_down"), scrape(second)("brokers_down")) == ([0], [])
        cluster.etcd.kill()
        first.kill()  # Nobody can be elected to coordinate its groups.
        wait_until(lambda: scrape(second)("metadata_store_reachable") == [0], "etcd to be missed")
        page = scrape(second)
        assert (page("lag_measured"), page("group_lag_records")) == ([0], [])
        assert page("process_cpu_seconds_total")


def test_the_manual_lists_every_metric():
    manual = (ROOT / "docs/monitoring.md").read_text()
    for title, metrics in SECTIONS.items():
        rows = [f"| `{m.name}` | {m.kind} | {', '.join(m.labels)} | {m.meaning} |".replace("  ", " ") for m in metrics]
        table = "\n".join([f"### {title}\n", "| Metric | Type | Labels | Is |", "|---|---|---|---|", *rows, "\n"])
        assert table in manual, f"docs/monitoring.md should have:\n{table}"


def test_the_manual_says_what_to_do_for_every_alert():
    rules, manual = ((ROOT / path).read_text() for path in ("monitoring/alerts.yml", "docs/operations.md"))
    alerts = re.findall(r"- alert: (\w+).*?severity: (\w+)", rules, re.DOTALL)
    assert len(alerts) == rules.count("- alert:") > 10
    assert re.findall(r"^\| `(Logbroker\w+)` \| (\w+) \| [^|]+ \| [^|]{20,} \|$", manual, re.MULTILINE) == alerts


@pytest.mark.parametrize("path", ["monitoring/alerts.yml", "monitoring/dashboard.json", "docs/monitoring.md"])
def test_only_declared_metrics_are_named(path):
    names = {metric.name for metric in METRICS} | {f"{m.name}_bucket" for m in METRICS if m.kind == "histogram"}
    named = set(re.findall(r"logbroker_\w+", (ROOT / path).read_text()))
    assert len(named) > 10
    assert named - names == set()


def test_the_dashboards_panels_have_places_of_their_own():
    panels = json.loads((ROOT / "monitoring/dashboard.json").read_text())["panels"]
    places = [panel["gridPos"] for panel in panels]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
    assert len(cells) == len(set(cells))
    assert len({panel["id"] for panel in panels}) == len(panels)
