"""Which of the files in a partition's folder are its segments. Everything here blocks."""

from pathlib import Path
from typing import NamedTuple

from logbroker.partition import index
from logbroker.partition.files import OpenFiles
from logbroker.partition.index import Point
from logbroker.partition.scanning import Damage
from logbroker.partition.segment import Segment, segment_named


class Listing(NamedTuple):
    segments: list[Segment]
    replaced: list[Segment]
    """By compaction, which had yet to remove them."""


def list_segments(files: OpenFiles, folder: Path) -> Listing:
    """Removes indexes that have no segment. Raises Damage if one shows that synced records are missing."""
    listing, orphans = sort_out(folder, set(files.disk.names(folder)))
    for orphan, is_explained in orphans:
        is_trimmed = listing.segments and orphan.base_offset < listing.segments[0].base_offset
        if not (is_explained or is_trimmed) and mark_of(files, orphan):
            raise Damage(orphan.path, orphan.base_offset, "is missing")
        files.remove(orphan.index_path)
    return listing


def sort_out(folder: Path, names: set[str]) -> tuple[Listing, list[tuple[Segment, bool]]]:
    """Also gives the segments that have only an index, each with whether compaction can have left it so."""
    found = list({each.path: each for name in sorted(names) if (each := segment_named(folder, name))}.values())
    # A compacted segment comes before all that it covers.
    found.sort(key=lambda segment: (segment.base_offset, -segment.generation))
    listing, covered_offset, orphans = Listing([], []), 0, []
    for segment in found:
        is_covered = segment.base_offset < covered_offset
        if segment.path.name in names:
            (listing.replaced if is_covered else listing.segments).append(segment)
            covered_offset = max(covered_offset, segment.compacted_offset)
        else:
            # A compacted segment's index is named first. The loss of such a segment shows as a hole.
            orphans.append((segment, is_covered or segment.generation > 0))
    return listing, orphans


def mark_of(files: OpenFiles, segment: Segment) -> Point | None:
    try:
        with files.lease(segment.index_path) as index_file:
            return index.read_mark(index_file)
    except FileNotFoundError:
        return None
