"""`lb export`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logbroker.tools.consume import Key, Since, Until, note_if_past_the_end
from logbroker.tools.failure import Failure
from logbroker.tools.options import (
    DEFAULT_BOOTSTRAP,
    DEFAULT_TIMEOUT,
    AsJson,
    Bootstrap,
    OnePartition,
    Timeout,
    confirm,
    run,
)
from logbroker.tools.terminal import counted, print_json, say

if TYPE_CHECKING:
    from logbroker import Client

_SUFFIXES = (".parquet", ".csv", ".jsonl")


def export(
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="The topic to read.")],
    out: Annotated[
        Path, typer.Argument(metavar="OUT", readable=False, help="The file to write: .parquet, .csv or .jsonl.")
    ],
    since: Since = None,
    until: Until = None,
    key: Key = None,
    partition: OnePartition = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Replace OUT without asking, if it exists.")] = False,
    as_json: AsJson = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Save a topic's records as Parquet, CSV or JSON Lines.

    Each field of the values gets a column, beside _partition, _offset, _timestamp and _key. The file appears only when
    it is whole.
    """
    if (suffix := out.suffix.lower()) not in _SUFFIXES:
        raise typer.BadParameter(f"{out} must end in .parquet, .csv or .jsonl, to name the format")

    from logbroker.tools.exporting.save import Saved, save, writer_for

    writer = writer_for(suffix)
    path = Path(os.path.realpath(out)) if out.is_symlink() else out  # Through a link, as a shell's `>` writes.
    if not path.parent.is_dir():
        raise Failure(f"cannot write {out}: there is no folder {path.parent}", "Make it first, or name another.")
    if exists := os.path.lexists(path):
        if not path.is_file():
            raise Failure(f"cannot write {out}: it exists and is not a plain file", "Choose another name.")
        confirm(f"replace {out}", yes)

    async def work(lb: "Client") -> Saved:
        raw_key = None if key is None else os.fsencode(key)
        async with lb.replay(topic, since=since or "earliest", until=until, key=raw_key, partition=partition) as replay:
            note_if_past_the_end(replay, since)
            return await save(replay, path, writer, may_replace=yes or exists)

    saved = run(bootstrap, timeout, work)
    if as_json:
        file = os.fsencode(out).decode(errors="backslashreplace")  # A file's name need not be UTF-8, but JSON must.
        print_json({"topic": topic, "file": file, "exported": saved.records, "complete": saved.is_complete})
    else:
        say(f"Exported {counted(saved.records, 'record')} to {out}{'' if saved.is_complete else '; some are missing'}.")
    if not saved.is_complete:
        raise typer.Exit(1)
