"""The files at the top of a data folder: its identity, inventory, last run and metadata."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from logbroker.metadata.sqlite import HEAD, STORE_FILE, Row
from logbroker.partition.disk import Disk
from logbroker.partition.folder import FORMAT_VERSION, Identity, PartitionId, partition_folder, partitions_named
from logbroker.partition.inventory import Listed
from logbroker.partition.last_run import LastRun
from logbroker.partition.sealed import read_sealed, write_sealed
from logbroker.verify import store
from logbroker.verify.catalog import Catalog
from logbroker.verify.findings import CannotVerify, Finding
from logbroker.verify.mending import MAX_GUESSED_BYTES, mend_byte
from logbroker.verify.store import JOURNAL
from logbroker.verify.survey import opened
from logbroker.verify.swapping import names_in
from logbroker.wire import cbor

T = TypeVar("T")

_MAX_KEYS_NAMED = 20
_IDENTITY_LOSS = (
    "which folder this is: its cluster will take it for a new one, whose copies count only once they have caught up"
    " or `lb cluster elect` has chosen them"
)


class TopFiles:
    """Reads and checks them at once. Raises OSError, NewerFormat and CannotVerify."""

    def __init__(self, disk: Disk, root: Path) -> None:
        self.findings: list[Finding] = []
        self._disk = disk
        self._root = root
        self._names = disk.names(root)
        self._new: dict[str, object] = {}
        self._new_rows: list[Row] | None = None
        self._revision = 0
        present = set(partitions_named(names_in(disk, root / "partitions")))
        self._run = self._check_last_run()
        self.listed = self._check_inventory(present)
        identity = self._read_identity(is_needed=bool(present))
        # Only a broker of a cluster takes stamps.
        is_shared = identity.shared_store if identity else bool(self._run.stamp) or STORE_FILE not in self._names
        contents = store.Contents() if is_shared else store.examine(disk, root)
        self.catalog = Catalog(contents.rows)
        self.identity = identity or self._new_identity(is_shared)
        if not is_shared and (self.identity.cluster_id or present):
            self._check_store(contents, present | self.listed)
        # Without its topic, a folder that is listed and gone is one whose removal was cut short.
        wanted = {p for p in self.listed if is_shared or p.topic_id in self.catalog.topics}
        self.partitions = sorted(p for p in present | wanted if not self.catalog.is_deleted(p))

    def stage(self, staging: Path) -> list[str]:
        """Writes the new files. Returns the names of old ones that must go with those that they replace."""
        for name, value in self._new.items():
            write_sealed(self._disk, staging / name, value, FORMAT_VERSION)
        if self._new_rows is None:
            return []
        store.write(staging / STORE_FILE, self._new_rows, self._revision)
        return [JOURNAL]

    def note_repaired(self, partition: PartitionId) -> None:
        self._run = replace(self._run, repaired=tuple(sorted({*self._run.repaired, partition})))
        write_sealed(self._disk, self._root / "last-run", self._run, FORMAT_VERSION)

    def _note(self, name: str, problem: str | None = None, loss: str | None = None) -> None:
        problem = problem or ("is damaged" if name in self._names else "is missing")
        self.findings.append(Finding(file=name, problem=problem, loss=loss))

    def _read(self, name: str, kind: type[T]) -> T | None:
        return read_sealed(self._disk, self._root / name, kind, FORMAT_VERSION)

    def _check_last_run(self) -> LastRun:
        try:
            return self._read("last-run", LastRun) or LastRun()
        except ValueError:
            self._note("last-run")
            self._new["last-run"] = run = self._mended("last-run", LastRun) or LastRun(relaxed_topics=None)
            return run

    def _check_inventory(self, present: set[PartitionId]) -> set[PartitionId]:
        try:
            stored = self._read("inventory", Listed)
            if stored or not any(map(self._has_records, present)):
                return stored.as_set() if stored else set()
        except ValueError:
            pass
        self._note("inventory")
        listed = {partition for partition in present if names_in(self._disk, partition_folder(self._root, partition))}
        self._new["inventory"] = Listed.of(listed)
        return listed

    def _has_records(self, partition: PartitionId) -> bool:
        """A partition is listed before it takes any."""
        folder = partition_folder(self._root, partition)
        return any((folder / name).stat().st_size for name in self._disk.names(folder) if name.endswith(".log"))

    def _read_identity(self, is_needed: bool) -> Identity | None:
        try:
            if (identity := self._read("identity", Identity)) or is_needed:
                return identity
            return Identity(b"")  # A first start was cut short.
        except ValueError:
            if mended := self._mended("identity", Identity):
                self._note("identity")
                self._new["identity"] = mended
            return mended

    def _mended(self, name: str, kind: type[T]) -> T | None:
        with opened(self._disk, self._root / name) as file:
            data = file.read(0, 2 * MAX_GUESSED_BYTES) if file else b""
        with suppress(ValueError, cbor.NewerFormat):
            if mended := mend_byte(data[:-4], data[-4:]):
                return cbor.unpack(mended[0], kind, FORMAT_VERSION)
        return None

    def _new_identity(self, is_shared: bool) -> Identity:
        known = self.catalog.identity()
        self._note("identity", loss=None if known else _IDENTITY_LOSS)
        identity = self._new["identity"] = known or Identity(os.urandom(16), self.catalog.cluster_id, 1, is_shared)
        return identity

    def _check_store(self, contents: store.Contents, partitions: set[PartitionId]) -> None:
        cluster_id = self.catalog.cluster_id
        if cluster_id and self.identity.cluster_id not in (None, cluster_id):
            cause = f"{self._root / STORE_FILE} is that of cluster {cluster_id}, not of {self.identity.cluster_id}"
            raise CannotVerify(cause, "Put the right one in its place; or move it away, and repair the folder.")
        is_complete = contents.is_complete and cluster_id is not None
        if is_complete and not contents.problem:
            return
        rows = {key: row for key, row in contents.rows.items() if key != HEAD}
        self._revision = 1 + max((row.revision for row in contents.rows.values()), default=0)
        stand_ins = {} if is_complete else self.catalog.stand_ins(self.identity, partitions)
        self._new_rows = [*rows.values(), *(Row.of(key, value, self._revision) for key, value in stand_ins.items())]
        loss = None if is_complete else _describe_loss(len(rows), contents.broken_keys, stand_ins)
        self._note(STORE_FILE, contents.problem or "is empty", loss)


def _describe_loss(kept: int, broken_keys: set[str], stand_ins: dict[str, bytes]) -> str:
    named = ", ".join(map(repr, sorted(broken_keys)[:_MAX_KEYS_NAMED]))
    text = f"all but {kept} of its entries" + (f", among them {named}" if named else "")
    text += "; those may be settings, queues, quotas, users or ACLs, a denial included"
    if recovered := sum(key.startswith("topics/") for key in stand_ins):
        text += f"; the names and settings of {recovered} of its topics, which are then called recovered-ID"
    if "settings/default" in stand_ins:
        text += "; any default retention, so log.retention.ms is then -1"
    return text
