"""Adding, listing and deleting users, with Kafka's own requests. Only salted passwords leave this process."""

import os

import msgspec
import trio

from logbroker.client.cluster import Cluster, checked_name
from logbroker.client.errors import BrokerError, check
from logbroker.wire import scram
from logbroker.wire.errors import ErrorCode
from logbroker.wire.messages.logins import AlterUserScramCredentialsRequest as Alter
from logbroker.wire.messages.logins import DescribeUserScramCredentialsRequest as Describe


class User(msgspec.Struct, frozen=True):
    name: str
    mechanisms: list[str]


async def describe(cluster: Cluster, name: str | None = None) -> list[User]:
    """All users, or that one if it exists."""
    request = Describe(None if name is None else [Describe.User(checked_name(name, "user"))])
    reply = await cluster.retry(lambda: cluster.call_any(request))
    check(reply.error_code, "the users", reply.error_message)
    found = []
    for each in reply.results:
        if each.error_code != ErrorCode.RESOURCE_NOT_FOUND:
            check(each.error_code, f"user {each.user}", each.error_message)
            codes = {info.mechanism for info in each.credential_infos}
            found.append(User(each.user, [kind.name for kind in scram.MECHANISMS if kind.code in codes]))
    return sorted(found, key=lambda user: user.name)


async def add(cluster: Cluster, name: str, password: bytes) -> None:
    if await describe(cluster, name):
        raise BrokerError(ErrorCode.DUPLICATE_RESOURCE, f"user {name} already exists")
    await _store(cluster, name, password)


async def change_password(cluster: Cluster, name: str, password: bytes) -> None:
    await _existing(cluster, name)
    await _store(cluster, name, password)


async def delete(cluster: Cluster, name: str) -> None:
    mechanisms = (await _existing(cluster, name)).mechanisms
    await _alter(cluster, name, Alter([Alter.Deletion(name, scram.BY_NAME[each].code) for each in mechanisms]))


async def _existing(cluster: Cluster, name: str) -> User:
    if not (found := await describe(cluster, name)):
        raise BrokerError(ErrorCode.RESOURCE_NOT_FOUND, f"user {name} does not exist")
    return found[0]


async def _store(cluster: Cluster, name: str, password: bytes) -> None:
    upsertions = []
    for mechanism in scram.MECHANISMS:
        salt = scram.printable(os.urandom(scram.NOISE_BYTES))
        salted = await trio.to_thread.run_sync(mechanism.salted, password, salt, scram.MIN_ITERATIONS)
        upsertions.append(Alter.Upsertion(name, mechanism.code, scram.MIN_ITERATIONS, salt, salted))
    await _alter(cluster, name, Alter(upsertions=upsertions))


async def _alter(cluster: Cluster, name: str, request: Alter) -> None:
    async def attempt() -> None:
        for result in (await cluster.call_controller(request)).results:
            check(result.error_code, f"user {name}", result.error_message)

    try:
        await cluster.retry(attempt)
    except BrokerError as error:
        singly = [*(Alter([each]) for each in request.deletions), *(Alter([], [each]) for each in request.upsertions)]
        if error.code != ErrorCode.DUPLICATE_RESOURCE or len(singly) < 2:
            raise
        for each in singly:  # Kafka changes one mechanism at a time.
            await _alter(cluster, name, each)
