"""Files as people save them, and the records that `lb produce` makes of them."""

import gzip
import json
import os
import threading
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logbroker.client.times import from_epoch_ms
from logbroker.tools.loading.entries import read_entries
from logbroker.tools.loading.hints import BadInput, Hints
from logbroker.tools.loading.objects import read_objects
from logbroker.tools.loading.source import Source

CLEAN = "city,zip,rain\nZürich,00501,1.5\nOslo,99950,-12\n"
ROWS = [{"city": "Zürich", "zip": "00501", "rain": 1.5}, {"city": "Oslo", "zip": "99950", "rain": -12}]


@pytest.fixture
def notes():
    return []


@pytest.fixture
def read(tmp_path, notes):
    """Reads `content` from a file of the given name, or from a pipe if the name is None."""

    def read(content, name="in.csv", **flags):
        data = content.encode() if isinstance(content, str) else content
        path = tmp_path / (name or "pipe")
        if name:
            path.write_bytes(data)
        else:
            os.mkfifo(path)
            threading.Thread(target=path.write_bytes, args=[data], daemon=True).start()
        with Source(path, flags.get("encoding")) as source:
            return list(read_entries(source, Hints(**flags), notes.append))

    return read


def values(entries):
    return [entry.value if isinstance(entry.value, str) else json.loads(entry.value) for entry in entries]


SAVED_FORMS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "empty rows and columns": CLEAN.replace("\n", ",\n,,,\n\n"),
    "JSON array": json.dumps(ROWS),
    "indented JSON": json.dumps(ROWS, indent=2),
    "JSON Lines": "\n".join(map(json.dumps, ROWS)),
}


@pytest.mark.parametrize("name", ["unnamed", None], ids=["file", "pipe"])
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_every_saved_form_gives_the_same_records(read, form, name):
    assert values(read(SAVED_FORMS[form], name)) == ROWS


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN.encode("cp1252"), "read as windows-1252"),
        (f"Rain report\n\n{CLEAN}", "the header is on line 3"),
        (f"Rain, by city\nYear,2026,\n,,\n{CLEAN}", "the header is on line 4"),
        (CLEAN.replace(",", " , "), None),
        (f"sep=;\n{CLEAN.replace(',', ';')}", None),
        (CLEAN.replace("Oslo", "city,zip,rain\nOslo"), None),
    ],
)
def test_forms_that_only_a_named_table_has(read, notes, content, note):
    assert values(read(content)) == ROWS
    assert [note in each for each in notes] == [True] * bool(note)


@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [
        (["1", "2.50", "-3e2", "+4", ""], [1, 2.5, -300, 4, None], None),
        (['"1,234.5"', '"7,000"'], [1234.5, 7000], None),
        (["1.234", "5"], [1.234, 5], None),
        (["1"] * 30_000 + ["007"], ["1"] * 30_000 + ["007"], None),
        (["+4712345678"], ["+4712345678"], None),
        (["12345678901234567890123"], ["12345678901234567890123"], None),
        (["192.168.100.200"], ["192.168.100.200"], None),
        (["NA", "US"], ["NA", "US"], None),
        (['" kept "', '"a ""b""\nc"'], [" kept ", 'a "b"\nc'], None),
        (["1", "NA"], [1, None], "'NA' (line 3) is stored as null"),
        (["1", "2", "#DIV/0!"], ["1", "2", "#DIV/0!"], "text, because of '#DIV/0!' (line 4)"),
        (["$5.00"], ["$5.00"], "text, because of '$5.00'"),
        (['"1,5"'], [1.5], "with a decimal comma"),
    ],
)
def test_a_column_is_judged_by_all_its_cells(read, notes, cells, expected, note):
    entries = read("name,value\n" + "".join(f"x,{cell}\n" for cell in cells))
    assert [row["value"] for row in values(entries)] == expected
    assert [note in each for each in notes] == [True] * bool(note)


def test_numbers_keep_their_digits(read):
    digits = "0.12345678901234567890123"
    assert (
        read(f"n\n{digits}\n")[0].value
        == read(f'{{"n": {digits}}}', "in.json")[0].value
        == b'{"n":%b}' % digits.encode()
    )


def test_a_quote_in_an_unquoted_tsv_is_a_character(read):
    assert values(read('a\tb\n"big" one\t6"\n', "in.tsv")) == [{"a": '"big" one', "b": '6"'}]


def test_keys_are_text_and_fields_are_found_despite_case(read):
    assert [entry.key for entry in read("Zip Code,n\n00501,1\n,2\n", key_field="zip_code")] == ["00501", None]
    assert [entry.key for entry in read('{"k": 7} {"k": null}', "in.json", key_field="k")] == ["7", None]


@pytest.mark.parametrize("name", ["in.txt", None])
def test_plain_lines_are_kept_as_they_are(read, name):
    assert values(read("[INFO] up, at last\n\n  then quiet\n", name)) == ["[INFO] up, at last", "  then quiet"]


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-01-31T13:05:00Z",
        "2026-01-31 14:05+01:00",
        "2026/01/31 13:05",
        "31.01.2026 13:05:00",
        "1/31/2026 1:05 PM",
        "31 Jan 2026 13:05 UTC",
        "January 31st, 2026 1:05pm",
        "Sat, 31 Jan 2026 08:05:00 -0500",
        "Sat Jan 31 13:05:00 2026",
        "Sat Jan 31 13:05:00 UTC 2026",
        "January 31, 2026 at 1:05 PM",
        "1/31/2026 1 PM -0005",
        "202601311305",
        "1769864700",
        "1769864700000",
        "1769864700000000000",
    ],
)
def test_spellings_of_a_time(read, spelling):
    (entry,) = read(f'at\n"{spelling}"\n', time_field="at")
    assert from_epoch_ms(entry.timestamp_ms).isoformat() == "2026-01-31T13:05:00+00:00"


@pytest.mark.parametrize(
    ("cell", "flag", "value", "expected"),
    [
        ("2026013109", "date_order", "ymd", "2026-01-31T09:00:00"),
        ("2026013109", "time_unit", "s", "2034-03-15T05:25:09"),
        ("46053", "time_unit", "excel", "2026-01-31T00:00:00"),
        ("46053,5451388889", "time_unit", "excel", "2026-01-31T13:05:00"),
        ("86400", "time_unit", "s", "1970-01-02T00:00:00"),
    ],
)
@pytest.mark.parametrize(("name", "layout"), [("in.csv", 'at\n"%s"\n'), (None, '{"at": "%s"}\n')])
def test_a_number_that_could_be_two_times_names_the_flag(read, name, layout, cell, flag, value, expected):
    with pytest.raises(BadInput, match=f"the time '{cell}'") as refusal:
        read(layout % cell, name, time_field="at")
    assert f"--{flag.replace('_', '-')} {value}" in refusal.value.advice
    (entry,) = read(layout % cell, name or "in.jsonl", time_field="at", **{flag: value})
    assert from_epoch_ms(entry.timestamp_ms).isoformat() == f"{expected}+00:00"


def test_among_counts_one_that_looks_like_a_date_is_a_count(read):
    assert [each.timestamp_ms for each in read("at\n2026013109\n1769864700\n", time_field="at")] == [
        2026013109000,
        1769864700000,
    ]


def test_a_count_far_from_now_is_noted(read, notes):
    read("at\n260131090000\n", time_field="at")
    assert notes == ["the time '260131090000' (line 2) is read as a count from 1970, which makes it 1978-03-30"]


@pytest.mark.parametrize(
    ("content", "problem", "way_out", "flags"),
    [
        (CLEAN.replace("rain", "rain\n,,mm"), "line 2: .* second row", "--skip-line 2", {"skipped_lines": {2}}),
        (f"Place,,Weather\n{CLEAN}", "line 2: .* second row of the header", "--header-line 2", {"header_line": 2}),
        (
            CLEAN.replace("city,zip,rain", "a,b,b"),
            "line 1: 2 columns are named 'b'",
            "--header-line 1 --columns",
            {"header_line": 1, "columns": ("city", "zip", "rain")},
        ),
        (f"{CLEAN}Source: the weather office\n", "line 4: the row has 1 cell", "--skip-line 4", {"skipped_lines": {4}}),
    ],
)
def test_a_row_that_is_no_record_names_the_way_out(read, content, problem, way_out, flags):
    with pytest.raises(BadInput, match=problem) as refusal:
        read(content)
    assert way_out in refusal.value.advice
    assert values(read(content, **flags)) == ROWS


def test_a_row_of_totals_can_be_left_out(read):
    content = "name,at,n\na,2026-01-31,1\nTotal,,1\n"
    with pytest.raises(BadInput, match="line 3: the time is empty") as refusal:
        read(content, time_field="at")
    assert "--skip-line 3" in refusal.value.advice
    assert [entry.line for entry in read(content, time_field="at", skipped_lines={3})] == [2]


@pytest.mark.parametrize("header", [" Temp Max ,kW", "TEMP_MAX,KW", "tempMax,kw", "temp-max,kw"])
def test_snake_case_makes_every_spelling_of_a_header_the_same(read, header):
    assert values(read(f"{header}\n1,2\n", snake_case=True)) == [{"temp_max": 1, "kw": 2}]


def test_a_later_date_settles_the_order_of_an_earlier_one(read):
    first, _ = read("at\n03/04/2026\n13/04/2026\n", time_field="at")
    assert from_epoch_ms(first.timestamp_ms).month == 4


@pytest.mark.parametrize(
    ("content", "name", "flags", "problem", "remedy", "expected"),
    [
        (
            "at\n03/04/2026\n",
            "in.csv",
            {"time_field": "at"},
            "line 2: .* more than one way",
            {"date_order": "mdy"},
            None,
        ),
        (
            '{"at": "03/04/2026"}\n',
            None,
            {"time_field": "at"},
            "line 1: .* more than one way",
            {"date_order": "dmy"},
            None,
        ),
        (
            "a;b\nx;1.234\n",
            "in.csv",
            {},
            "line 2: .* decimal or thousands",
            {"decimal": "comma"},
            {"a": "x", "b": 1234},
        ),
        (
            'a,b\nx,"1,234"\n',
            "in.csv",
            {},
            "line 2: .* or thousands",
            {"text_columns": ("b",)},
            {"a": "x", "b": "1,234"},
        ),
        ("x,1\n", "in.csv", {}, "line 1: .* header, because it has '1'", {"columns": ("a", "b")}, {"a": "x", "b": 1}),
        ("a,2020\nx,1\n", "in.csv", {}, "line 1: .* not look like a header", {"header_line": 1}, {"a": "x", "2020": 1}),
        (
            "A,,B\na,b,c\nx,y,z\n",
            "in.csv",
            {},
            "line 1: .* unnamed",
            {"header_line": 2},
            {"a": "x", "b": "y", "c": "z"},
        ),
        ("a,b\nx,y\n", "in.txt", {}, "line 1: .* header or a line of text", {"format": "csv"}, {"a": "x", "b": "y"}),
        (
            "Up, at last\n1, 2\n",
            "in.txt",
            {},
            "line 1: .* header or a line",
            {"format": "csv"},
            {"Up": 1, "at last": 2},
        ),
        ('{"data": [{"a": 1}]}', "in.json", {}, "line 1: .* in 'data'", {"format": "jsonl"}, {"data": [{"a": 1}]}),
        (
            "a\nжизни\n".encode("cp1251"),
            "in.csv",
            {},
            "line 2: .* not valid UTF-8",
            {"encoding": "cp1251"},
            {"a": "жизни"},
        ),
    ],
)
def test_an_ambiguous_input_names_the_flag_that_settles_it(read, content, name, flags, problem, remedy, expected):
    with pytest.raises(BadInput, match=problem) as refusal:
        read(content, name, **flags)
    assert f"--{next(iter(remedy)).replace('text_columns', 'text').replace('_', '-')}" in refusal.value.advice
    (entry,) = read(content, name or "in.jsonl", **flags, **remedy)
    if expected:
        assert values([entry]) == [expected]
    else:
        assert from_epoch_ms(entry.timestamp_ms).month == {"mdy": 3, "dmy": 4}[remedy["date_order"]]


@pytest.mark.parametrize(
    ("content", "name", "flags", "problem"),
    [
        ('a,b\n"x\ny",1\nz\n', "in.csv", {}, "line 4: the row has 1 cell, but there are 2 columns"),
        ("a,b\n1,2\n1,2,3\n", "in.csv", {}, "line 3: the row has 3 cells"),
        ("a,b\nx,y\n\nx,y,z\nx,y\n", "in.csv", {}, "line 4: the row has 3 cells"),
        ('a,b\n1,"open\n2,3\n', "in.csv", {}, "line 2: the row's quotes are broken"),
        ("a,a\n1,2\n", "in.csv", {}, "line 1: 2 columns are named 'a'"),
        ("a,b\n1,2\n", "in.csv", {"key_field": "c"}, "line 1: there is no field 'c'"),
        ("at\n13/04/2026\n04/13/2026\n", "in.csv", {"time_field": "at"}, "line 3: .* not in the order dmy"),
        ("at\n202601312400\n", "in.csv", {"time_field": "at"}, "line 2: .* is no real date"),
        ("at\n2026023009\n", "in.csv", {"time_field": "at", "date_order": "ymd"}, "line 2: .* is no real date"),
        ("at\n1769864700000\n", "in.csv", {"time_field": "at", "time_unit": "s"}, "line 2: .* after the year 9999"),
        ("at\n12\n", "in.csv", {"time_field": "at", "time_unit": "excel"}, "line 2: .* before 1970"),
        ("at\n2026-02-30\n", "in.csv", {"time_field": "at"}, "line 2: the time '2026-02-30' cannot be read"),
        ("at\n1969-07-20\n", "in.csv", {"time_field": "at"}, "line 2: .* before 1970"),
        ('[{"a": 1}]', "in.csv", {}, "line 1: .* starts like JSON"),
        ('[{"a": 1},\n{"a": 2}', "in.json", {}, "line 2: expected a comma or `]`, but found the end"),
        ("[1, 2]", "in.json", {}, "line 1: expected a JSON object"),
        ('{"a": 1}\n{"a": NaN}', "in.jsonl", {}, "line 2: .* NaN is not a JSON value"),
        ('{"a": 1, "a": 2}', "in.jsonl", {}, "line 1: .* 'a' appears twice"),
        ('{"a": "\\ud800"}', "in.jsonl", {}, "line 1: .* cannot be stored"),
        ('{"a":' * 5000, "in.jsonl", {}, "line 1: .* cannot be stored"),
        ('{"k": 1}\n{"j": 1}', "in.jsonl", {"key_field": "k"}, "line 2: there is no field 'k'"),
        ('[{"k": 1}, {"j": 1}]', "in.json", {"key_field": "k"}, "line 1: there is no field 'k', in object 2"),
        ('{"k": [1]}', "in.jsonl", {"key_field": "k"}, "line 1: .* not a single value"),
        ("é\n".encode() + b"\xe9\n", "in.txt", {}, "line 2: the text is not valid UTF-8"),
        (b"text\nmore\0", "in.txt", {}, "line 2: there is a NUL byte"),
        (b"PK\x03\x04...", "in.xlsx", {}, "spreadsheet"),
        (gzip.compress(b"a\n" * 9, mtime=0)[:-4], "in.txt.gz", {}, "cut short"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_names_its_line_and_cause(read, content, name, flags, problem):
    with pytest.raises(BadInput, match=problem):
        read(content, name, **flags)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


@given(st.lists(st.dictionaries(st.text(), json_values, max_size=3), max_size=3), st.integers(1, 9), st.booleans())
def test_json_reads_the_same_wherever_the_reads_cut_it(objects, size, indent):
    text = json.dumps(objects, indent=indent or None)
    pieces = (text[at : at + size] for at in range(0, len(text), size))
    assert [found for _, found, _ in read_objects(pieces)] == objects


@pytest.mark.parametrize(
    ("name", "start", "row", "end"), [("in.csv", "a,b\n", "%s,1\n", ""), ("in.json", "[", '{"a":"%s"},', "{}]")]
)
def test_memory_does_not_grow_with_the_file(tmp_path, name, start, row, end):
    path = Path(tmp_path, name)
    path.write_text(start + row % ("x" * 2000) * 4000 + end)
    tracemalloc.start()
    try:
        with Source(path, None) as source:
            assert sum(1 for _ in read_entries(source, Hints(), print)) >= 4000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_a_decimal_comma_that_changes_another_column_is_noted(read, notes):
    assert values(read("ids\tprice\n1,2\t1.234\n", "in.tsv")) == [{"ids": 1.2, "price": 1234}]
    assert "'1.234' is read as 1234" in notes[-1]


def test_quotes_that_swallow_a_row_of_a_tsv_are_noted(read, notes):
    assert len(read('item\tsize\nnail\t"\nbolt\t"\n', "in.tsv")) == 1
    assert "line 2" in notes[0]


@pytest.mark.parametrize("title", ["Rain by city\n", "Rain, 2026\n\n", "Rain by city,,\n,,\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_table_on_a_pipe_may_have_a_title(read, title, encoding):
    entries = read((title + CLEAN).encode(encoding), name=None)
    assert [entry.value for entry in entries] == [entry.value for entry in read(CLEAN)]


def test_lines_that_only_resemble_a_titled_table_stay_lines(read):
    assert len(read("starting\nuser,action\nann,login\nbob,logout\n", name=None)) == 4
