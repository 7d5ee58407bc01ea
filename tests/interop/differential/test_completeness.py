"""Holds the handler table, these tests and docs/compatibility.md to each other."""

import importlib
import re
from pathlib import Path

import pytest

from logbroker.server.table import ROUTES
from logbroker.wire.messages.cluster import MetadataResponse
from tests.interop.differential.harness import CLOSED, EXERCISED, Deliberate, compare
from tests.support.peers import ROOT

TESTS = sorted(set(Path(__file__).parent.glob("test_*.py")) - {Path(__file__)})
PAGE = (ROOT / "docs/compatibility.md").read_text()
SERVED = [route.request_type for route in ROUTES]


def test_every_route_is_compared_in_every_version():
    for path in TESTS:
        importlib.import_module(f"tests.interop.differential.{path.stem}")
    served = {(kind, version) for kind in SERVED for version in range(kind.api.oldest, kind.api.newest + 1)}
    assert sorted((kind.__name__, version) for kind, version in served - EXERCISED) == []


def test_the_page_lists_what_is_served():
    listed = re.findall(r"^\| (\w+) \| (\d+) \| (\d+)(?: to (\d+))? \|$", PAGE, re.MULTILINE)
    assert [(f"{name}Request", int(key), int(old), int(new or old)) for name, key, old, new in listed] == [
        (kind.__name__, kind.api.key, kind.api.oldest, kind.api.newest) for kind in SERVED
    ]


def test_the_page_lists_exactly_the_deliberate_differences():
    declared = {name for path in TESTS for name in re.findall(r'Deliberate\(\s*"([^"]+)"', path.read_text())}
    assert sorted(re.findall(r"^\| `([a-z0-9-]+)` \|", PAGE, re.MULTILINE)) == sorted(declared)


def reply(code=0, name="a"):
    return MetadataResponse(topics=[MetadataResponse.Topic(code, name)])


@pytest.mark.parametrize(
    ("ours", "differs"),
    [
        (CLOSED, ()),
        (reply(3), ()),
        (MetadataResponse(), ()),
        (reply(), Deliberate("gone", error_code=(0, 3))),
        (reply(5), Deliberate("another-value", error_code=(0, 3))),
        (reply(3, "b"), Deliberate("one-of-two", error_code=(0, 3))),
    ],
)
def test_the_comparison_fails_on_all_but_what_is_declared(ours, differs):
    with pytest.raises(AssertionError):
        compare(reply(), ours, differs)
