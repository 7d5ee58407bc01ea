"""The web console in headless Chromium, against a real `lb serve`."""

import json
import os
import re
import signal
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from logbroker.blocking import connect
from tests.support.certificates import Authority
from tests.support.cluster import ClusterProcess
from tests.support.local import ADMIN_PASSWORD
from tests.support.logins import WITH_AUTH, raw_as, user_request
from tests.support.outside import unique
from tests.support.process import BrokerProcess

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
HOSTILE = f"{MARKUP}/?#%&\u202egnp.exe"
HOSTILE_AS_SHOWN = f"{MARKUP}/?#%&U+202Egnp.exe"
LONG_NAME = "w" * 240
QUEUE = "--mail"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("console") / "data", http_port=0) as broker:
        yield broker
        assert "Traceback" not in broker.log


@pytest.fixture(scope="module")
def lb(broker):
    """With a group that is behind, a closed topic, and a queue with dead letters."""
    with connect(broker.bootstrap) as lb:
        lb.create_topic("readings", partitions=2)
        fall_behind(lb, "readings", "writers", [("hot", n) for n in range(90)] + [(f"cold-{n}", n) for n in range(29)])
        lb.configure_topic("readings", {"lb.backlog.max.records": 5000, "lb.backlog.policy": "block"})
        lb.create_topic(LONG_NAME)
        fall_behind(lb, LONG_NAME, HOSTILE, [])
        with lb.producer() as producer:
            producer.send(LONG_NAME, HOSTILE, key=HOSTILE, headers={HOSTILE: HOSTILE})
            producer.send(LONG_NAME, {"id": 2**63 - 1})
            producer.send(LONG_NAME, b"\xff\xfe", key=b"\xfd")
            producer.send(LONG_NAME, "x" * 500_000, key="k" * 50_000)
        lb.close_topic(LONG_NAME, HOSTILE)
        lb.create_queue(QUEUE, topics="jobs", dead_letter="jobs.dead", attempts=2, retry_after=0.01)
        lb.queue(QUEUE).put("the job")

        def fail(job):
            raise ValueError(HOSTILE)

        lb.queue(QUEUE).work(fail, until_empty=True)
        yield lb


def fall_behind(lb, topic, group, records):
    """The group reads one record, and then no more."""
    with lb.producer() as producer:
        producer.send(topic, "first")
    with lb.consumer(topic, group=group, follow=False) as consumer:
        list(consumer)
    send(lb, topic, records)


def send(lb, topic, records):
    with lb.producer() as producer:
        for key, value in records:
            producer.send(topic, value, key=key)


class Tab:
    """A page, and all that went wrong in it."""

    def __init__(self, page):
        self.page = page
        self.base = None
        self.faults = []
        self.failed_requests = []
        page.on("pageerror", self.faults.append)
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("console", self._note_message)
        page.on("request", self._note_request)

    def open(self, broker, address=""):
        self.base = f"{broker.http}/"
        self.page.goto(f"{self.base}#/{address}")
        return self.page

    def _note_message(self, message):
        is_request = message.text.startswith("Failed to load resource")
        (self.failed_requests if is_request else self.faults).append(message.text)

    def _note_request(self, request):
        if not request.url.startswith(self.base) or request.method != "GET":
            self.faults.append(f"{request.method} {request.url}")


@pytest.fixture
def tab(browser):
    """A test fails if its page logs anything, writes, or asks another origin. It clears the failures that it caused."""
    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        tab = Tab(context.new_page())
        yield tab
        assert tab.faults + tab.failed_requests == []


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def cell(row, title):
    return row.locator(f"[data-title='{title}']")


def values(page):
    return page.locator(".records summary > :last-child")


def strokes(page):
    """How many separate pieces the chart's line is in."""
    return page.locator(".plot .curve.age").get_attribute("d").count("M")


def test_topics_lead_to_partitions_hot_keys_and_their_records(tab, broker, lb):
    page = tab.open(broker, "topics")
    expect(cell(page.get_by_role("row").filter(has_text=LONG_NAME), "Writes")).to_have_text("Closed")
    row = page.get_by_role("row").filter(has_text="readings")
    expect(cell(row, "Backlog limit")).to_have_text("5,000 records, then block")
    row.get_by_role("link").click()
    ends = [each.end_offset for each in lb.describe_topic("readings").partitions]
    expect(cell(region(page, "Partitions"), "End offset")).to_have_text([str(end) for end in ends])
    expect(page.locator(".tiles")).to_contain_text(f"Skew{max(ends) / 60:.1f}")
    expect(region(page, "Settings")).to_contain_text("lb.backlog.policyblock")
    keys = region(page, "Hot keys")
    expect(keys).to_contain_text("the newest 120 records")
    expect(cell(keys, "Share of sample").first).to_have_text("75%")

    keys.get_by_role("link", name="hot", exact=True).click()
    expect(values(page)).to_have_text([str(n) for n in range(50)])
    page.get_by_role("button", name="Next").click()
    expect(values(page)).to_have_text([str(n) for n in range(50, 90)])
    expect(page.get_by_role("button", name="Next")).to_be_disabled()
    second_page = page.url
    page.get_by_role("button", name="Previous").click()
    expect(values(page).first).to_have_text("0")
    page.goto(second_page)
    page.reload()
    expect(values(page).first).to_have_text("50")


def test_records_are_picked_by_offset_time_and_partition(tab, broker, lb):
    lb.create_topic(topic := unique("picked"))
    with lb.producer() as producer:
        for day in range(1, 6):
            producer.send(topic, f"day {day}", timestamp=datetime(2020, 1, day, tzinfo=UTC))
    page = tab.open(broker, f"topics/{topic}/records")

    def submit(label, given):
        page.get_by_label(label, exact=True).fill(given)
        page.keyboard.press("Enter")

    submit("From", "3")
    expect(values(page)).to_have_text(["day 4", "day 5"])
    submit("From", "2020-01-03T01:00+01:00")
    expect(values(page)).to_have_text(["day 3", "day 4", "day 5"])
    submit("Partition", "7")
    expect(page.locator(".notice")).to_contain_text("not 7")
    expect(page.locator(".freshness")).to_have_text("Live")
    page.go_back()
    expect(page.get_by_label("Partition", exact=True)).to_have_value("")
    expect(values(page)).to_have_count(3)
    tab.failed_requests.clear()


def test_what_users_wrote_is_only_ever_text(tab, broker, lb):
    def check(address, *opened):
        page = tab.open(broker, address)
        for index in opened:
            page.locator(".records summary").nth(index).click()
        expect(page.locator(".record")).to_have_count(len(opened))
        expect(page.locator("main")).to_contain_text(HOSTILE_AS_SHOWN)
        assert page.locator("main img, main script").count() == 0
        assert "\u202e" not in page.locator("html").text_content()
        return page

    check("?" + urlencode({"group": HOSTILE, "topic": LONG_NAME}))
    check("topics")
    page = check(f"topics/{LONG_NAME}")
    expect(page.locator(".notice")).to_contain_text(f"Closed to new records: {HOSTILE_AS_SHOWN}")
    expect(region(page, "Hot keys")).to_contain_text(HOSTILE_AS_SHOWN)
    check(f"topics/{LONG_NAME}/records", 1, 2, 3, 4)
    hostile, large_number, binary, huge = page.locator(".record").all()
    expect(hostile.locator("pre, dt, dd")).to_have_text(
        ["Key", *[HOSTILE_AS_SHOWN] * 2, "content-type", "text/plain", *[HOSTILE_AS_SHOWN] * 2]
    )
    expect(large_number).to_contain_text('"id": 9223372036854775807')
    expect(binary.locator("pre")).to_have_text("base64//4=")
    expect(huge).to_contain_text("480,000 more characters")
    assert len(page.content()) < 50_000
    check(f"queues/{QUEUE}", 0)


def test_a_queue_shows_its_dead_letters(tab, broker, lb):
    page = tab.open(broker, "queues")
    expect(cell(page, "Dead")).to_have_text("1")
    page.get_by_role("link", name=QUEUE).click()
    letter = region(page, "Dead letters").locator("summary")
    expect(letter).to_contain_text(f"2 attemptsthe jobValueError: {HOSTILE_AS_SHOWN}")
    letter.press("Enter")
    expect(page.locator(".record")).to_contain_text(re.compile(r"Ticketjobs:\d+:0"))
    expect(region(page, "Dead letters").locator("code")).to_have_text("lb queue redrive QUEUE")  # Safe to paste.


def test_every_view_fits_a_phone_and_follows_the_systems_colours(tab, broker, lb):
    views = {
        "": ".plot",
        "topics": "tbody",
        f"topics/{LONG_NAME}": "[aria-label='hot keys']",
        f"topics/{LONG_NAME}/records": ".records",
        f"topics/{LONG_NAME}/tail": ".empty",
        "queues": "tbody",
        f"queues/{QUEUE}": ".records",
        "brokers": f"td:has-text('{broker.bootstrap}')",
        "no/such/view/%": ".empty",
    }
    # A card clips what overflows it, so that is looked for too.
    too_wide = """() => [document.documentElement, ...document.querySelectorAll(".card")]
        .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.ariaLabel ?? each.tagName)"""
    for address, last_to_load in views.items():
        page = tab.open(broker, address)
        expect(page.locator(last_to_load).first).to_be_visible()
        for summary in page.locator("summary").all():
            summary.dispatch_event("click")
        for width in (360, 960):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(too_wide) == [], (address, width)
    for scheme, colour in [("dark", "rgb(15, 18, 23)"), ("light", "rgb(245, 246, 248)")]:
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_a_thousand_groups_are_paged_filtered_and_sorted_by_keyboard(tab, broker, lb):
    def multiply(route):
        (row,) = [row for row in route.fetch().json() if row["group"] == "writers"]
        route.fulfill(body=json.dumps([row | {"group": f"group-{n}", "depth": n} for n in range(1000)]))

    tab.page.route("**/v1/lag", multiply)
    page = tab.open(broker)
    expect(page.locator(".pager")).to_contain_text("25 of 1,000")
    expect(page.locator("tbody tr")).to_have_count(25)
    page.get_by_role("searchbox").press_sequentially("group-9")
    page.get_by_role("button", name="Depth").press("Enter")
    page.get_by_role("button", name="Next").press("Enter")
    expect(cell(page, "Depth").first).to_have_text("974")
    expect(page.get_by_role("slider")).not_to_have_attribute("aria-valuemax", "0")
    expect(page.get_by_role("button", name="Next")).to_be_focused()  # Though the figures were refreshed.
    page.reload()
    expect(cell(page, "Depth").first).to_have_text("974")
    expect(page.locator(".pager")).to_contain_text("50 of 111")
    page.unroute_all(behavior="wait")


def test_the_tail_is_bounded_and_misses_nothing_over_a_pause_or_a_crash(tab, own_broker):
    def write(numbers):
        with connect(own_broker.bootstrap) as lb:
            lb.create_topic("live", exist_ok=True)
            send(lb, "live", [(None, n) for n in numbers])

    write([-1])
    page = tab.open(own_broker, "topics/live/tail")
    state = region(page, "Live tail").locator(".badge")
    expect(state).to_have_text("Following")
    write([0, 1])
    expect(values(page)).to_have_text(["1", "0"])
    page.get_by_role("button", name="Pause").click()
    expect(state).to_have_text("Paused")
    write([2])
    own_broker.kill()
    expect(page.locator(".freshness")).to_have_text("Stale")
    expect(values(page)).to_have_text(["1", "0"])
    page.get_by_role("button", name="Resume").click()
    expect(state).to_have_text("Interrupted")
    own_broker.start()
    write(range(3, 1200))
    expect(values(page)).to_have_text([str(n) for n in range(1199, 999, -1)])
    expect(region(page, "Live tail")).to_contain_text("1,200 records, the last 200 shown")
    tab.failed_requests.clear()


def test_a_new_user_is_told_what_to_run_and_then_when_figures_are_stale(tab, own_broker):
    tab.page.clock.install()
    for address, command in [("topics", "lb topic create"), ("queues", "lb queue put"), ("", "lb consume")]:
        page = tab.open(own_broker, address)
        expect(page.locator(".empty pre")).to_contain_text(command)
    with connect(own_broker.bootstrap) as lb:
        lb.create_topic("readings")
        fall_behind(lb, "readings", "writers", [(None, 1)])
    expect(page.locator("figcaption .depth b")).to_have_text("1")

    @contextmanager
    def stale_because(why):
        before = strokes(page)
        yield partial(expect(page.get_by_role("alert")).to_have_text, f"These figures are stale. {why}")
        expect(page.locator(".freshness")).to_have_text("Live")
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.locator(".plot .curve.age")).to_have_attribute("d", re.compile(f"(M[^M]*){{{before + 1}}}"))
        assert page.locator(".plot .gap").count() >= before

    with stale_because("The broker cannot be reached.") as expect_notice:
        own_broker.kill()
        expect_notice()
        expect(page).to_have_title(re.compile("^Stale"))
        own_broker.start()
    with stale_because("The broker is not answering.") as expect_notice:
        os.kill(own_broker.pid, signal.SIGSTOP)
        page.clock.run_for(7000)  # Every timer fires on the way, so this is no sleep.
        expect_notice()
        os.kill(own_broker.pid, signal.SIGCONT)
    with stale_because("This tab was asleep.") as expect_notice:
        os.kill(own_broker.pid, signal.SIGSTOP)  # Or the notice would be gone before it could be seen.
        page.clock.fast_forward("01:00")
        expect_notice()
        os.kill(own_broker.pid, signal.SIGCONT)
    tab.failed_requests.clear()


def test_the_overview_says_who_is_behind_and_charts_it(tab, broker, lb):
    """It comes late in the file, since the broker takes a while to call a group stalled."""
    page = tab.open(broker)
    row = page.get_by_role("row").filter(has_text="writers")
    expect(cell(row, "Depth")).to_have_text("119")
    expect(cell(row, "State")).to_have_text(re.compile("Stalled|Falling behind"), timeout=100_000)
    expect(cell(row, "Catch up")).to_have_text("never")
    expect(page.get_by_role("heading", level=1)).to_have_text(re.compile("stalled|falling behind"))
    row.get_by_role("link", name="writers").click()
    page.reload()
    expect(region(page, "Chart").get_by_role("heading")).to_have_text("writers on readings")
    expect(page.locator("figcaption .depth b")).to_have_text("119")
    expect(page.locator(".plot text.depth")).to_have_text(["0", "30", "60", "90", "120"])

    plot = page.get_by_role("slider")
    expect(plot).not_to_have_attribute("aria-valuemax", "0")
    plot.press("Home")
    expect(plot).to_have_attribute("aria-valuenow", "0")
    plot.press("ArrowRight")
    expect(plot).to_have_attribute("aria-valuenow", "1")
    expect(plot).to_have_attribute("aria-valuetext", re.compile("119 records"))
    plot.hover(position={"x": 5, "y": 50})
    expect(page.locator("figcaption time")).to_contain_text("no figures at")


def test_a_cluster_shows_its_lost_broker_and_the_partitions_that_miss_it(tab, tmp_path):
    with ClusterProcess(tmp_path, size=2, http_ports=[0]) as cluster:
        with connect(cluster.brokers[1].bootstrap) as lb:
            lb.create_topic("copied", replicas=2)
            lb.create_topic("single", partitions=2, replicas=1)
        cluster.brokers[2].kill()
        page = tab.open(cluster.brokers[1], "brokers")
        expect(page.get_by_role("heading", level=1)).to_have_text("1 of 2 brokers running")
        expect(cell(region(page, "Brokers"), "State")).to_have_text(["Running", "Down"])
        expect(region(page, "Under-replicated")).to_contain_text("copied")
        region(page, "Offline").get_by_role("link", name="single").click()
        expect(cell(page, "Leader").filter(has_text="Offline")).to_have_count(1)
        expect(region(page, "Hot keys")).to_contain_text("found no records")
        page.close()
    tab.failed_requests.clear()


def test_with_a_login_it_shows_what_the_user_may_see_and_says_what_not(browser, tmp_path):
    ca = Authority(tmp_path)
    arguments = [*WITH_AUTH["arguments"], *ca.flags(ca.issue("broker"))]
    login = {"username": "viewer", "password": "looking"}
    with (
        BrokerProcess(tmp_path / "data", http_port=0, arguments=arguments, env=WITH_AUTH["env"]) as broker,
        connect(broker.bootstrap, user="admin", password=ADMIN_PASSWORD, tls=ca.context()) as lb,
        raw_as(broker.bootstrap, tls=ca.context()) as admin,
        # Chromium takes authorities only from the system's store.
        browser.new_context(http_credentials=login, ignore_https_errors=True) as context,
    ):
        for topic in "shown", "described", "hidden":
            lb.create_topic(topic)
            fall_behind(lb, topic, "readers", [("key", f"in {topic}")])
        admin.call(user_request(*login.values()))
        lb.grant("viewer", "read", "describe-configs", topic="shown")
        lb.grant("viewer", "describe", topic="described")

        page = (tab := Tab(context.new_page())).open(broker)
        expect(page.get_by_text("Logged in as viewer. What this user may not see is left out.")).to_be_visible()
        expect(page.get_by_text("No groups or queues that you may see")).to_be_visible()
        tab.open(broker, "topics")
        expect(region(page, "All topics").locator("tbody a")).to_have_text(["described", "shown"])
        expect(cell(region(page, "All topics"), "Writes")).to_have_text(["may not see", "Open"])
        tab.open(broker, "topics/shown")
        expect(region(page, "Partitions")).to_be_visible()
        for address in "topics/described/records", "topics/described/tail", "topics/hidden", "brokers":
            tab.open(broker, "topics/shown/records")
            expect(page.get_by_text("in shown").first).to_be_visible()
            tab.open(broker, address)
            expect(page.get_by_text("You may not see this:")).to_be_visible()

        admin.call(user_request("viewer", "another"))
        expect(page.get_by_role("alert")).to_contain_text("Your login is no longer accepted")
        assert tab.faults == []
