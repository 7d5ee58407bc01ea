"""Putting new files in the place of old ones, which are kept. After a crash it is all still to do, or can be finished.

The new files are written and synced in a folder of their own. Then a plan is stored, and no broker starts until that
has been carried out. Every step of it is a rename, which can be told from the files' places.
"""

from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from logbroker.partition.disk import Disk
from logbroker.partition.folder import FORMAT_VERSION, REPAIR_PLAN, SET_ASIDE
from logbroker.partition.sealed import read_sealed, write_sealed
from logbroker.verify.findings import CannotVerify, Finding

_STAGING = "repairing"


class Plan(msgspec.Struct):
    folder: str
    aside: str
    """Both are within the data folder."""
    old: list[str]
    findings: list[Finding]


def names_in(disk: Disk, folder: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return disk.names(folder)
    return []


def begin(disk: Disk, root: Path, folder: Path) -> Path:
    """Returns an empty folder for the new files of `folder`. No plan may be waiting."""
    # No rename crosses file systems, and a plan that cannot be carried out would keep every broker out.
    for place in (folder if folder.exists() else folder.parent, root / SET_ASIDE):
        if place.exists() and place.stat().st_dev != root.stat().st_dev:
            advice = "Copy the data folder onto one, as with `cp -aL`, and repair it there."
            raise CannotVerify(f"{place} is on another file system than {root}", advice)
    discard(disk, root)
    _make(disk, root / _STAGING)
    return root / _STAGING


def discard(disk: Disk, root: Path) -> None:
    for name in names_in(disk, root / _STAGING):
        disk.remove(root / _STAGING / name)
    disk.remove(root / _STAGING)
    disk.sync_folder(root)


def commit(disk: Disk, root: Path, folder: Path, gone: Iterable[str], findings: list[Finding], now_ms: int) -> Plan:
    """The new files replace any of their names in `folder`, and those that are `gone` are set aside too."""
    disk.sync_folder(root / _STAGING)
    old = sorted({*gone, *disk.names(root / _STAGING)}.intersection(names_in(disk, folder)))
    stem, taken = "top" if folder == root else folder.name, names_in(disk, root / SET_ASIDE)
    while f"{stem}-{now_ms}" in taken:
        now_ms += 1
    aside = f"{SET_ASIDE}/{stem}-{now_ms}"
    repaired = [replace(finding, state="repaired", set_aside=aside) for finding in findings]
    plan = Plan(str(folder.relative_to(root)), aside, old, repaired)
    write_sealed(disk, root / REPAIR_PLAN, plan, FORMAT_VERSION)
    finish(disk, root, plan)
    return plan


def waiting_plan(disk: Disk, root: Path) -> Plan | None:
    try:
        return read_sealed(disk, root / REPAIR_PLAN, Plan, FORMAT_VERSION)
    except ValueError:
        advice = f"Move each file in {root / _STAGING} to its place by hand, delete the plan, and run this again."
        raise CannotVerify(f"a repair was cut short, and {root / REPAIR_PLAN} is damaged", advice) from None


def finish(disk: Disk, root: Path, plan: Plan) -> None:
    staging, folder, aside = root / _STAGING, root / plan.folder, root / plan.aside
    disk.sync_folder(root)  # A killed process may not have made the plan durable.
    for needed in (aside.parent, aside, *([] if folder == root else [folder.parent, folder])):
        _make(disk, needed)
    with closing(disk.open(aside / "findings.json", create=True)) as file:
        file.write(0, msgspec.json.format(msgspec.json.encode(plan.findings)) + b"\n")
        file.sync()
    _move(disk, sorted(set(plan.old).difference(disk.names(aside))), folder, aside)
    _move(disk, disk.names(staging), staging, folder)
    disk.remove(root / REPAIR_PLAN)
    disk.sync_folder(root)
    discard(disk, root)


def _make(disk: Disk, folder: Path) -> None:
    disk.make_folder(folder)
    disk.sync_folder(folder.parent)


def _move(disk: Disk, names: list[str], source: Path, target: Path) -> None:
    for name in names:
        disk.rename(source / name, target / name)
    disk.sync_folder(target)
    disk.sync_folder(source)
