"""`lb produce`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from logbroker.tools.failure import Failure
from logbroker.tools.options import DEFAULT_BOOTSTRAP, DEFAULT_TIMEOUT, AsJson, Bootstrap, Timeout, run
from logbroker.tools.terminal import counted, print_json, say


def produce(
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="The topic to write to; it is created if missing.")],
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", allow_dash=True, help="What to load.  [default: stdin]")
    ] = None,
    key_field: Annotated[
        str | None, typer.Option("--key-field", metavar="F", help="The field that is each record's key.")
    ] = None,
    time_field: Annotated[
        str | None, typer.Option("--time-field", metavar="F", help="The field that is its timestamp.")
    ] = None,
    form: Annotated[
        Literal["csv", "tsv", "json", "jsonl", "lines"] | None,
        typer.Option("--format", help="If the name and content do not show it."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option("--encoding", metavar="NAME", help="If it is not UTF-8, UTF-16 or Windows-1252.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option("--date-order", help="How to read a date like 03/04/2026.")
    ] = None,
    time_unit: Annotated[
        Literal["s", "ms", "us", "ns", "excel"] | None,
        typer.Option("--time-unit", help="What a time that is a number counts: since 1970, or a spreadsheet's days."),
    ] = None,
    delimiter: Annotated[
        str | None, typer.Option("--delimiter", metavar="CHAR", help="What separates a table's cells.")
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, typer.Option("--decimal", help="The decimal mark of a table's numbers.")
    ] = None,
    text: Annotated[
        list[str] | None,
        typer.Option("--text", metavar="COLUMN", help="Keep a column as text, though it looks like numbers."),
    ] = None,
    header_line: Annotated[
        int | None, typer.Option("--header-line", min=1, metavar="N", help="The line that names a table's columns.")
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(
            "--columns",
            metavar="A,B,...",
            help="Names for a table with no header, or in place of those on --header-line.",
        ),
    ] = None,
    skipped_lines: Annotated[
        list[int] | None,
        typer.Option("--skip-line", min=1, metavar="N", help="Leave out a table's row, such as units or totals."),
    ] = None,
    snake_case: Annotated[
        bool, typer.Option("--snake-case", help="Store a column such as `Temp Max` as temp_max.")
    ] = False,
    as_json: AsJson = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Store the rows of a file, or of stdin, as records.

    Each row of a CSV, TSV, JSON or JSON Lines file becomes a JSON object, and each line of plain text a text record. A
    file is checked to its end before anything is stored.
    """
    from logbroker.tools.loading.hints import Hints
    from logbroker.tools.loading.load import load

    hints = Hints(
        key_field=key_field,
        time_field=time_field,
        format=form,
        encoding=encoding,
        date_order=date_order,
        time_unit=time_unit,
        delimiter="\t" if delimiter in ("\\t", "tab") else delimiter,
        decimal=decimal,
        text_columns=tuple(text or ()),
        header_line=header_line,
        columns=tuple(columns.split(",")) if columns else None,
        skipped_lines=frozenset(skipped_lines or ()),
        snake_case=snake_case,
    )
    if conflict := hints.conflict():
        raise typer.BadParameter(conflict)
    path = None if str(file) == "-" else file
    if path is None and sys.stdin is None:
        raise Failure("no file is named, and stdin is closed")
    stored = run(bootstrap, timeout, lambda lb: load(lb, topic, path, hints))
    if as_json:
        print_json({"topic": topic, "stored": stored})
    else:
        say(f"Stored {counted(stored, 'record')} in {topic}.")
