"""The reply to a Produce request, until its batches are as safe as it asked."""

from collections.abc import Callable

import trio

from logbroker.partition.validation import RecordsRefused
from logbroker.replication.leader import Leader
from logbroker.server.call import Awaited
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.produce import ProduceRequest, ProduceResponse

_ONE_REPLICA_TIMEOUT_S = 30
_WITHOUT_LOG_START = {ErrorCode.CORRUPT_MESSAGE, ErrorCode.MESSAGE_TOO_LARGE}

Written = tuple[Leader, int, ProduceResponse.Partition]
"""With the offset after the batch."""


class Acknowledgement(Awaited):
    __slots__ = "_is_for_leader_alone", "_response", "_wake", "_watchers", "_written"

    def __init__(self, request: ProduceRequest, response: ProduceResponse, written: list[Written]) -> None:
        self._response, self._written, self._is_for_leader_alone = response, written, request.acks == 1
        self._watchers: dict[Callable[[], object], None] | None = None
        timeout_s = request.timeout_ms / 1000
        # Kafka spends the request's time-out on other replicas only, so a short one must not cut off our own sync.
        if timeout_s < _ONE_REPLICA_TIMEOUT_S and (
            self._is_for_leader_alone or not any(leader.followers.progress for leader, _, _ in written)
        ):
            timeout_s = _ONE_REPLICA_TIMEOUT_S
        self.deadline = trio.current_time() + timeout_s

    def poll(self, wake: Callable[[], object]) -> ProduceResponse | None:
        self.close()
        while self._written:
            leader, next_offset, answer = self._written[-1]
            try:
                if not (leader.is_safe_here if self._is_for_leader_alone else leader.is_committed)(next_offset):
                    if trio.current_time() >= self.deadline:
                        raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, "the records are written, but not yet committed")
                    self._wake = wake
                    self._watchers = leader.own_watchers if self._is_for_leader_alone else leader.watchers
                    self._watchers[wake] = None
                    return None
            except KafkaError as error:
                refuse(answer, error)
            self._written.pop()
        return self._response

    def close(self) -> None:
        if self._watchers is not None:
            del self._watchers[self._wake]
            self._watchers = None


def refuse(answer: ProduceResponse.Partition, error: KafkaError) -> None:
    answer.error_code, answer.error_message = error.code, error.message
    answer.base_offset = answer.log_append_time_ms = -1
    if error.code in _WITHOUT_LOG_START:
        answer.log_start_offset = -1
    if isinstance(error, RecordsRefused):
        answer.record_errors = [ProduceResponse.RecordError(at, fault.message) for at, fault in error.faults.items()]
