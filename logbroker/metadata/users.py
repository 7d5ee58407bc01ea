"""Which users and keys may be stored."""

from collections.abc import Collection, Sequence
from random import Random

from logbroker.metadata.cluster import Cluster, Edit
from logbroker.metadata.model import LOGINS_KEY, LoginsRequired, User, user_key
from logbroker.metadata.quotas import ANONYMOUS
from logbroker.wire import scram
from logbroker.wire.acls import ADMIN
from logbroker.wire.errors import ErrorCode, KafkaError

MAX_USERS = 10_000
MAX_NAME_CHARS = 255
MAX_SALT_BYTES = 256


def check_name(name: str) -> None:
    if not (0 < len(name) <= MAX_NAME_CHARS and name.isprintable() and name == name.strip()):
        raise _unacceptable(f"a user's name is 1 to {MAX_NAME_CHARS} printable characters, with no space at its ends")
    if name in (ANONYMOUS, "*"):
        raise _unacceptable(f"{name!r} has a meaning of its own in ACLs, and cannot be a user's name")


def mechanism_of(code: int) -> scram.Mechanism:
    if code not in scram.BY_CODE:
        raise KafkaError(ErrorCode.UNSUPPORTED_SASL_MECHANISM, f"there is no SCRAM mechanism number {code}")
    return scram.BY_CODE[code]


def checked_keys(code: int, salted: bytes, salt: bytes, iterations: int) -> scram.Keys:
    """Raises KafkaError."""
    mechanism = mechanism_of(code)
    if not scram.MIN_ITERATIONS <= iterations <= scram.MAX_ITERATIONS:
        raise _unacceptable(f"iterations must be {scram.MIN_ITERATIONS} to {scram.MAX_ITERATIONS}, not {iterations}")
    if not 0 < len(salt) <= MAX_SALT_BYTES:
        raise _unacceptable(f"a salt has 1 to {MAX_SALT_BYTES} bytes")
    if len(salted) != mechanism.key_bytes:
        raise _unacceptable(f"a salted password for {mechanism.name} has {mechanism.key_bytes} bytes")
    return mechanism.keys(salted, salt, iterations)


def derive(password: bytes, random: Random) -> tuple[scram.Keys, ...]:
    """Keys for every mechanism. It blocks."""
    salts = {each: scram.printable(random.randbytes(scram.NOISE_BYTES)) for each in scram.MECHANISMS}
    rounds = scram.MIN_ITERATIONS
    return tuple(each.keys(each.salted(password, salt, rounds), salt, rounds) for each, salt in salts.items())


async def alter(cluster: Cluster, name: str, new: Sequence[scram.Keys], dropped: Collection[int]) -> None:
    """All of it or none. `dropped` are mechanisms' codes, and a user goes with the last. Raises KafkaError."""

    def plan() -> Edit:
        old = cluster.users[name].keys if name in cluster.users else ()
        if missing := set(dropped) - {keys.mechanism for keys in old}:
            what = f"has no password for {scram.BY_CODE[min(missing)].name}" if old else "does not exist"
            raise KafkaError(ErrorCode.RESOURCE_NOT_FOUND, f"user {name!r} {what}")
        gone = {*dropped, *(keys.mechanism for keys in new)}
        kept = (*new, *(keys for keys in old if keys.mechanism not in gone))
        if not old and len(cluster.users) >= MAX_USERS:
            raise KafkaError(ErrorCode.POLICY_VIOLATION, f"a cluster holds at most {MAX_USERS} users")
        if not kept and name == ADMIN and cluster.get(LOGINS_KEY, LoginsRequired):
            raise KafkaError(ErrorCode.POLICY_VIOLATION, f"{ADMIN!r} cannot be removed; change its password instead")
        return {user_key(name): User(name, kept) if kept else None}

    await cluster.change(plan)


def _unacceptable(message: str) -> KafkaError:
    return KafkaError(ErrorCode.UNACCEPTABLE_CREDENTIAL, message)
