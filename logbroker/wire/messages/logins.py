"""Logging in, and reading and changing users."""

from __future__ import annotations

from typing import Annotated

from logbroker.wire.schema import Api, Field, Int8, Int16, Int32, Int64, Message, Request


class _Secret(Message):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class SaslHandshakeResponse(Message):
    error_code: Int16 = 0
    mechanisms: list[str] = []


class SaslHandshakeRequest(Request[SaslHandshakeResponse]):
    """After version 0 the tokens travel as bare frames, and after version 1 in SaslAuthenticate."""

    api = Api(key=17, oldest=0, newest=1, flexible_since=None)

    mechanism: str = ""


class SaslAuthenticateResponse(_Secret):
    error_code: Int16 = 0
    error_message: str | None = ""
    auth_bytes: bytes = b""
    session_lifetime_ms: Annotated[Int64, Field(since=1)] = 0


class SaslAuthenticateRequest(Request[SaslAuthenticateResponse], _Secret):
    api = Api(key=36, oldest=0, newest=2, flexible_since=2)

    auth_bytes: bytes = b""


class DescribeUserScramCredentialsResponse(Message):
    class Credential(Message):
        mechanism: Int8 = 0
        iterations: Int32 = 0

    class Result(Message):
        user: str = ""
        error_code: Int16 = 0
        error_message: str | None = ""
        credential_infos: list[DescribeUserScramCredentialsResponse.Credential] = []

    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = ""
    results: list[DescribeUserScramCredentialsResponse.Result] = []


class DescribeUserScramCredentialsRequest(Request[DescribeUserScramCredentialsResponse]):
    api = Api(key=50, oldest=0, newest=0, flexible_since=0)

    class User(Message):
        name: str = ""

    users: list[DescribeUserScramCredentialsRequest.User] | None = None
    """None or empty is all."""


class AlterUserScramCredentialsResponse(Message):
    class Result(Message):
        user: str = ""
        error_code: Int16 = 0
        error_message: str | None = None

    throttle_time_ms: Int32 = 0
    results: list[AlterUserScramCredentialsResponse.Result] = []


class AlterUserScramCredentialsRequest(Request[AlterUserScramCredentialsResponse]):
    api = Api(key=51, oldest=0, newest=0, flexible_since=0)

    class Deletion(Message):
        name: str = ""
        mechanism: Int8 = 0

    class Upsertion(_Secret):
        name: str = ""
        mechanism: Int8 = 0
        iterations: Int32 = 0
        salt: bytes = b""
        salted_password: bytes = b""

    deletions: list[AlterUserScramCredentialsRequest.Deletion] = []
    upsertions: list[AlterUserScramCredentialsRequest.Upsertion] = []
