import csv
import io
import json
import math
import os
import pty
import re
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

import cbor2
import pyarrow.parquet
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import logbroker.blocking
from logbroker import Record
from logbroker.client.table import Table
from logbroker.client.values import CBOR
from logbroker.tools.exporting import parquet
from logbroker.tools.exporting.destination import whole_file
from logbroker.tools.exporting.text import csv_writer, jsonl_writer
from tests.support.peers import ROOT
from tests.support.waiting import wait_until

PLACES = '''\
zip_code,latitude,city,delay,date
00501,40.922326,Holtsville,-19,2001/01/01 01:10
00601,-66.0,"Añasco, ""PR""",0,2012-01-02
99950,0.0,,95,2012-01-03
'''
PLACES_AS_VALUES = [
    {"zip_code": "00501", "latitude": 40.922326, "city": "Holtsville", "delay": -19, "date": "2001/01/01 01:10"},
    {"zip_code": "00601", "latitude": -66.0, "city": 'Añasco, "PR"', "delay": 0, "date": "2012-01-02"},
    {"zip_code": "99950", "latitude": 0.0, "city": None, "delay": 95, "date": "2012-01-03"},
]
OWN_COLUMNS = ["_partition", "_offset", "_timestamp", "_key"]
UNGUARD = r"^'(?='*[\s\x00-\x1f]*[-=+@\uff0d\uff1d\uff0b\uff20])"


@pytest.fixture
def folder(tmp_path):
    """For the exports alone, so that anything left behind shows."""
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def contents(folder):
    return {each.name: each.read_text() for each in folder.iterdir()}


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def load(lb, topic, values, key=lambda value: None, timestamp=lambda value: None):
    with logbroker.blocking.connect(lb.bootstrap) as client:
        client.create_topic(topic, partitions=1, settings={"retention.ms": -1})
        with client.producer() as producer:
            for value in values:
                producer.send(topic, value, key=key(value), timestamp=timestamp(value))


def start_after(lb, prelude, *arguments):
    """`lb`, in a Python that has first run `prelude`."""
    program = f"{prelude}\nfrom logbroker.tools.cli import main\nmain()"
    command = [sys.executable, "-c", program, *map(str, arguments), "--bootstrap", lb.bootstrap]
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def run_after(lb, prelude, *arguments):
    with start_after(lb, prelude, *arguments) as child:
        stderr = child.communicate(timeout=60)[1]
    return child.returncode, stderr


def test_a_loaded_file_comes_back_with_equal_values_in_each_format(lb, name, folder):
    lb("produce", name, "--format", "csv", stdin=PLACES)
    for suffix in ("parquet", "CSV", "jsonl"):
        done = lb("export", name, folder / f"a.{suffix}")
        assert (done.stdout, done.stderr) == (f"Exported 3 records to {folder}/a.{suffix}.\n", "")
    assert len(list(folder.iterdir())) == 3

    def values(rows):
        assert [list(row)[:4] for row in rows] == [OWN_COLUMNS] * 3
        return sorted((dict(list(row.items())[4:]) for row in rows), key=lambda row: row["zip_code"])

    assert values(pyarrow.parquet.read_table(folder / "a.parquet").to_pylist()) == PLACES_AS_VALUES
    assert values(json_lines(folder / "a.jsonl")) == PLACES_AS_VALUES
    assert values(list(csv.DictReader(io.StringIO((folder / "a.CSV").read_text())))) == [
        {field: "" if value is None else str(value) for field, value in row.items()} for row in PLACES_AS_VALUES
    ]


def test_records_are_selected_as_for_consume(lb, name, folder):
    days = [{"k": key, "t": f"2026-01-0{day}"} for key, day in zip("abab", (3, 1, 2, 4), strict=True)]
    load(lb, name, days, key=lambda day: day["k"], timestamp=lambda day: datetime.fromisoformat(day["t"]))

    def offsets(*flags):
        summary = json.loads(lb("export", name, folder / "a.jsonl", "--yes", "--json", *flags).stdout)
        rows = json_lines(folder / "a.jsonl")
        assert summary == {"topic": name, "file": str(folder / "a.jsonl"), "exported": len(rows), "complete": True}
        assert all(row["_timestamp"] == f"{row['t']}T00:00:00.000Z" and row["_key"] == row["k"] for row in rows)
        return [row["_offset"] for row in rows]

    assert offsets("--from", "2026-01-02", "--until", "2026-01-04") == [0, 2]
    assert offsets("--from", 1, "--key", "b", "--partition", 0) == [1, 3]
    assert "is an offset, and past the end" in lb("consume", name, "--from", 2026).stderr
    assert (
        "is before the start" in lb("export", name, folder / "b.csv", "--from", "1h", "--until", "2h", status=2).stderr
    )


def test_removed_records_and_renamed_fields_are_reported(lb, name, folder):
    load(lb, name, [{"_key": n} for n in range(3)])
    lb("topic", "trim", name, "--before", 2, "--yes")
    done = lb("export", name, folder / "a.jsonl", "--from", 0, status=1)
    assert "offset 0: the records from here to offset 1 were removed" in done.stderr
    assert "the field '_key' is in the column '_key_2'" in done.stderr
    assert "some are missing" in done.stdout
    assert [row["_key_2"] for row in json_lines(folder / "a.jsonl")] == [2]


def test_an_existing_file_is_replaced_only_with_consent_and_stays_private(lb, name, folder):
    load(lb, name, [])
    (target := folder / "target").write_text("old")
    target.chmod(0o600)
    (link := folder / "a.csv").symlink_to(target)
    assert "Pass --yes" in lb("export", name, link, status=1).stderr
    assert "does not exist" in lb("export", "no-such-topic", link, "--yes", status=1).stderr
    assert contents(folder) == {"a.csv": "old", "target": "old"}
    lb("export", name, link, "--yes")
    assert (target.read_text(), target.stat().st_mode & 0o777) == (
        '"_partition","_offset","_timestamp","_key"\n',
        0o600,
    )


def test_a_name_that_cannot_work_is_refused(lb, name, folder):
    (folder / "a.csv").mkdir()
    assert "must end in .parquet, .csv or .jsonl" in lb("export", name, folder / "a.xlsx", status=2).stderr
    assert "there is no folder" in lb("export", name, folder / "missing" / "a.csv", status=1).stderr
    assert "not a plain file" in lb("export", name, folder / "a.csv", "--yes", status=1).stderr


def test_a_file_name_that_is_not_plain_text_is_shown_safely(lb, name, folder):
    load(lb, name, [])
    for flags in ([], ["--json"]):
        shown = lb("export", name, folder / "\udcff\x1b[2J.csv", "--yes", *flags).stdout
        assert "\\u001b[2J.csv" in shown


def test_too_many_fields_is_an_error_with_a_way_out(lb, name, folder):
    load(lb, name, [{f"user-{n}": n} for n in range(2001)])
    assert re.search(
        r"over 2,000 different.*\n.*lb consume --json", lb("export", name, folder / "a.csv", status=1).stderr
    )
    assert contents(folder) == {}


def test_only_parquet_needs_pyarrow(lb, name, folder):
    load(lb, name, [{"n": 1}])
    hidden = "import sys; sys.modules['pyarrow'] = None"
    status, stderr = run_after(lb, hidden, "export", name, folder / "a.parquet")
    assert (status, "pip install pyarrow" in stderr, "Traceback" in stderr) == (1, True, False)
    for suffix in ("csv", "jsonl"):
        assert run_after(lb, hidden, "export", name, folder / f"a.{suffix}") == (0, "")


@pytest.mark.parametrize(("file", "room_bytes"), [("a.csv", 10), ("a.csv", 120), ("a.parquet", 120)])
def test_running_out_of_room_changes_nothing(lb, name, folder, file, room_bytes):
    """The spool outgrows 10 bytes, and only the file itself 120."""
    load(lb, name, ["a" * 200])
    (folder / file).write_text("old")
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, ({room_bytes}, {room_bytes}))"
    assert run_after(
        lb, f"import sys; sys.dont_write_bytecode = True; {limit}", "export", name, folder / file, "-y"
    ) == (
        1,
        f"error: cannot write {folder / file}: File too large\nNo file was written or changed.\n",
    )
    assert contents(folder) == {file: "old"}


NEVER_DONE = (
    "import itertools; from logbroker.client.table import Table; batches = Table.batches\n"
    "Table.batches = lambda *arguments: itertools.cycle(batches(*arguments))"
)


@pytest.mark.parametrize(
    ("file", "number"), [("a.csv", signal.SIGINT), ("a.parquet", signal.SIGTERM), ("a.jsonl", signal.SIGHUP)]
)
def test_a_signal_while_writing_changes_nothing(lb, name, folder, file, number):
    load(lb, name, [{"n": 1}])
    (folder / file).write_text("old")
    with start_after(lb, NEVER_DONE, "export", name, folder / file, "--yes") as child:
        try:
            wait_until(lambda: any(folder.glob(".*.partial")) or child.poll() is not None, "the writing to begin")
            child.send_signal(number)
            assert (child.communicate(timeout=60), child.returncode) == (("", ""), 128 + number)
        finally:
            child.kill()
    assert contents(folder) == {file: "old"}


def test_under_nohup_a_hang_up_stops_nothing(lb, name, folder):
    load(lb, name, [{"n": 1}])
    nohup = "import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)"
    with start_after(lb, f"{nohup}\n{NEVER_DONE}", "export", name, folder / "a.csv") as child:
        try:
            wait_until(lambda: any(folder.glob(".*.partial")) or child.poll() is not None, "the writing to begin")
            child.send_signal(signal.SIGHUP)
            child.terminate()  # The first that is heeded gives the status.
            assert child.wait(60) == 128 + signal.SIGTERM
        finally:
            child.kill()


def test_a_terminal_shows_progress(lb, name, folder, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    load(lb, name, [{"n": 1}, {"n": 2}])
    screen, terminal = pty.openpty()
    child = lb.start("export", name, folder / "a.csv", stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as output, suppress(OSError):  # Linux ends a terminal with an error.
        while piece := output.read(4096):
            shown += piece
    assert child.wait(60) == 0
    assert re.search(rb"Reading[^\r]*100%[^\r]*2 records.*Writing[^\r]*100%", shown, re.DOTALL)


async def test_a_file_that_appears_meanwhile_is_not_replaced(folder):
    async def export():
        async with whole_file(folder / "a.csv", may_replace=False) as file:
            file.write(b"ours")
            (folder / "a.csv").write_text("theirs")

    with pytest.raises(FileExistsError):
        await export()
    assert contents(folder) == {"a.csv": "theirs"}


def test_the_file_is_synced_before_it_has_its_name_and_the_folder_after(folder, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor), path.exists())))

    async def export():
        async with whole_file(path, may_replace=True) as file:
            file.write(b"ours")

    path = folder / "a.csv"
    trio.run(export)
    assert [(each.st_ino, named) for each, named in synced] == [
        (path.stat().st_ino, False),
        (folder.stat().st_ino, True),
    ]
    assert synced[0][0].st_size == 4


def written(writer, values, timestamp_ms=0):
    table, file = Table(), io.BytesIO()
    table.add([Record("t", 0, 0, timestamp_ms, None, cbor2.dumps(value), CBOR) for value in values])
    with writer(file, table.layout().columns) as write:
        for rows in table.batches(2):
            write(rows)
    table.close()
    return file.getvalue()


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("=1+1", '"\'=1+1"'),
        ("@SUM(A1)", '"\'@SUM(A1)"'),
        ("+44 20", '"\'+44 20"'),
        ("-5", '"\'-5"'),
        (" \t\r=1", '"\' \t\r=1"'),
        ("'=1", "\"''=1\""),
        ("'s-Gravenhage", '"\'s-Gravenhage"'),
        (b"\xf8", '"\'+A=="'),
        (-math.inf, '"\'-Infinity"'),
        (-5, "-5"),
        (-1.5e-9, "-1.5e-9"),
        (Decimal("-1.10"), "-1.10"),
        (math.nan, "NaN"),
        ("", '""'),
        (None, ""),
        ({"a": True}, '"{""a"":true}"'),
    ],
)
def test_in_csv_a_formula_stays_text_and_a_number_a_number(value, cell):
    assert written(csv_writer, [{"=v": value}]).decode() == (
        f'"_partition","_offset","_timestamp","_key","\'=v"\n0,0,"1970-01-01T00:00:00.000Z",,{cell}\n'
    )


@given(st.text() | st.text("'=-+@ \t\r\n\",a"))
def test_the_documented_pattern_gives_any_text_back_from_csv(text):
    assert UNGUARD in (ROOT / "docs" / "replay.md").read_text()
    (row,) = csv.DictReader(io.StringIO(written(csv_writer, [{"v": text}]).decode(), newline=""))
    assert not row["v"].lstrip().startswith(tuple("=+-@"))
    assert re.sub(UNGUARD, "", row["v"]) == text


def test_json_lines_keep_each_value_its_own_type_and_each_record_one_line():
    values = [{"v": 2**70}, {"v": "\x85\u2028"}, {"v": {"a": [math.nan]}, "w": None}, {}]
    lines = written(jsonl_writer, values, timestamp_ms=2**62).decode().splitlines()
    own = {"_partition": 0, "_offset": 0, "_timestamp": 2**62, "_key": None}
    values[2]["v"]["a"] = ["NaN"]
    assert [*map(json.loads, lines)] == [own | value for value in values]


@pytest.mark.parametrize(("count", "groups"), [(0, 0), (5, 3)])
def test_parquet_is_written_a_row_group_at_a_time(count, groups, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 1)
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES_PER_COLUMN", 0)
    file = pyarrow.parquet.ParquetFile(io.BytesIO(written(parquet.parquet_writer, [{"n": n} for n in range(count)])))
    assert (file.num_row_groups, file.schema_arrow.names[:4]) == (groups, OWN_COLUMNS)
    assert [row["n"] for row in file.read().to_pylist()] == list(range(count))
