"""This broker's answers to "may this user do that?", kept in step with the metadata store."""

from collections.abc import Callable, Iterable

from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import ACLS_PREFIX
from logbroker.metadata.quotas import ANONYMOUS
from logbroker.server.access.audit import Denials
from logbroker.server.access.verdicts import Verdicts
from logbroker.wire.acls import ADMIN, DENIALS, Entry, Operation, Resource
from logbroker.wire.errors import KafkaError

_MAX_REMEMBERED = 20_000
_MAX_NAME_CHARS = 255
"""Longer names are neither remembered nor quoted whole."""


class Authorizer:
    """Unless it `enforces`, it allows everything."""

    def __init__(self, cluster: Cluster, enforces: bool) -> None:
        self.enforces = enforces
        self.watchers: dict[Callable[[], None], None] = {}
        """Each is called in the same step as the ACLs change."""
        self._cluster = cluster
        self._entries: dict[str, Entry] = {}
        self._verdicts = Verdicts()
        self._remembered: dict[tuple[str, str, Operation, Resource, str | None], bool] = {}
        self._denials = Denials()
        if enforces:
            self._follow(cluster.acls)
            cluster.observers.append(self._follow)

    def allows(self, user: str, host: str, operation: Operation, resource: Resource, name: str | None) -> bool:
        """With no name: whether it does for any name at all."""
        if not self.enforces or user == ADMIN:
            return True
        question = user, host, operation, resource, name
        if (answer := self._remembered.get(question)) is not None:
            return answer
        if user == ANONYMOUS:
            return False
        if name is None:
            answer = self._verdicts.allows_some(user, host, operation, resource)
        else:
            answer = self._verdicts.allows(user, host, operation, resource, name)
        if len(self._remembered) >= _MAX_REMEMBERED:
            self._remembered.clear()
        if len(name or "") <= _MAX_NAME_CHARS:
            self._remembered[question] = answer
        return answer

    def denial(self, user: str, host: str, operation: Operation, resource: Resource, name: str | None) -> KafkaError:
        """Logs it too. With no name, the error keeps from the user which resource it was."""
        if resource == Resource.CLUSTER:
            what = f"{operation.word} the cluster"
        elif name is None:
            what = f"{operation.word} a {resource.word} that this needs"
        else:
            what = f"{operation.word} {resource.word} {name[:_MAX_NAME_CHARS]!r}"
        self._denials.note(user, host, what)
        return KafkaError(DENIALS[resource], f"user {user!r} may not {what}")

    def _follow(self, keys: Iterable[str]) -> None:
        if not (changed := [key for key in keys if key.startswith(ACLS_PREFIX)]):
            return
        for key in changed:
            if old := self._entries.pop(key, None):
                self._verdicts.remove(old)
            if new := self._cluster.acls.get(key):
                self._verdicts.add(new)
                self._entries[key] = new
        self._remembered.clear()
        for watcher in list(self.watchers):
            watcher()
