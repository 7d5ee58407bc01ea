"""The blocking API is the async one without `async`, also to a type checker."""

import inspect
import re
import subprocess
import sys
import typing

import pytest

import logbroker
from logbroker import blocking
from tests.support.peers import ROOT

SPELLINGS = {"__aiter__": "__iter__", "__anext__": "__next__", "__aenter__": "__enter__", "__aexit__": "__exit__"}


def members(kind):
    return {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_") or name in SPELLINGS}


def is_async(name, member):
    returned = str(getattr(member, "__annotations__", {}).get("return"))
    by_type = re.search("Async(Iterator|ContextManager)|Awaitable", returned)
    return bool(name in SPELLINGS or inspect.iscoroutinefunction(member) or by_type)


def has_async_parts(name):
    thing = getattr(logbroker, name)
    return any(is_async(*each) for each in members(thing).items()) if inspect.isclass(thing) else is_async(name, thing)


def parameters(function):
    """Where the async call takes a consumer, its twin takes the consumer's twin."""
    return [
        each.replace(annotation=logbroker.Consumer | None) if each.annotation == "Consumer | None" else each
        for each in inspect.signature(function).parameters.values()
    ]


def test_whatever_is_async_has_a_blocking_twin():
    assert sorted(filter(has_async_parts, logbroker.__all__)) == sorted(blocking.__all__)


@pytest.mark.parametrize("name", [name for name in blocking.__all__ if name.istitle()])
def test_a_twin_has_the_same_members(name):
    original, twin = getattr(logbroker, name), getattr(blocking, name)
    assert set(members(twin)) == set(members(original)) - set(SPELLINGS)
    for each, member in members(original).items():
        made = getattr(twin, SPELLINGS.get(each, each))
        if isinstance(member, property):
            assert typing.get_args(made.__orig_class__) == (typing.get_type_hints(member.fget)["return"],)
        elif each not in SPELLINGS:
            assert not inspect.iscoroutinefunction(made)
            assert not inspect.isasyncgenfunction(made)
            assert made.__name__ == each
            assert parameters(made) == parameters(member)


def test_embedded_takes_what_connect_takes():
    _, *options = inspect.signature(logbroker.connect).parameters.values()
    assert all(option in inspect.signature(logbroker.embedded).parameters.values() for option in options)


USERS_CODE = """
import logbroker
from typing import assert_type
from logbroker import blocking

with logbroker.blocking.embedded("data", timeout=5) as lb, blocking.connect(lb.bootstrap) as other:
    assert_type(other, blocking.Client)
    assert_type(lb.list_topics(), list[logbroker.TopicSummary])
    with lb.producer(compression="zstd") as producer:
        assert_type(producer.send("t", 1).wait(), logbroker.Stored)
        assert_type(producer.stored, int)
    with lb.consumer("t", group="g") as consumer:
        consumer.pause("t", 0)
        for record in consumer:
            assert_type(record, logbroker.Record)
        for batch in consumer.batches(max_records=5):
            assert_type(batch, list[logbroker.Record])
    lb.create_topic("t", partitions="eight")  # wrong
    lb.producer(compression="zip")  # wrong
    consumer.seek()  # wrong
    producer.stored = 3  # wrong
    lb.no_such_call()  # wrong
blocking.connect(timeout="soon")  # wrong
"""


def test_mypy_knows_the_arguments_and_the_results(tmp_path):
    (tmp_path / "user.py").write_text(USERS_CODE)
    cache = f"--cache-dir={ROOT / '.mypy_cache/users'}"
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", cache, tmp_path / "user.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    wrong = [number for number, line in enumerate(USERS_CODE.splitlines(), 1) if line.endswith("# wrong")]
    assert [int(number) for number in re.findall(r"user\.py:(\d+): error", report)] == wrong, report
