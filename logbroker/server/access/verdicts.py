"""What a set of ACLs allows, by the logic of Kafka's StandardAuthorizer. It is pure."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from logbroker.metadata.acls import address_of
from logbroker.wire.acls import USER_PREFIX, WILDCARD, Entry, Operation, Pattern, Permission, Resource

_IMPLIED_BY = {
    Operation.DESCRIBE: (Operation.READ, Operation.WRITE, Operation.DELETE, Operation.ALTER),
    Operation.DESCRIBE_CONFIGS: (Operation.ALTER_CONFIGS,),
}
"""Only allowing implies: to deny reading does not deny describing."""


class _Shelf(msgspec.Struct):
    """One principal's entries for one type of resource."""

    by_name: dict[tuple[Pattern, str], set[Entry]] = {}
    prefix_lengths: Counter[int] = msgspec.field(default_factory=Counter)

    def covering(self, name: str) -> Iterator[Entry]:
        yield from self.by_name.get((Pattern.LITERAL, name), ())
        yield from self.by_name.get((Pattern.LITERAL, WILDCARD), ())
        for length in self.prefix_lengths:
            if length <= len(name):
                yield from self.by_name.get((Pattern.PREFIXED, name[:length]), ())


class Verdicts:
    """The cost of a verdict does not grow with the number of entries for other names or other users."""

    def __init__(self) -> None:
        self._shelves: dict[tuple[str, Resource], _Shelf] = {}

    def add(self, entry: Entry) -> None:
        shelf = self._shelves.setdefault((entry.principal, entry.resource), _Shelf())
        shelf.by_name.setdefault((entry.pattern, entry.name), set()).add(entry)
        if entry.pattern == Pattern.PREFIXED:
            shelf.prefix_lengths[len(entry.name)] += 1

    def remove(self, entry: Entry) -> None:
        shelf = self._shelves[entry.principal, entry.resource]
        (alike := shelf.by_name[entry.pattern, entry.name]).remove(entry)
        if entry.pattern == Pattern.PREFIXED:
            shelf.prefix_lengths -= Counter([len(entry.name)])
        if not alike:
            del shelf.by_name[entry.pattern, entry.name]
        if not shelf.by_name:
            del self._shelves[entry.principal, entry.resource]

    def allows(self, user: str, host: str, operation: Operation, resource: Resource, name: str) -> bool:
        """Some entry must allow it, and none deny it."""
        is_allowed = False
        for shelf in self._shelves_of(user, resource):
            for entry in shelf.covering(name):
                if entry.host != WILDCARD and address_of(entry.host) != address_of(host):
                    continue
                if entry.operation in (operation, Operation.ALL):
                    if entry.permission == Permission.DENY:
                        return False
                    is_allowed = True
                elif entry.permission == Permission.ALLOW and entry.operation in _IMPLIED_BY.get(operation, ()):
                    is_allowed = True
        return is_allowed

    def allows_some(self, user: str, host: str, operation: Operation, resource: Resource) -> bool:
        """Whether there is any name for which `allows` is true."""
        # A prefix stands for a longer name, which no entry for a literal name can deny.
        names = (
            entry.name + "\0" * (entry.pattern == Pattern.PREFIXED)
            for shelf in self._shelves_of(user, resource)
            for alike in shelf.by_name.values()
            for entry in alike
            if entry.permission == Permission.ALLOW
        )
        return any(self.allows(user, host, operation, resource, name) for name in names)

    def _shelves_of(self, user: str, resource: Resource) -> Iterator[_Shelf]:
        for name in user, WILDCARD:
            if shelf := self._shelves.get((USER_PREFIX + name, resource)):
                yield shelf
