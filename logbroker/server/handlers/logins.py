"""Logging in, and reading and changing users."""

from collections import Counter, defaultdict

from logbroker.metadata import acls, users
from logbroker.server.access import rules
from logbroker.server.call import Call, Route
from logbroker.wire import scram
from logbroker.wire.acls import CLUSTER_NAME, Operation, Resource
from logbroker.wire.errors import ErrorCode, KafkaError
from logbroker.wire.messages.logins import AlterUserScramCredentialsRequest as Alter
from logbroker.wire.messages.logins import AlterUserScramCredentialsResponse as Altered
from logbroker.wire.messages.logins import DescribeUserScramCredentialsRequest as Describe
from logbroker.wire.messages.logins import DescribeUserScramCredentialsResponse as Described
from logbroker.wire.messages.logins import (
    SaslAuthenticateRequest,
    SaslAuthenticateResponse,
    SaslHandshakeRequest,
    SaslHandshakeResponse,
)


async def handshake(call: Call, request: SaslHandshakeRequest) -> SaslHandshakeResponse:
    try:
        call.login.handshake(request.mechanism, bare_tokens=call.version == 0)
    except KafkaError as error:
        return SaslHandshakeResponse(error.code, call.login.mechanisms)
    return SaslHandshakeResponse(mechanisms=call.login.mechanisms)


async def authenticate(call: Call, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse:
    token = await call.login.step(request.auth_bytes)
    return SaslAuthenticateResponse(auth_bytes=token, session_lifetime_ms=call.login.lifetime_ms)


async def describe_users(call: Call, request: Describe) -> Described:
    asked = Counter([user.name for user in request.users] if request.users else sorted(call.cluster.users))
    return Described(results=[_describe(call, name, times) for name, times in asked.items()])


def _describe(call: Call, name: str, times: int) -> Described.Result:
    if times > 1:
        return Described.Result(name, ErrorCode.DUPLICATE_RESOURCE, "the request names this user twice")
    if (user := call.cluster.users.get(name)) is None:
        return Described.Result(name, ErrorCode.RESOURCE_NOT_FOUND, f"user {name[:300]!r} does not exist")
    found = sorted((keys.mechanism, keys.iterations) for keys in user.keys)
    return Described.Result(name, credential_infos=[Described.Credential(*each) for each in found])


async def alter_users(call: Call, request: Alter) -> Altered:
    changes: defaultdict[str, list[Alter.Deletion | Alter.Upsertion]] = defaultdict(list)
    for deletion in request.deletions:
        changes[deletion.name].append(deletion)
    for upsertion in request.upsertions:
        changes[upsertion.name].append(upsertion)
    results = {name: Altered.Result(name) for name in changes}
    # The caller's own comes last: after it, the caller is no longer logged in.
    for name in sorted(changes, key=lambda name: name == call.user):
        try:
            call.require(Operation.ALTER, Resource.CLUSTER, CLUSTER_NAME)
            await _alter(call, name, changes[name])
        except KafkaError as error:
            results[name] = Altered.Result(name, error.code, error.message)
    return Altered(results=list(results.values()))


async def _alter(call: Call, name: str, changes: list[Alter.Deletion | Alter.Upsertion]) -> None:
    users.check_name(name)
    if len({users.mechanism_of(change.mechanism) for change in changes}) < len(changes):
        raise KafkaError(ErrorCode.DUPLICATE_RESOURCE, "the request changes one password of this user twice")
    dropped = [change.mechanism for change in changes if isinstance(change, Alter.Deletion)]
    new = [
        users.checked_keys(change.mechanism, change.salted_password, change.salt, change.iterations)
        for change in changes
        if isinstance(change, Alter.Upsertion)
    ]
    existed = name in call.cluster.users
    await users.alter(call.cluster, name, new, dropped)
    if name not in call.cluster.users:
        call.audit(f"removed user {name!r}")
        for entry in await acls.forget(call.cluster, name):
            call.audit(f"removed the ACL: {entry}")
    else:
        mechanisms = " and ".join(scram.BY_CODE[change.mechanism].name for change in changes)
        call.audit(f"{'changed the password of' if existed else 'added'} user {name!r} for {mechanisms}")


ROUTES = [
    Route(SaslHandshakeRequest, handshake, rules.BEFORE_LOGIN),
    Route(SaslAuthenticateRequest, authenticate, rules.BEFORE_LOGIN),
    Route(Describe, describe_users, rules.cluster(Operation.DESCRIBE)),
    Route(Alter, alter_users, rules.IN_HANDLER),
]
