"""The members of a group, and what they have in common."""

from collections import Counter
from collections.abc import Iterator
from typing import Generic, TypeVar

from logbroker.coordinators.groups.limits import MAX_MEMBERS_BYTES
from logbroker.coordinators.groups.stored import ConsumerMember, Member
from logbroker.wire.errors import ErrorCode, KafkaError

MemberT = TypeVar("MemberT", bound=Member | ConsumerMember)

_OVERHEAD_BYTES = 64


class Roster(Generic[MemberT]):
    """Keeps running totals, so that a join costs the same in a group of any size."""

    def __init__(self) -> None:
        self._members: dict[str, MemberT] = {}
        self._by_instance: dict[str, str] = {}
        self._support = Counter[str]()
        self._bytes = 0
        self.classic_count = 0

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[MemberT]:
        """Over a copy, so members may be changed meanwhile."""
        return iter(list(self._members.values()))

    def __getitem__(self, member_id: str) -> MemberT:
        return self._members[member_id]

    def get(self, member_id: str) -> MemberT | None:
        return self._members.get(member_id)

    def holder_of(self, instance_id: str | None) -> MemberT | None:
        member_id = None if instance_id is None else self._by_instance.get(instance_id)
        return None if member_id is None else self._members[member_id]

    def identify(self, member_id: str, instance_id: str | None) -> MemberT:
        """The member that a request speaks for. Raises if there is none, or if a newer one has its instance id."""
        member = self._members.get(member_id) if instance_id is None else self.holder_of(instance_id)
        if member is None:
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID)
        if member.id != member_id:
            raise KafkaError(ErrorCode.FENCED_INSTANCE_ID)
        return member

    def identify_leaver(self, member_id: str, instance_id: str | None) -> MemberT:
        """As `identify`, but an instance id alone will do."""
        holder = self.holder_of(instance_id)
        return holder if holder and not member_id else self.identify(member_id, instance_id)

    def has_room_for(self, member: MemberT, replacing: MemberT | None) -> bool:
        return self._bytes + _size(member) - (_size(replacing) if replacing else 0) <= MAX_MEMBERS_BYTES

    def put(self, member: MemberT) -> None:
        if member.id in self._members:
            self._uncount(self._members[member.id])
        self._members[member.id] = member
        self._bytes += _size(member)
        self.classic_count += bool(member.protocols)
        self._support.update(name for name, _ in member.protocols)
        if member.instance_id is not None:
            self._by_instance[member.instance_id] = member.id

    def remove(self, member_id: str) -> None:
        self._uncount(self._members.pop(member_id))

    def all_support(self, protocol: str) -> bool:
        return self._support[protocol] == self.classic_count

    def vote(self) -> str:
        """Each member votes for its favourite of the protocols that all support. The oldest voter breaks a tie."""
        votes = Counter(next(name for name, _ in member.protocols if self.all_support(name)) for member in self)
        return votes.most_common(1)[0][0]

    def _uncount(self, member: MemberT) -> None:
        self._bytes -= _size(member)
        self.classic_count -= bool(member.protocols)
        for name, _ in member.protocols:
            self._support[name] -= 1
            if not self._support[name]:
                del self._support[name]
        if member.instance_id is not None:
            del self._by_instance[member.instance_id]


def metadata_for(member: Member, protocol: str | None) -> bytes:
    return next(metadata for name, metadata in member.protocols if name == protocol)


def _size(member: Member | ConsumerMember) -> int:
    texts = [member.id, member.instance_id or "", member.client_id, member.client_host]
    if isinstance(member, ConsumerMember):
        texts += [member.id, member.id, member.id, member.rack_id or "", member.pattern, *member.topics]  # Three keys.
    return sum(map(len, texts)) + sum(_OVERHEAD_BYTES + len(name) + len(data) for name, data in member.protocols)
