"""Our own calls. They share one API key, and each has a name and a CBOR body."""

from typing import ClassVar, Generic, TypeVar, cast, get_args

import msgspec

from logbroker.wire import cbor
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.errors import KafkaError
from logbroker.wire.schema import Api, Batches, Int16, Message, Request, Spliced

BODY_VERSION = 1
T = TypeVar("T")
ResultT = TypeVar("ResultT")


class OwnResponse(Message):
    error_code: Int16 = 0
    error_message: str | None = None
    body: bytes = b""
    batches: list[Batches | Spliced] = []


class OwnRequest(Request[OwnResponse]):
    api = Api(key=19522, oldest=0, newest=0, flexible_since=0)  # "LB", and far past Kafka's own.

    name: str = ""
    body: bytes = b""


class OwnCall(msgspec.Struct, Generic[ResultT], omit_defaults=True):
    """A field with a default can be added freely: a reader ignores those that it does not know."""

    name: ClassVar[str]

    def request(self) -> OwnRequest:
        return OwnRequest(self.name, cbor.pack(self, BODY_VERSION))

    def result(self, response: OwnResponse) -> ResultT:
        """Raises KafkaError if the call was refused."""
        if response.error_code:
            raise KafkaError(response.error_code, response.error_message)
        return cast(ResultT, read_body(response.body, get_args(vars(type(self))["__orig_bases__"][0])[0]))


def read_body(body: bytes, kind: type[T]) -> T:
    try:
        return cbor.unpack(body, kind, BODY_VERSION)
    except (ValueError, cbor.NewerFormat) as error:
        raise MalformedMessage(f"the body of one of our own calls: {error}") from None


def respond(result: object) -> OwnResponse:
    return OwnResponse(body=cbor.pack(result, BODY_VERSION))
