"""ACLs, and who is denied what, beside Kafka's StandardAuthorizer."""

from contextlib import suppress
from itertools import product
from types import SimpleNamespace

import pytest
from msgspec.structs import astuple, replace

from logbroker.wire.acls import CLUSTER_NAME, Entry, Filter, Operation, Pattern, Permission, Resource
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.acls import CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest
from logbroker.wire.messages.cluster import DescribeClusterRequest, MetadataRequest
from logbroker.wire.messages.groups import FindCoordinatorRequest
from logbroker.wire.messages.logins import AlterUserScramCredentialsRequest
from logbroker.wire.messages.logins import DescribeUserScramCredentialsRequest as DescribeUsers
from logbroker.wire.messages.offsets import OffsetCommitRequest
from logbroker.wire.messages.produce import InitProducerIdRequest
from logbroker.wire.messages.share_offsets import AlterShareGroupOffsetsRequest
from logbroker.wire.messages.topics import DeleteTopicsRequest
from tests.access import samples
from tests.access.samples import codes_in, denials_in
from tests.interop.differential.harness import Deliberate, every_version
from tests.support.kafka import KafkaProcess, run_tool
from tests.support.local import ADMIN_PASSWORD
from tests.support.logins import WITH_AUTH, raw_as, upsertion
from tests.support.process import BrokerProcess
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until

TOPIC, GROUP, ID, CLUSTER = Resource.TOPIC, Resource.GROUP, Resource.TRANSACTIONAL_ID, Resource.CLUSTER
NO_BLANKS = Deliberate("no-blank-users", results=(lambda results: [each.user for each in results] == [""], []))
TOPIC_DENIED = ErrorCode.TOPIC_AUTHORIZATION_FAILED
ALLOW, DENY = Permission.ALLOW, Permission.DENY


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin;User:ANONYMOUS",
        "offsets.topic.num.partitions": "1",
        "share.coordinator.state.topic.num.partitions": "1",
        "transaction.state.log.num.partitions": "1",
    }
    with KafkaProcess(tmp_path_factory.mktemp("kafka"), settings=settings, scram=True) as process:
        with RawConnection(process.bootstrap) as raw:
            raw.call(AlterUserScramCredentialsRequest(upsertions=[upsertion("admin", ADMIN_PASSWORD)]))
        yield SimpleNamespace(port=process.scram_port, bootstrap=f"127.0.0.1:{process.scram_port}")


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("ours") / "data", **WITH_AUTH) as process:
        yield process


@pytest.fixture
def log_in(kafka, ours):
    def log_in(both, user):
        def attempt(broker):
            with suppress(PermissionError):  # Kafka hears of a new user after it has replied.
                return raw_as(broker.bootstrap, user, ADMIN_PASSWORD)

        for side, broker in zip(both.sides, (kafka, ours), strict=True):
            side.connection = both.enter_context(wait_until(lambda b=broker: attempt(b), f"{user} to be known"))
        return both

    return log_in


@pytest.fixture
def admin(both, log_in):
    return log_in(both, "admin")


@pytest.fixture
def user_with(admin, log_in):
    """Connections of a new user, once its ACLs are in force. Each ACL is all of an `Entry` but the principal."""

    def make(word, acls):
        name = admin.name(word)
        entries = [Entry(kind, named, pattern, f"User:{name}", *rest) for kind, named, pattern, *rest in acls]
        store(admin, entries, Filter(principal=f"User:{name}"))
        admin.call(AlterUserScramCredentialsRequest(upsertions=[upsertion(name, ADMIN_PASSWORD)]))
        return log_in(admin.connect(), name)

    return make


def creating(entries):
    return CreateAclsRequest([CreateAclsRequest.Creation(*each) for each in entries])


def in_order(reply):
    for resource in getattr(reply, "resources", ()):
        resource.acls.sort(key=astuple)
    for result in getattr(reply, "filter_results", ()):
        result.matching_acls.sort(key=lambda match: astuple(match)[2:])
    getattr(reply, "resources", []).sort(key=lambda each: astuple(each)[:3])
    return reply


def store(admin, entries, of_them):
    if entries:
        assert codes_in(admin.call(creating(map(astuple, entries)))) == []
    is_whole = lambda reply: sum(len(each.acls) for each in reply.resources) == len(set(entries))  # noqa: E731
    admin.until(DescribeAclsRequest(*astuple(of_them)), is_whole, narrow=in_order)


def some_entries(admin):
    names = [(admin.name("ab"), Pattern.LITERAL), (admin.name("a"), Pattern.PREFIXED), ("*", Pattern.LITERAL)]
    sayings = [("*", Operation.READ, ALLOW), ("10.0.0.1", Operation.ALL, DENY)]
    principal = f"User:{admin.name('ann')}"
    entries = [Entry(kind, *name, principal, *said) for kind, name, said in product((TOPIC, GROUP), names, sayings)]
    store(admin, entries + entries[:1], Filter(principal=principal))
    return Filter(principal=principal)


@every_version(DescribeAclsRequest)
def test_filters(admin):
    own, counts = some_entries(admin), set()
    names = None, admin.name("ab"), admin.name("a"), admin.name("abc"), "*"
    narrower = {}, {"resource": TOPIC}, {"host": "*"}, {"operation": Operation.ALL}, {"permission": ALLOW}
    for name, pattern, more in product(names, Pattern, narrower):
        asked = DescribeAclsRequest(*astuple(replace(own, name=name, pattern=pattern, **more)))
        counts.add(sum(len(each.acls) for each in admin.call(asked, narrow=in_order).resources))
    assert counts >= {0, 2, 4, 12}


@every_version(DeleteAclsRequest)
def test_deleting(admin):
    own = some_entries(admin)
    wanted = [replace(own, resource=TOPIC, name=admin.name("abc"), pattern=Pattern.MATCH), replace(own, name="none")]
    wanted.append(replace(own, resource=GROUP, host="*"))
    request = DeleteAclsRequest([DeleteAclsRequest.Filter(*astuple(each)) for each in wanted])
    assert [len(each.matching_acls) for each in admin.call(request, narrow=in_order).filter_results] == [4, 0, 3]
    admin.until(DescribeAclsRequest(*astuple(own)), lambda reply: len(reply.resources) == 4, narrow=in_order)


@every_version(CreateAclsRequest)
def test_what_is_no_acl(admin):
    good = Entry(TOPIC, admin.name("t"), Pattern.LITERAL, "User:ann", "*", Operation.READ, ALLOW)
    for fault in {"name": ""}, {"resource": CLUSTER}, {"principal": "ann"}, {"principal": ""}:
        reply = admin.call(creating([astuple(replace(good, **fault)), astuple(good)]))
        assert [each.error_code for each in reply.results] == [ErrorCode.INVALID_REQUEST, 0]
    idle = Deliberate("no-idle-acls", error_code=(0, ErrorCode.INVALID_REQUEST), error_message=("", None))
    for fault in {"principal": "Group:ann"}, {"host": "example.org"}:
        admin.call(creating([astuple(replace(good, **fault))]), differs=idle)


def test_verdicts_on_names_patterns_hosts_and_implied_operations(admin, user_with):
    names = [admin.create_topic(word).name for word in ("a", "ab", "abc", "b")]
    a, ab, abc, b = names
    literal, prefixed, seen = Pattern.LITERAL, Pattern.PREFIXED, set()
    cases = [[(TOPIC, a, prefixed, "*", each, ALLOW)] for each in Operation if Operation.ALL <= each <= 11]
    cases += [
        [(TOPIC, "*", literal, "*", Operation.ALL, ALLOW), (TOPIC, ab, prefixed, "*", Operation.READ, DENY)],
        [(TOPIC, "*", literal, "*", Operation.READ, ALLOW), (TOPIC, ab, literal, "*", Operation.DESCRIBE, DENY)],
        [(TOPIC, abc, literal, "*", Operation.ALL, ALLOW), (TOPIC, a, prefixed, "*", Operation.ALL, DENY)],
        [
            (TOPIC, a, literal, "127.0.0.1", Operation.WRITE, ALLOW),
            (TOPIC, b, literal, "10.0.0.1", Operation.ALL, ALLOW),
        ],
        [(TOPIC, a, prefixed, "*", Operation.WRITE, ALLOW), (TOPIC, "*", literal, "127.0.0.1", Operation.WRITE, DENY)],
        [(TOPIC, "*", prefixed, "*", Operation.ALL, ALLOW), (GROUP, a, literal, "*", Operation.ALL, ALLOW)],
        [(CLUSTER, CLUSTER_NAME, literal, "*", Operation.ALTER, ALLOW)],
        [(TOPIC, a, literal, "*", Operation.DESCRIBE, ALLOW), (TOPIC, a, literal, "*", Operation.ALTER_CONFIGS, ALLOW)],
    ]
    for number, acls in enumerate(cases):
        user = user_with(f"user{number}", acls)
        reply = user.call(MetadataRequest([MetadataRequest.Topic(name=name) for name in names], False, True, True), 10)
        seen |= {topic.topic_authorized_operations for topic in reply.topics}
        user.call(DescribeClusterRequest(True))
        assert len({frozenset(denials_in(side.call(InitProducerIdRequest()))) for side in user.sides}) == 1, acls
    assert len(seen) >= 9


def covering(queue, topic):
    kind = AlterShareGroupOffsetsRequest
    return kind(queue, [kind.Topic(topic, [kind.Partition(0, 0)])])


def furnish(admin):
    names = samples.Names(admin.create_topic("secret-topic").topic_id, admin.prefix)
    kind = OffsetCommitRequest
    for key_type, side in product((0, 1), admin.sides):
        finding = FindCoordinatorRequest(key_type=key_type, coordinator_keys=["any"])
        wait_until(lambda side=side, finding=finding: not codes_in(side.call(finding)), "a coordinator")
    commit = kind(names.group, topics=[kind.Topic(names.topic, names.topic_id, [kind.Partition(0, 0)])])
    admin.until(commit, lambda reply: not codes_in(reply))
    admin.until(covering(names.queue, names.topic), lambda reply: not codes_in(reply))
    admin.until(InitProducerIdRequest(names.transactional_id, 60_000), lambda reply: not codes_in(reply))
    return names


def without_id_0(reply):
    """It is the field's default, which would pass for the id of Kafka's first producer."""
    for each in getattr(reply, "transaction_states", ()):
        each.producer_id = each.producer_id or -1
    return reply


def test_every_version_of_every_request_is_denied_in_the_same_words(admin, user_with):
    names, user, faults = furnish(admin), user_with("nobody", []), []
    by_id = [
        MetadataRequest([MetadataRequest.Topic(names.topic_id, None)]),
        DeleteTopicsRequest([DeleteTopicsRequest.Topic(None, names.topic_id)], [], 30_000),
    ]
    for request in [*samples.requests(names), *samples.listings(), *by_id]:
        for version in range(request.api.newest if request in by_id else request.api.oldest, request.api.newest + 1):
            try:
                user.call(
                    request,
                    version,
                    differs=NO_BLANKS if isinstance(request, DescribeUsers) else (),
                    narrow=without_id_0,
                )
            except AssertionError as error:
                faults.append(f"{type(request).__name__} v{version}: {error}".partition("\nKafka:")[0])
    assert not faults, "\n".join(faults)


# Rights that no one request needs together share a run.
ALL_BUT = [
    "topic:describe", "topic:read", "topic:write", "group:describe", "group:read", "topic:create+group:delete",
    "topic:delete+transactional-id:write", "topic:alter+transactional-id:describe",
    "topic:describe-configs+group:alter-configs", "topic:alter-configs+group:describe-configs",
]  # fmt: skip
ONLY = ["describe+create", "alter", "delete+describe-configs", "alter-configs+idempotent-write"]
RESOURCES = {each.word: each for each in Resource}
OPERATIONS = {each.word: each for each in Operation}


def other_denials(user, names):
    """The requests for which they differ, with Kafka's and ours."""
    outcomes = ((type(r).__name__, *(denials_in(side.call(r)) for side in user.sides)) for r in samples.requests(names))
    return [(name, kafkas, ours) for name, kafkas, ours in outcomes if kafkas != ours]


@pytest.mark.parametrize("denied", ALL_BUT)
def test_the_same_requests_need_a_right(admin, user_with, denied):
    names = furnish(admin)
    acls = [(kind, admin.prefix, Pattern.PREFIXED, "*", Operation.ALL, ALLOW) for kind in (TOPIC, GROUP, ID)]
    for resource, word in (each.split(":") for each in denied.split("+")):
        acls.append((RESOURCES[resource], admin.prefix, Pattern.PREFIXED, "*", OPERATIONS[word], DENY))
    # We show a queue's topics even while no member has them.
    stricter = ["ShareGroupDescribeRequest"] * (denied == "topic:describe")
    assert other_denials(user_with("user", acls), names) == [(each, set(), {TOPIC_DENIED}) for each in stricter]


@pytest.mark.parametrize("words", ONLY)
def test_the_same_requests_are_opened_by_a_right_to_the_cluster(admin, user_with, words):
    names = furnish(admin)
    acls = [(CLUSTER, CLUSTER_NAME, Pattern.LITERAL, "*", OPERATIONS[word], ALLOW) for word in words.split("+")]
    assert other_denials(user_with("user", acls), names) == []


def test_no_right_makes_a_follower(admin, user_with):
    names = furnish(admin)
    user = user_with("user", [(CLUSTER, CLUSTER_NAME, Pattern.LITERAL, "*", Operation.CLUSTER_ACTION, ALLOW)])
    (request,) = (each for each in samples.requests(names) if getattr(each, "replica_state", None))
    codes = ErrorCode.NOT_LEADER_OR_FOLLOWER, TOPIC_DENIED
    user.call(request, 12, differs=Deliberate("no-follower-rights", error_code=codes, aborted_transactions=(None, [])))


def test_a_queue_takes_a_topic_only_from_one_who_may_write_its_dead_letters(admin, user_with):
    names = furnish(admin)
    user = user_with(
        "user", [(kind, admin.prefix, Pattern.PREFIXED, "*", Operation.READ, ALLOW) for kind in (TOPIC, GROUP)]
    )
    outcomes = (
        lambda kafkas: not codes_in(kafkas),
        lambda ours: codes_in(ours) == [TOPIC_DENIED],
    )
    user.call(covering(admin.name("new"), names.topic), differs=Deliberate("rights-of-queues", reply=outcomes))


def test_kafkas_tool_adds_lists_and_removes(ours, tmp_path):
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    login = f'{module} required username="admin" password="{ADMIN_PASSWORD}";'
    (config := tmp_path / "admin.properties").write_text(
        f"security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-256\nsasl.jaas.config={login}\n"
    )

    def tool(*arguments):
        return run_tool("acls", "--bootstrap-server", ours.bootstrap, "--command-config", config, *arguments).stdout

    def stored():
        with raw_as(ours.bootstrap) as raw:
            reply = raw.call(DescribeAclsRequest(*astuple(Filter(principal="User:tool"))))
        return {(each.resource_name, each.pattern_type, acl.operation) for each in reply.resources for acl in each.acls}

    rights = "--allow-principal", "User:tool", "--producer", "--topic", "tool.", "--resource-pattern-type", "prefixed"
    tool("--add", *rights)
    assert stored() == {("tool.", Pattern.PREFIXED, OPERATIONS[word]) for word in ("write", "describe", "create")}
    listed = tool("--list", "--topic", "tool.x", "--resource-pattern-type", "match", "--principal", "User:tool")
    assert "principal=User:tool, host=*, operation=WRITE, permissionType=ALLOW" in listed
    tool("--remove", "--force", *rights)
    assert stored() == set()
