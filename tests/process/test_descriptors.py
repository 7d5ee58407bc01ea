"""A broker under the usual limit of 1,024 open files."""

from contextlib import ExitStack

import pytest

from logbroker.wire.messages.cluster import MetadataRequest
from logbroker.wire.messages.produce import ProduceRequest
from tests.support.local import BY_NAME, batch_of, create_request, fetch_request, values_in
from tests.support.process import BrokerProcess
from tests.support.raw import RawConnection


def write_everywhere(connection, partitions, text):
    data = [ProduceRequest.Partition(index, batch_of(b"%s %d" % (text, index))) for index in range(partitions)]
    response = connection.call(
        ProduceRequest(None, -1, 60_000, [ProduceRequest.Topic("t", partition_data=data)]), BY_NAME
    )
    assert {answer.error_code for answer in response.responses[0].partition_responses} == {0}


@pytest.mark.lengthy
def test_2000_partitions_are_written_recovered_and_read(tmp_path):
    with BrokerProcess(tmp_path, max_open_files=1024) as broker:
        with RawConnection(broker.bootstrap, timeout=90) as connection:
            assert connection.call(create_request("t", 2000)).topics[0].error_code == 0
            write_everywhere(connection, 2000, b"before")
        broker.kill()
        broker.start()
        with RawConnection(broker.bootstrap, timeout=90) as connection:
            write_everywhere(connection, 2000, b"after")
            answers = (
                connection.call(fetch_request("t", dict.fromkeys(range(2000), 0)), BY_NAME).responses[0].partitions
            )
        assert [values_in(a.records) for a in answers] == [[b"before %d" % i, b"after %d" % i] for i in range(2000)]
        assert broker.stop(timeout_s=90) == 0
        assert "ERROR" not in broker.log


def test_connections_cannot_take_the_descriptors_that_the_logs_need(tmp_path):
    with BrokerProcess(tmp_path, max_open_files=256) as broker, ExitStack() as stack:
        connections = [stack.enter_context(RawConnection(broker.bootstrap)) for _ in range(300)]
        with pytest.raises(ConnectionError):
            connections[-1].call(MetadataRequest())
        assert connections[0].call(create_request("t", 200)).topics[0].error_code == 0
        write_everywhere(connections[0], 200, b"crowded")
        assert broker.log.count("refusing new connections") == 1
