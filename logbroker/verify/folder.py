"""Going through a whole data folder: its own few files, and then each partition."""

import fcntl
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from logbroker.partition.disk import Disk
from logbroker.partition.folder import REPAIR_NOTE, REPAIR_PLAN, UNFINISHED_RESTORE, PartitionId, partition_folder
from logbroker.partition.scanning import Damage
from logbroker.verify import swapping
from logbroker.verify.findings import CannotVerify, Finding
from logbroker.verify.losses import Losses
from logbroker.verify.media import PatientDisk
from logbroker.verify.rebuilding import Rebuilder
from logbroker.verify.survey import Survey, Surveyor, opened
from logbroker.verify.top_files import TopFiles
from logbroker.wire.cbor import NewerFormat
from logbroker.wire.topic_names import QUEUES_TOPIC


def is_data_folder(root: Path) -> bool:
    """Even one that has lost its identity."""
    return (root / "identity").is_file() or (root / "partitions").is_dir()


class Verification:
    def __init__(self, root: Path, repairs: bool, wall_clock: Callable[[], int], disk: Disk | None = None) -> None:
        self.partitions = self.size = 0
        """Checked so far."""
        self.is_in_cluster = self.is_finished = False
        self._root = root
        self._repairs = repairs
        self._wall_clock = wall_clock
        self._disk = disk or PatientDisk()

    def run(self) -> Iterator[Finding]:
        """Gives each finding once it is repaired, if it is to be. Raises CannotVerify and OSError."""
        disk, root = self._disk, self._root
        with ExitStack() as stack:
            self._lock(stack)
            if UNFINISHED_RESTORE in disk.names(root):
                raise CannotVerify(f"{root} holds only part of a backup", "Empty it, and run `lb restore` again.")
            try:
                yield from self.check_and_repair()
                self.is_finished = True
            except NewerFormat as error:
                raise CannotVerify(f"cannot check {root}: {error}", "Upgrade logbroker.") from None
            except Damage as error:
                raise CannotVerify(str(error), "Copy the folder to a sound disk, and repair it there.") from None
            finally:
                if self._repairs and REPAIR_PLAN not in disk.names(root):
                    swapping.discard(disk, root)

    def _lock(self, stack: ExitStack) -> None:
        root, path = self._root, self._root / "lock"
        if self._repairs and (owner := (path if path.exists() else root).stat().st_uid) != os.geteuid():
            advice = f"Run it as that user, as with `sudo -u '#{owner}' lb verify ...`."
            raise CannotVerify(f"{root} belongs to user {owner}, whose broker could not open the new files", advice)
        if self._repairs:
            lock = stack.enter_context(closing(self._disk.open(path, create=True)))
        elif (found := stack.enter_context(opened(self._disk, path))) is None:
            return
        else:
            lock = found
        try:
            fcntl.flock(lock.descriptor() or 0, (fcntl.LOCK_EX if self._repairs else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            advice = "Stop the broker first. To check one that must keep running, check a backup of it."
            raise CannotVerify(f"a broker or another `lb verify` has {root} open", advice) from None
        if self._repairs:
            with suppress(OSError):  # It only words a broker's refusal, so a bad sector here must not stop a repair.
                last_broker = lock.read(0, len(REPAIR_NOTE))
                lock.write(0, REPAIR_NOTE)
                stack.callback(lock.write, 0, last_broker)

    def check_and_repair(self) -> Iterator[Finding]:
        """As `run`, for a caller who knows that nobody has the folder open."""
        disk, root = self._disk, self._root
        if plan := swapping.waiting_plan(disk, root):
            if not self._repairs:
                yield Finding(file=REPAIR_PLAN, problem="shows that a repair was cut short, so nothing else is checked")
                return
            swapping.finish(disk, root, plan)
            yield from plan.findings
        top = TopFiles(disk, root)
        self.is_in_cluster = top.identity.shared_store
        if self._repairs and top.findings:
            gone = top.stage(swapping.begin(disk, root, root))
            yield from swapping.commit(disk, root, root, gone, top.findings, self._wall_clock()).findings
            top = TopFiles(disk, root)
        yield from top.findings
        for partition in top.partitions:
            survey = self._survey(top, partition)
            self.partitions, self.size = self.partitions + 1, self.size + survey.size
            if self._repairs and any(finding.state == "damaged" for finding in survey.findings):
                yield from self._repair(top, partition, survey)
            else:
                yield from survey.findings

    def _survey(self, top: TopFiles, partition: PartitionId) -> Survey:
        topic, folder = top.catalog.topics.get(partition.topic_id), partition_folder(self._root, partition)
        losses = topic and Losses(topic, top.catalog.queue_names() if topic.name == QUEUES_TOPIC else {})
        on_batch = losses.note if losses and topic and topic.internal else None
        surveyor = Surveyor(self._disk, folder, top.catalog.greatest_epoch(partition), on_batch)
        survey = surveyor.run(must_exist=partition in top.listed)
        meaning = losses and losses.meaning()
        for finding in survey.findings:
            finding.topic, finding.partition = topic.name if topic else None, partition.number
            if meaning and finding.loss and not finding.file.endswith("checkpoint"):
                finding.loss += f"; so {meaning}"
        return survey

    def _repair(self, top: TopFiles, partition: PartitionId, survey: Survey) -> Iterable[Finding]:
        disk, root, now_ms = self._disk, self._root, self._wall_clock()
        rebuilder = Rebuilder(disk, survey, swapping.begin(disk, root, survey.folder), now_ms)
        gone = rebuilder.run()
        if rebuilder.loses_records:
            top.note_repaired(partition)  # First, so that this copy can never pass for a whole one.
        return swapping.commit(disk, root, survey.folder, gone, survey.findings, now_ms).findings
