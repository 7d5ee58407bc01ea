"""The Java share consumer as a worker, both stock consumers through a failover, and Kafka's share-group tool."""

from collections import Counter

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from logbroker.wire import queue_calls as calls
from logbroker.wire.messages.groups import FindCoordinatorRequest
from tests.clients.crew import CONFLUENT, Crew
from tests.clients.test_share_consumers import *  # noqa: F403
from tests.support import peers
from tests.support.cluster import ClusterProcess
from tests.support.kafka import java_command, table
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until


@pytest.fixture
def program():
    return java_command("ShareWorker", peers.java_client_classpath())


def test_a_renewed_lock_outlasts_the_visibility_timeout(crew):
    crew.create({calls.VISIBILITY_MS: 2500})
    crew.put("renew:")
    crew.hire("a")
    (accepted,) = crew.await_entries("accepted", 1)
    assert accepted.time_ms - crew.entries("took")[0].time_ms > 2500
    assert {each.attempt for each in crew.entries("took")} == {1}


def test_no_job_is_lost_or_comes_back_when_a_broker_that_leads_and_coordinates_is_killed(tmp_path, program):
    with ClusterProcess(tmp_path) as cluster, Crew(cluster.bootstrap, tmp_path, program) as crew:
        admin = AdminClient({"bootstrap.servers": cluster.bootstrap, "log_level": 2})
        wait_until(lambda: len(admin.list_topics(timeout=10).brokers) == 3, "the brokers to meet")
        admin.create_topics([NewTopic(crew.queue, 3)])[crew.queue].result()
        crew.create({calls.VISIBILITY_MS: 3000, calls.ATTEMPTS: 100})
        crew.hire("java")
        crew.hire("confluent", CONFLUENT)
        crew.await_workers(2)
        with RawConnection(cluster.brokers[1].bootstrap) as connection:
            victim = connection.call(FindCoordinatorRequest(key=crew.queue), 3).node_id
        assert victim in {each.leader for each in admin.list_topics(timeout=10).topics[crew.queue].partitions.values()}
        values = [f"slow:{number}" for number in range(900)]
        spread = {"sticky.partitioning.linger.ms": 0, "enable.idempotence": True}
        crew.put(*values[:600], settings=spread)
        crew.await_entries("accepted", 100)

        cluster.brokers[victim].kill()
        crew.bootstrap = ",".join(each.bootstrap for node, each in cluster.brokers.items() if node != victim)
        crew.put(*values[600:], settings=spread)
        crew.await_settled()
        crew.put(*(later := [f"slow:later-{number}" for number in range(150)]), settings=spread)
        crew.await_settled()
        crew.dismiss_all()

        took, accepted = crew.entries("took"), crew.entries("accepted")
        assert {each.value for each in took} == {*values, *later}
        assert max(Counter((each.value, each.attempt) for each in took).values()) == 1
        last_attempt = {each.value: each.attempt for each in sorted(took, key=lambda each: each.attempt)}
        assert [each for each in accepted if each.attempt != last_attempt[each.value]] == []
        assert {each.worker for each in accepted if each.value in later} == {"java", "confluent"}
        assert "Traceback" not in cluster.log


def test_the_share_group_tool(crew, tool):
    name, on = crew.queue, f"share-groups --group {crew.queue}"
    crew.create()
    assert (name, "Empty") in table(tool("share-groups --list --state"), "GROUP", "STATE")
    crew.put("accept:0", "accept:1")
    crew.hire("mailer", CONFLUENT)
    crew.await_settled()
    crew.put("hang:2", "accept:3")
    crew.await_entries("took", 3)

    assert table(tool(f"{on} --describe --members"), "CLIENT-ID", "ASSIGNMENT") == [("mailer", f"{name}:0")]
    assert tool(f"{on} --describe --state").split()[-2:] == ["Stable", "1"]
    assert table(tool(f"{on} --describe --offsets"), "TOPIC", "START-OFFSET", "LAG") == [(name, "2", "2")]
    assert "not EMPTY" in tool(f"{on} --delete", check=False)
    crew.dismiss_all()

    tool(f"{on} --reset-offsets --topic {name} --to-earliest --execute")
    tool(f"configs --alter --group {name} --add-config {calls.RATE}=100,share.isolation.level=read_committed")
    assert f"{calls.RATE}=100" in tool("configs --describe --entity-type groups")
    assert tool(f"console-share-consumer --topic {name} --group {name} --max-messages 4").split() == [
        *("accept:0", "accept:1", "hang:2", "accept:3")
    ]
    tool(f"{on} --delete-offsets --topic {name}")
    assert crew.ask(calls.FindQueues(name))[0].lanes == []
    tool(f"{on} --delete")
    assert name not in tool("groups --list")
