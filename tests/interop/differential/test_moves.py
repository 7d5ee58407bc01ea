"""Reassignments and elections, as far as one broker can show them, and our own API key."""

from logbroker.wire.admin_calls import Status
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.moves import AlterPartitionReassignmentsRequest as Alter
from logbroker.wire.messages.moves import ElectLeadersRequest as Elect
from logbroker.wire.messages.moves import ListPartitionReassignmentsRequest as List
from logbroker.wire.own import OwnRequest
from tests.interop.differential.harness import CLOSED, Deliberate, every_version


@every_version(Alter)
def test_a_reassignment_is_checked(both):
    name = both.create_topic(partitions=2).name

    def codes(topic, *partitions, **options):
        request = Alter(topics=[Alter.Topic(topic, [Alter.Partition(*each) for each in partitions])], **options)
        return [partition.error_code for partition in both.call(request).responses[0].partitions]

    assert codes(name, (0, [1]), (1, None)) == [0, ErrorCode.NO_REASSIGNMENT_IN_PROGRESS]
    assert codes(name, (0, [1]), (0, [1]), allow_replication_factor_change=False) == [0, 0]
    for replicas in ([], [2], [1, 1], [1, 2], [-1]):
        assert codes(name, (0, replicas)) == [ErrorCode.INVALID_REPLICA_ASSIGNMENT]
    assert codes(name, (2, [1]), (-1, None)) == [ErrorCode.UNKNOWN_TOPIC_OR_PARTITION] * 2
    assert codes(both.name("missing"), (0, [1])) == [ErrorCode.UNKNOWN_TOPIC_OR_PARTITION]
    assert codes(name) == both.call(Alter()).responses == []


@every_version(List)
def test_only_what_moves_is_listed(both):
    named = [List.Topic(both.create_topic().name, [0, 5]), List.Topic(both.name("missing"), [0])]
    for topics in (None, [], named):
        assert both.call(List(topics=topics)).topics == []


@every_version(Elect)
def test_a_partition_that_is_well_led_needs_no_election(both):
    name = both.create_topic().name
    topics = [Elect.Topic(name, [0, 1, -1]), Elect.Topic(both.name("missing"), [0]), Elect.Topic(both.name("none"))]

    def own(reply):
        reply.replica_election_results = [each for each in reply.replica_election_results if each.topic == name]
        return reply

    for kind in (0, 1):
        results = both.call(Elect(kind, topics)).replica_election_results
        codes = [partition.error_code for topic in results for partition in topic.partition_result]
        assert codes == [ErrorCode.ELECTION_NOT_NEEDED, *[ErrorCode.UNKNOWN_TOPIC_OR_PARTITION] * 3]
        assert both.call(Elect(kind, None), narrow=own).replica_election_results[0].partition_result == []
        assert both.call(Elect(kind, [])).replica_election_results == []


@every_version(Elect, since=1)
def test_an_unknown_kind_of_election_is_refused(both):
    assert both.call(Elect(2, [Elect.Topic(both.create_topic().name, [0])])).error_code == ErrorCode.INVALID_REQUEST
    assert both.call(Elect(-1, None)).error_code == ErrorCode.INVALID_REQUEST


@every_version(OwnRequest)
def test_only_we_answer_our_own_calls(both):
    answered = Deliberate("own-calls", reply=(CLOSED, lambda mine: mine is not CLOSED))
    assert [broker.id for broker in Status().result(both.call(Status().request(), differs=answered)).brokers] == [1]
    assert both.connect().call(OwnRequest("unheard-of"), differs=answered).error_code == ErrorCode.UNSUPPORTED_VERSION
