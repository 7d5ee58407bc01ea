"""What the client raises."""

from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.refusal import Refusal, Why

MISSING_TOPIC = frozenset(
    {ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.UNKNOWN_TOPIC_ID, ErrorCode.INCONSISTENT_TOPIC_ID}
)
TOO_LARGE = frozenset({ErrorCode.MESSAGE_TOO_LARGE, ErrorCode.RECORD_LIST_TOO_LARGE})
NEVER_WRITTEN = MISSING_TOPIC | {ErrorCode.NOT_ENOUGH_REPLICAS}
"""The retriable answers to a Produce that leave no doubt."""
_DENIED_ON: dict[int, str] = {
    ErrorCode.TOPIC_AUTHORIZATION_FAILED: "the topic",
    ErrorCode.GROUP_AUTHORIZATION_FAILED: "the group",
    ErrorCode.CLUSTER_AUTHORIZATION_FAILED: "the cluster",
    ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "the transactional id",
}


class LogbrokerError(Exception):
    """The base of the client's errors. A bad argument is a plain ValueError or TypeError."""


class BrokerError(KafkaError, LogbrokerError):
    """The broker refused. `code` and `name` are Kafka's, such as 36 and `TOPIC_ALREADY_EXISTS`."""


class DeniedError(BrokerError):
    """The user lacks a right, which the message names. What was denied was not done, and is not tried again."""


class UnavailableError(LogbrokerError):
    """No broker could serve the call in time. A change that it asked for may or may not have been made."""


class LoginError(LogbrokerError):
    """The user or password is wrong, or only one end wants a login. The call that met this was not carried out."""


class DeliveryError(LogbrokerError):
    """Records were not acknowledged. If `in_doubt`, some may be stored all the same; otherwise none is."""

    def __init__(self, message: str, in_doubt: bool = False) -> None:
        super().__init__(message)
        self.in_doubt = in_doubt


class RefusedError(DeliveryError):
    """The broker turned good records away. `reason` is its own words, and `retry_after` its estimate in seconds.

    It is `in_doubt` only if some attempt other than the refused one got no clear answer.
    """

    def __init__(
        self,
        message: str,
        in_doubt: bool = False,
        why: Why = "overload",
        reason: str = "",
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message, in_doubt)
        self.why = why
        self.reason = reason
        self.retry_after = retry_after


class TransactionAbortedError(LogbrokerError):
    """Nothing of the transaction took effect, or ever will. It is safe to run again."""


class FencedError(LogbrokerError):
    """A newer producer has the transactional id. This one's open transaction is aborted, and it must stop."""


class TransactionInDoubtError(LogbrokerError):
    """The commit got no clear answer. The transaction took effect whole or not at all, so a rerun may repeat it."""


class SpoolError(LogbrokerError):
    """The spool is in use, full, damaged or of a newer format, or its disk has failed."""


class TurnedAwayError(BrokerError):
    """A broker's answer to one attempt, and so the cause of a RefusedError."""

    def __init__(self, subject: str, refusal: Refusal) -> None:
        super().__init__(refusal.code, f"{subject}: {refusal.message}")
        self.refusal = refusal


class JobError(LogbrokerError):
    """The handler of a call raised. `type` is the name of its exception's class, and `message` is its text."""

    def __init__(self, type: str, message: str) -> None:
        super().__init__(type, message)
        self.type = type
        self.message = message

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


class CallTimeoutError(LogbrokerError, TimeoutError):
    """No result came in time. The job may still run."""


class Reject(Exception):
    """For a handler to raise: its job becomes a dead letter at once, whatever attempts it has left."""


class _RecordError(LogbrokerError):
    def __init__(self, topic: str, partition: int, offset: int, problem: str) -> None:
        super().__init__(topic, partition, offset, problem)
        self.topic = topic
        self.partition = partition
        self.offset = offset

    def __str__(self) -> str:
        return "topic {}, partition {}, offset {}: {}".format(*self.args)


class DecodeError(_RecordError):
    """A record's key or value is not what it claims to be. Its bytes are still in `raw_key` and `raw_value`."""


class OffsetOutOfRangeError(_RecordError):
    """The log does not hold the next offset to read. Reading again accepts that, and goes on from the nearest one."""


def check(code: int, subject: str, message: str | None = None, needs: str = "a right") -> None:
    """Raises for a reply's error code. `subject` is what was asked about, such as "topic orders".

    `needs` is the operation to name in a denial, as many replies have no room for words.
    """
    if code:
        raise refusal(code, subject, message, needs)


def as_said(code: int, message: str) -> BrokerError:
    return (DeniedError if code in _DENIED_ON else BrokerError)(code, message)


def refusal(code: int, subject: str, message: str | None = None, needs: str = "a right") -> BrokerError:
    if code in _DENIED_ON:
        is_ours = message and " lacks " in message
        return DeniedError(code, message if is_ours else f"{subject}: this user lacks {needs} on {_DENIED_ON[code]}")
    if code in MISSING_TOPIC or code == ErrorCode.GROUP_ID_NOT_FOUND:
        return BrokerError(code, f"{subject} does not exist")
    if code == ErrorCode.TOPIC_ALREADY_EXISTS and "already exists" in (message or "already exists"):
        return BrokerError(code, f"{subject} already exists")
    return BrokerError(code, f"{subject}: {message or KafkaError(code).message}")


def undelivered(message: str, in_doubt: bool, cause: BaseException | None) -> DeliveryError:
    """The kind of error that suits the cause. Each caller gets a new one, as raising it adds to its traceback."""
    if isinstance(cause, TurnedAwayError):
        said = cause.refusal
        error: DeliveryError = RefusedError(message, in_doubt, said.why, said.detail, said.retry_after_s)
    else:
        error = DeliveryError(message, in_doubt)
    error.__cause__ = cause
    return error


def deleted(topic: str) -> BrokerError:
    """For a topic that was there, though another may have its name by now."""
    return BrokerError(ErrorCode.UNKNOWN_TOPIC_ID, f"topic {topic} was deleted")


def in_use(group: str) -> BrokerError:
    return BrokerError(ErrorCode.NON_EMPTY_GROUP, f"group {group} still has members")


def is_transient(error: LogbrokerError) -> bool:
    """Whether the same request may succeed a moment later."""
    return isinstance(error, UnavailableError) or (isinstance(error, BrokerError) and error.retriable)


def has_code(error: BaseException | None, *codes: int) -> bool:
    return isinstance(error, BrokerError) and error.code in codes
