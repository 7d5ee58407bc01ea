"""This broker's answers to "may this user do that?", kept in step with the metadata store."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from logbroker.coordinators.groups.coordinator import GroupCoordinator
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import ACLS_PREFIX
from logbroker.metadata.quotas import ANONYMOUS
from logbroker.server.access.audit import Denials, Resets
from logbroker.server.access.verdicts import Verdicts
from logbroker.wire.acls import ADMIN, DENIALS, Entry, Operation, Resource
from logbroker.wire.errors import KafkaError

_MAX_REMEMBERED = 20_000
_MAX_NAME_CHARS = 255
"""Longer names are neither remembered nor quoted whole."""


class Authorizer:
    """Unless it `enforces`, it allows everything."""

    def __init__(self, cluster: Cluster, groups: GroupCoordinator, enforces: bool) -> None:
        self.enforces = enforces
        self.watchers: dict[Callable[[], None], None] = {}
        """Each is called in the same step as the ACLs change."""
        self.resets = Resets()
        self._cluster = cluster
        self._entries: dict[str, Entry] = {}
        self._verdicts = Verdicts()
        self._remembered: dict[tuple[str, str, Operation, Resource, str | None], bool] = {}
        self._denials = Denials()
        if enforces:
            groups.show_topics(self._shows)
            self.watchers[partial(groups.show_topics, self._shows)] = None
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

    def denial(
        self, user: str, host: str, operation: Operation, resource: Resource, name: str | None, alias: str | None = None
    ) -> KafkaError:
        """Logs it too. The user is told the `alias` in place of a name that it may not know."""
        if resource == Resource.CLUSTER:
            what = "the cluster"
        else:
            what = f"any {resource.word}" if name is None else f"{resource.word} {name[:_MAX_NAME_CHARS]!r}"
        self._denials.note(user, host, f"{operation.word} on {what}")
        return KafkaError(DENIALS[resource], f"user {user!r} lacks {operation.word} on {alias or what}")

    @contextmanager
    def watching(self, is_allowed: Callable[[], bool], on_revoked: Callable[[], object]) -> Iterator[None]:
        """Within the block, calls `on_revoked` after any change of the ACLs that leaves `is_allowed` false."""

        def look() -> None:
            if not is_allowed():
                on_revoked()

        self.watchers[look] = None
        try:
            yield
        finally:
            del self.watchers[look]

    def _shows(self, user: str, host: str, topic: str) -> bool:
        return self.allows(user, host, Operation.DESCRIBE, Resource.TOPIC, topic)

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
