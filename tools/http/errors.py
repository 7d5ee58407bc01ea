"""Every error as a status and `{"error": CODE, "message": TEXT}`."""

import logging
import math
from collections.abc import Mapping
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.responses import Response

from logbroker.client.errors import MISSING_TOPIC, TOO_LARGE, BrokerError, LogbrokerError
from logbroker.tools.http.replies import json_reply
from logbroker.wire.acls import DENIALS
from logbroker.wire.errors import ErrorCode
from logbroker.wire.refusal import Why

logger = logging.getLogger(__name__)

_REFUSALS: dict[Why, tuple[int, float]] = {
    "backlog": (429, 1),
    "quota": (429, 1),
    "overload": (503, 1),
    "closed": (503, 30),
}
"""The status, and the seconds to wait if the broker names none."""
_MISSING = {*MISSING_TOPIC, ErrorCode.GROUP_ID_NOT_FOUND}
_CHALLENGE = 'Basic realm="logbroker", charset="UTF-8"'
_BROKEN = {ErrorCode.UNKNOWN_SERVER_ERROR, ErrorCode.CORRUPT_MESSAGE}


class HttpError(Exception):
    """`more` goes into the body beside the code and the message."""

    def __init__(self, status: int, code: str, message: str, retry_after_s: float | None = None, **more: object):
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.retry_after_s = retry_after_s
        self.more = more

    @property
    def body(self) -> dict[str, object]:
        return {"error": self.code, "message": self.message.encode(errors="replace").decode(), **self.more}

    def reply(self, headers: Mapping[str, str] | None = None) -> Response:
        wait = {} if self.retry_after_s is None else {"retry-after": str(max(1, math.ceil(self.retry_after_s)))}
        challenge = {"www-authenticate": _CHALLENGE} if self.status == 401 else {}
        return json_reply(self.body, self.status, {**wait, **challenge, **(headers or {})})


def bad_request(message: str) -> HttpError:
    return HttpError(400, "bad_request", message)


def unauthorized(message: str) -> HttpError:
    return HttpError(401, "unauthorized", message)


def starting() -> HttpError:
    return HttpError(503, "starting", "this broker is starting", retry_after_s=1)


def stopping() -> HttpError:
    return HttpError(503, "stopping", "this broker is stopping", retry_after_s=1)


def refused(why: Why, message: str, retry_after_s: float | None = None) -> HttpError:
    status, usual_s = _REFUSALS[why]
    return HttpError(status, why, message, retry_after_s or usual_s)


def as_http_error(error: BaseException) -> HttpError:
    """Anything unforeseen is logged, and its text kept from the caller."""
    match error:
        case HttpError():
            return error
        case BaseExceptionGroup():
            return as_http_error(error.exceptions[0])
        case HTTPException():
            phrase = HTTPStatus(error.status_code).phrase.lower()
            return HttpError(error.status_code, phrase.replace(" ", "_"), error.detail)
        case BrokerError() if error.code == ErrorCode.SASL_AUTHENTICATION_FAILED:
            return unauthorized(str(error))
        case BrokerError() if error.code in DENIALS.values():
            return HttpError(403, "denied", str(error))
        case BrokerError() if error.code in _MISSING:
            return HttpError(404, "not_found", str(error))
        case BrokerError() if error.code in TOO_LARGE:
            return HttpError(413, "too_large", str(error))
        case BrokerError() if error.code == ErrorCode.INVALID_TOPIC_EXCEPTION and "exception" in error.message:
            return bad_request(f"{error}; a name is 1 to 249 ASCII letters, digits, '.', '_' and '-'")
        case BrokerError() if error.code in _BROKEN:
            return HttpError(500, "internal", str(error))
        case BrokerError() if not error.retriable:
            return bad_request(str(error))
        case LogbrokerError():
            return HttpError(503, "unavailable", str(error), retry_after_s=1)
        case ValueError():  # As the client says of a bad argument.
            return bad_request(str(error))
    logger.error("an HTTP route failed", exc_info=error)
    return HttpError(500, "internal", "the route failed; the broker's log says why")
