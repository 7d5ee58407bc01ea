"""What another broker asks about a queue is checked too: a bug there must not be stored, or stop this one."""

import cbor2
import pytest

from logbroker.coordinators.queues.ledger import Change, Term, ledger_name
from logbroker.coordinators.queues.peer_calls import Bury, Claim, Entry, Erase, Permit, Write
from logbroker.coordinators.queues.runs import PAGE_OFFSETS, Run, Runs, State
from logbroker.replication.peer_connection import PeerConnection
from logbroker.wire.batch import CONTROL, build_batch, read_header, rewrite_header
from logbroker.wire.codec import MalformedMessage
from logbroker.wire.compression import Codec
from logbroker.wire.errors import KafkaError
from logbroker.wire.own import read_body
from tests.queues import steps
from tests.simulation.world import simulated

LEDGER = ledger_name(b"q" * 16, b"t" * 16, 3)
LETTER = (0, b"key", b"value", ())


def received(call):
    return read_body(call.request().body, type(call))


@pytest.mark.parametrize(
    "naming",
    [
        lambda name: Claim(name, Term(), 0),
        lambda name: Erase([name]),
        lambda n: Write([Entry(n, 0, 0, Change(0, {}, {}))]),
    ],
)
def test_a_ledger_is_named_by_two_ids_and_a_number(naming):
    assert received(naming(LEDGER)) == naming(LEDGER)
    for name in ("", "q", LEDGER[1:], LEDGER.replace("7", "z"), f"{LEDGER}/0", f"{LEDGER}\n"):
        with pytest.raises(MalformedMessage):
            received(naming(name))


@pytest.mark.parametrize(("wanted", "rate"), [(1, 0), (1, -1), (-1, 1)])
def test_a_permit_needs_a_rate(wanted, rate):
    with pytest.raises(MalformedMessage):
        received(Permit(b"q" * 16, wanted, rate))


def with_header(**changes):
    header = read_header(batch := build_batch([LETTER], Codec.LZ4))
    for name, value in changes.items():
        setattr(header, name, value)
    rewrite_header(header, memoryview(batch))
    return bytes(batch)


@simulated(brokers=1, seeds=1)
async def test_only_a_sound_batch_is_stored_as_dead_letters(world):
    await steps.create(world)
    good, topic_id = with_header(), world.topic("q").id
    bad = [b"", good[:-1], good + good, good[:-1] + b"?", with_header(attributes=Codec.LZ4 | CONTROL)]
    bad += [with_header(**{name: 5}) for name in ("record_count", "last_offset_delta", "producer_id")]
    async with world.wire(world[1]) as wire:
        await PeerConnection(wire.stream, lambda: None).authenticate(world[1].broker.cluster, 1, follows=False)
        for batch in bad:
            with pytest.raises(KafkaError):
                await steps.ask(wire, Bury(topic_id, 0, batch))
        await steps.ask(wire, Bury(topic_id, 0, good))
    assert world[1].values("q") == [b"value"]


@pytest.mark.parametrize(
    "runs",
    [
        [],
        [[0, 0, 4, 0]],
        [[0, 0, 1, "soon"]],
        [[1, 0, 1, 0]],
        [[-1, 0, 1, 0]],
        [[0, PAGE_OFFSETS, 1, 0]],
        [[0, 2, 1, 0], [2, 3, 1, 0]],
        [cbor2.CBORTag(2, b"1")],
    ],
)
def test_a_page_that_makes_no_sense_is_not_loaded(runs):
    assert Runs().load(1, cbor2.dumps([[0, 2, 1, 7]])) == [Run(PAGE_OFFSETS, PAGE_OFFSETS + 2, State.TIMED, 7)]
    with pytest.raises(ValueError, match=r"page 1|\$\[0\]|tag"):
        Runs().load(1, cbor2.dumps(runs))
