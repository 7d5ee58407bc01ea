"""One partition on this broker, in whichever role."""

import msgspec

from logbroker.metadata.model import NOBODY, LogEnd, PartitionState
from logbroker.partition.folder import PartitionId
from logbroker.partition.log import Log
from logbroker.partition.settings import LogSettings
from logbroker.replication import rules
from logbroker.replication.leader import Leader


class Replica(msgspec.Struct, eq=False):
    node_id: int
    partition: PartitionId
    title: str
    internal: bool
    log: Log
    state: PartitionState
    min_in_sync_setting: int | None
    leader: Leader | None = None
    """Set while the state says that this process leads."""
    following: int = NOBODY
    leaderless_since: float | None = None
    is_stalled: bool = False
    """Its last copy from the leader could not be written."""
    damage: Exception | None = None
    """Found by a read, and not yet repaired."""

    def configure(self, settings: LogSettings, min_in_sync_setting: int | None) -> None:
        self.min_in_sync_setting = min_in_sync_setting
        self.log.configure(settings)
        if self.leader:
            self.leader.reconsider(self.minimum)

    @property
    def facts(self) -> dict[str, object]:
        """For a log line's `extra`."""
        return {"topic": self.title.rpartition("-")[0], "partition": self.partition.number}

    @property
    def minimum(self) -> int:
        return rules.minimum_in_sync(self.state, self.min_in_sync_setting)

    @property
    def end(self) -> LogEnd:
        return LogEnd(self.log.epochs.latest, self.log.end_offset)

    @property
    def end_for_election(self) -> LogEnd:
        """A repaired copy counts only as far as it is whole, until it has led. Any that has what it lost then wins."""
        repair = self.log.cleaning.repair
        is_untried = repair and self.log.epochs.latest <= repair.last_epoch
        return min(self.end, LogEnd(repair.whole_epoch, repair.whole_offset)) if repair and is_untried else self.end

    @property
    def can_report(self) -> bool:
        """Whether all of its log is as safe as is promised. One that catches up copies records long since synced."""
        safe_offset = self.log.safe_offset if self.node_id in self.state.in_sync else self.log.synced_offset
        return safe_offset == self.log.end_offset

    def truncation_offset(self, leaders_end: LogEnd) -> int:
        """Where this log parts from the leader's, given where an epoch ends there. It may take several rounds."""
        return min(leaders_end.offset, self.log.epochs.end_of(leaders_end.epoch, self.log.end_offset)[1])
