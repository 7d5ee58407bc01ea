"""`lb verify`: checking a data folder or a backup for damage, and repairing a data folder."""

import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logbroker.tools.failure import Failure
from logbroker.tools.options import AsJson
from logbroker.tools.terminal import counted, print_json, say

if TYPE_CHECKING:
    from logbroker.verify.findings import Finding

DAMAGED, REPAIRED_WITH_LOSS = 1, 3


def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A stopped broker's data folder, or a backup.")],
    repair: Annotated[
        bool, typer.Option("--repair", help="Set damage aside, keep all the rest, and rebuild what can be.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Check a data folder or a backup for damage.

    Exits with 0 if it is sound or was repaired with no loss, 1 if it is damaged or cannot be checked, and 3 if it was
    repaired and something is lost.
    """
    from logbroker.backup.checking import is_backup
    from logbroker.verify.folder import is_data_folder

    if is_data_folder(folder):
        return _verify_data(folder, repair, as_json)
    if is_backup(folder):
        return _verify_backup(folder, repair, as_json)
    cause = f"{folder} is neither a data folder nor a backup" if folder.exists() else f"there is no {folder}"
    raise Failure(cause, "Name a broker's --data-dir, or a folder that `lb backup` wrote.")


def _verify_data(folder: Path, repair: bool, as_json: bool) -> int:
    from logbroker.verify.findings import CannotVerify
    from logbroker.verify.folder import Verification

    verification, tally = Verification(folder, repair, lambda: time.time_ns() // 1_000_000), _Tally(as_json)
    try:
        tally.take(verification.run())
    except CannotVerify as error:
        raise Failure(str(error), error.advice) from None
    finally:
        tally.close(is_whole=verification.is_finished)
    advice = f"To repair it, run: lb verify {shlex.quote(str(folder))} --repair"
    checked = f"{counted(verification.partitions, 'partition')}, {counted(verification.size, 'byte')} of records"
    status = tally.conclude(checked, advice)
    if tally.has_loss and verification.is_in_cluster and not as_json:
        say("Once repaired and started, this broker copies each such partition again from a replica that is whole.")
    return status


def _verify_backup(folder: Path, repair: bool, as_json: bool) -> int:
    from logbroker.backup.checking import MEND, check_backup
    from logbroker.backup.layout import BackupError
    from logbroker.verify.findings import Finding

    if repair:
        raise Failure(f"{folder} is a backup, which is not repaired in place", MEND)
    try:
        report = check_backup(folder)
    except BackupError as error:
        raise Failure(str(error), error.advice) from None
    tally = _Tally(as_json)
    tally.take(
        Finding(
            file=str(fault.path.relative_to(folder)),
            problem=fault.problem,
            topic=fault.topic,
            partition=fault.partition,
            first_offset=fault.offsets[0] if fault.offsets else None,
            last_offset=fault.offsets[-1] if fault.offsets else None,
        )
        for fault in report.faults
    )
    tally.close(is_whole=True)
    return tally.conclude(f"a backup of {counted(report.files, 'file')}, {counted(report.size, 'byte')}", MEND)


class _Tally:
    """Prints each finding as it comes, so that none is held, or goes untold if the run is cut short."""

    def __init__(self, as_json: bool) -> None:
        self.has_loss = False
        self._as_json = as_json
        self._counts = {"damaged": 0, "repaired": 0, "unsynced": 0}

    def take(self, findings: "Iterator[Finding]") -> None:
        for finding in findings:
            if self._as_json:
                print("," if any(self._counts.values()) else "[", end="")
                print_json(finding)
            else:
                _describe(finding)
            self._counts[finding.state] += 1
            self.has_loss |= finding.loss is not None

    def close(self, is_whole: bool) -> None:
        if self._as_json and (any(self._counts.values()) or is_whole):
            print("]" if any(self._counts.values()) else "[]")

    def conclude(self, checked: str, advice: str) -> int:
        damaged, repaired = self._counts["damaged"], self._counts["repaired"]
        if not self._as_json:
            outcome = f"{counted(damaged, 'fault')} found" if damaged else "no damage"
            if repaired and not damaged:
                outcome = f"{counted(repaired, 'fault')} repaired, {'with' if self.has_loss else 'with no'} loss"
            say(f"Checked {checked}: {outcome}.")
            if damaged:
                say(advice)
        return DAMAGED if damaged else REPAIRED_WITH_LOSS if self.has_loss else 0


def _describe(finding: "Finding") -> None:
    places = [f"{finding.topic}-{finding.partition}"] if finding.topic else []
    if finding.first_offset is not None:
        places.append(_span("offset", finding.first_offset, finding.last_offset))
    if finding.first_byte is not None:
        places.append(_span("byte", finding.first_byte, finding.last_byte))
    say(f"{finding.state}: {finding.file} {finding.problem}" + (f" ({', '.join(places)})" if places else ""))
    if finding.loss:
        say(f"  lost: {finding.loss}")
    if finding.set_aside:
        say(f"  old files: {finding.set_aside}")


def _span(noun: str, first: int, last: int | None) -> str:
    return f"{noun} {first}" if first == last else f"{noun}s {first} {'on' if last is None else f'to {last}'}"
