"""`lb backup` and `lb restore`. They reach past the client, for the formats on disk."""

import shlex
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from logbroker.tools.failure import Failure
from logbroker.tools.options import DEFAULT_BOOTSTRAP, DEFAULT_TIMEOUT, AsJson, Bootstrap, Timeout, run
from logbroker.tools.terminal import counted, note, print_json, say

if TYPE_CHECKING:
    from logbroker import Client
    from logbroker.backup.layout import Manifest

_PROGRESS_EVERY_S = 5
_NAMED_TOPICS = 10


def backup(
    dest: Annotated[Path, typer.Argument(metavar="DEST", help="A new folder, or an earlier backup of this cluster.")],
    as_json: AsJson = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Copy a running node or cluster into a folder. A later run copies only what is new."""
    from logbroker.backup.layout import BackupError
    from logbroker.backup.taking import Taken, take_backup
    from logbroker.client.client import cluster_of
    from logbroker.client.errors import UnavailableError

    async def work(lb: "Client") -> Taken:
        try:
            return await take_backup(cluster_of(lb), dest, on_progress=_progress("copied"))
        except BackupError as error:
            raise Failure(str(error), error.advice) from None
        except UnavailableError as error:
            raise Failure(str(error), "Any earlier backup there is whole. See `lb cluster status`.") from None
        except OSError as error:
            cause = f"cannot write to {dest}: {(error.strerror or str(error)).lower()}"
            raise Failure(cause, "Any earlier backup there is whole.") from None

    taken = run(bootstrap, timeout, work)
    facts = _facts(taken.manifest)
    if taken.dropped_topics:
        note(f"the backup no longer has these topics, which were deleted: {_listed(taken.dropped_topics)}")
    if as_json:
        cluster_id = taken.manifest.cluster_id
        print_json(
            facts
            | {"cluster_id": cluster_id, "copied_bytes": taken.copied_bytes, "dropped_topics": taken.dropped_topics}
        )
    else:
        say(f"{dest} has {_contents(facts)}. This run copied {_megabytes(taken.copied_bytes)}.")


def restore(
    src: Annotated[Path, typer.Argument(metavar="SRC", help="A folder that `lb backup` wrote.")],
    data_dir: Annotated[
        Path, typer.Option(envvar="LB_DATA_DIR", metavar="DIR", help="A new or empty folder for the node's data.")
    ] = Path("data"),
    keep_expired: Annotated[
        bool, typer.Option("--keep-expired", help="Set retention.ms=-1 on topics with records that have outlived it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Turn a backup into the data folder of one node, for `lb serve`."""
    import trio

    from logbroker.backup.layout import BackupError
    from logbroker.backup.restoring import restore

    try:
        restored = trio.run(restore, src, data_dir, keep_expired, _progress("restored"))
    except BackupError as error:
        raise Failure(str(error), error.advice) from None
    facts = _facts(restored.manifest)
    if restored.expired_topics and keep_expired:
        note(f"retention.ms is now -1 for {_listed(restored.expired_topics)}")
    elif restored.expired_topics:
        doomed = f"the broker will delete records of {_listed(restored.expired_topics)} that are past retention.ms"
        note(f"{doomed}; to keep them, restore with --keep-expired", "warning")
    if as_json:
        outcome = {"aborted_transactions": restored.aborted_transactions, "expired_topics": restored.expired_topics}
        print_json(facts | {"cluster_id": restored.cluster_id} | outcome)
    else:
        aborted = counted(restored.aborted_transactions, "open transaction")
        say(f"Restored {_contents(facts)}, and aborted {aborted}.")
        say(f"Start it with `lb serve --data-dir {shlex.quote(str(data_dir))}`.")


def _facts(manifest: "Manifest") -> dict[str, Any]:
    from logbroker.backup.entries import topics_in

    topics = [topic for topic in topics_in(manifest.metadata).values() if not topic.internal]
    return {
        "taken_at": f"{datetime.fromtimestamp((manifest.taken_ms or 0) / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "topics": len(topics),
        "bytes": sum(copy.size for copy in manifest.partitions),
    }


def _contents(facts: dict[str, Any]) -> str:
    return f"{counted(facts['topics'], 'topic')} ({_megabytes(facts['bytes'])}) as of {facts['taken_at']}"


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 100_000 else counted(size, "byte")


def _listed(names: list[str]) -> str:
    rest = len(names) - _NAMED_TOPICS
    return ", ".join(names[:_NAMED_TOPICS]) + (f" and {rest:,} more" if rest > 0 else "")


def _progress(label: str) -> Callable[[int], None]:
    shown_at = time.monotonic()

    def show(size: int) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= _PROGRESS_EVERY_S and sys.stderr.isatty():
            shown_at = time.monotonic()
            note(_megabytes(size), label)

    return show
