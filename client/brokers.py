"""Making logbroker's own calls, which Apache Kafka does not serve."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from logbroker.client.cluster import Cluster
from logbroker.client.errors import BrokerError, UnavailableError, as_said
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.own import OwnCall, OwnRequest, OwnResponse

T = TypeVar("T")


async def ask(cluster: Cluster, call: OwnCall[T]) -> T:
    """Only a time-out is tried again. Kafka's other retriable codes are verdicts here, which waiting won't change."""

    async def attempt() -> T | BrokerError:
        try:
            return await answer_to(call, cluster.call_any)
        except BrokerError as error:
            if error.code == ErrorCode.REQUEST_TIMED_OUT:
                raise
            return error

    if isinstance(outcome := await cluster.retry(attempt), BrokerError):
        raise outcome
    return outcome


async def answer_to(call: OwnCall[T], send: Callable[[OwnRequest], Awaitable[OwnResponse]]) -> T:
    """One attempt, with the client's own errors."""
    try:
        return call.result(await send(call.request()))
    except MalformedMessage as error:
        raise UnavailableError(f"the broker's reply cannot be read: {error}") from error
    except KafkaError as error:
        if error.code == ErrorCode.UNSUPPORTED_VERSION:
            raise BrokerError(error.code, "the broker is not logbroker, or is too old for this call") from None
        raise as_said(error.code, error.message) from None
