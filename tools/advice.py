"""The second line of an error: what to do about each of the client's."""

from collections.abc import Mapping

from logbroker.client.connection import HAS_NO_LOGINS, MAY_WANT_TLS, WANTS_LOGIN
from logbroker.client.errors import BrokerError, DeniedError, LoginError, RefusedError, UnavailableError
from logbroker.client.tls import FAILED as TLS_FAILED
from logbroker.wire.errors import ErrorCode

_LIST_TOPICS = "See `lb topic list`, or make it with `lb topic create`."
USUAL_ADVICE: dict[int, str] = {
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION: _LIST_TOPICS,
    ErrorCode.UNKNOWN_TOPIC_ID: _LIST_TOPICS,
    ErrorCode.TOPIC_ALREADY_EXISTS: "Choose another name, or look at it with `lb topic describe`.",
    ErrorCode.INVALID_TOPIC_EXCEPTION: "A topic's name is 1 to 249 letters, digits, dots, underscores and hyphens.",
    ErrorCode.GROUP_ID_NOT_FOUND: "See `lb group list`.",
    ErrorCode.NON_EMPTY_GROUP: "Stop them first; `lb group describe` lists them.",
    ErrorCode.MESSAGE_TOO_LARGE: "Raise the limit with `lb topic set TOPIC max.message.bytes=SIZE`.",
    ErrorCode.INCONSISTENT_GROUP_PROTOCOL: "Its members must allow the range or the roundrobin assignor.",
}
QUEUE_ADVICE = USUAL_ADVICE | {
    ErrorCode.TOPIC_ALREADY_EXISTS: "Choose another name, or change it with `lb queue set`.",
    ErrorCode.INVALID_TOPIC_EXCEPTION: "A name is made of letters, digits, dots, underscores and hyphens.",
    ErrorCode.GROUP_ID_NOT_FOUND: "See `lb queue list`, or make it with `lb queue create`.",
    ErrorCode.NON_EMPTY_GROUP: "Stop them first.",
    ErrorCode.OFFSET_OUT_OF_RANGE: "A ticket is what `lb queue put` printed.",
}
USER_ADVICE = USUAL_ADVICE | {
    ErrorCode.DUPLICATE_RESOURCE: "Choose another name, or change the password with `lb user passwd`.",
    ErrorCode.RESOURCE_NOT_FOUND: "See `lb user list`.",
}
_WHEN_NOT_LOGGED_IN = {
    WANTS_LOGIN: "Set LB_USER and LB_PASSWORD.",
    HAS_NO_LOGINS: "Unset LB_USER and LB_PASSWORD, or start the broker with --auth.",
}
_WHEN_REFUSED = {
    "backlog": "Send the rest once the consumers have caught up; `lb lag` shows how far behind they are.",
    "closed": "Send the rest once it is open again, after `lb topic open`.",
    "quota": "Send the rest later or more slowly; `lb quota list` shows the limits.",
    "overload": "Send the rest later or more slowly.",
}


def advice_for(error: BaseException | None, advice: Mapping[int, str] = USUAL_ADVICE) -> str | None:
    if isinstance(error, RefusedError):
        return _WHEN_REFUSED[error.why]
    if isinstance(error, DeniedError):
        return "An admin can give that right with `lb acl grant`; `lb acl list USER` shows what applies now."
    if isinstance(error, LoginError):
        fitting = (text for sign, text in _WHEN_NOT_LOGGED_IN.items() if str(error).endswith(sign))
        return next(fitting, "Check LB_USER and LB_PASSWORD.")
    if isinstance(error, UnavailableError) and TLS_FAILED in str(error):
        return "Check LB_TLS, LB_TLS_CA, LB_TLS_CERT and LB_TLS_KEY, and that the broker's certificate has that name."
    if isinstance(error, UnavailableError) and MAY_WANT_TLS in str(error):
        return "Check --bootstrap or LB_BOOTSTRAP. For TLS, set LB_TLS=true, or LB_TLS_CA to the authority's file."
    if isinstance(error, UnavailableError):
        return "Start a broker with `lb serve`, or say where one is with --bootstrap or LB_BOOTSTRAP."
    if isinstance(error, BrokerError):
        return advice.get(error.code)
    return advice_for(error.__cause__, advice) if error else None
