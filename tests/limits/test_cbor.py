"""CBOR from a stranger is measured before it is decoded."""

from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import cbor2
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from logbroker.wire import cbor
from logbroker.wire.cbor_cost import MAX_BIGNUM_BYTES, MAX_DEPTH, MAX_ITEMS, count_items

KEYS = st.integers(-(2**63), 2**63) | st.text(max_size=30) | st.binary(max_size=300)
VALUES = st.recursive(
    KEYS | st.floats() | st.none(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


def items_in(value):
    inner = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    return 1 + sum(map(items_in, inner))


@given(VALUES, st.booleans())
@example([[0] * 300, dict.fromkeys(range(30))], False)
def test_items_are_counted_as_the_library_would_build_them(value, indefinite):
    assert count_items(cbor2.dumps(value, indefinite_containers=indefinite)) == items_in(value)


@given(st.binary(max_size=40))
def test_any_bytes_get_a_count_or_a_refusal(data):
    try:
        assert 1 <= count_items(data) <= len(data) + MAX_BIGNUM_BYTES
    except ValueError as error:
        refusal = str(error)
        assert "CBOR" in refusal


def test_what_programs_really_store_passes():
    value = [datetime.now(UTC), Decimal("1.50"), Fraction(1, 3), UUID(int=5), 10**400, {"a", "b"}, {1: [{"k": b""}]}]
    assert count_items(cbor2.dumps(value)) > len(value)


def zeros(count):
    return b"\x9a" + count.to_bytes(4) + bytes(count)


def bignum(size):
    return cbor2.dumps(256**size - 1)


@pytest.mark.parametrize(
    ("within", "past", "cause"),
    [
        (b"\x81" * MAX_DEPTH + b"\0", b"\x81" * (MAX_DEPTH + 1) + b"\0", f"more than {MAX_DEPTH} deep"),
        (b"\xc6" * MAX_DEPTH + b"\0", b"\xc6" * (MAX_DEPTH + 1) + b"\0", f"more than {MAX_DEPTH} deep"),
        (zeros(MAX_ITEMS - 1), zeros(MAX_ITEMS), f"more than {MAX_ITEMS:,} items"),
        (bignum(MAX_BIGNUM_BYTES), bignum(MAX_BIGNUM_BYTES + 1), f"more than {MAX_BIGNUM_BYTES:,} bytes"),
        (bignum(9), b"\xc2\x5f\x41\x01\xff", "integer"),
        (cbor2.dumps([256**1000] * 150), cbor2.dumps([256**1000] * 200), "items"),
        (cbor2.dumps({1: (1, 2)}), cbor2.dumps({(1, 2): 1}), "key"),
        (b"\xbf\x01\x80\xff", b"\xbf\x01\x01\x80\x01\xff", "key"),
        (cbor2.dumps({2**63}), cbor2.dumps({2**65}), "key"),
        (cbor2.dumps({1}), b"\xd9\x01\x02\xd8\x1c\x81\x80", "tag 28"),
        *((b"\xd8\x20\x61a", b"\xd8%c\x61a" % tag, f"tag {tag}") for tag in (25, 29, 35, 36)),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_each_cost_is_refused_just_past_its_limit(within, past, cause):
    assert count_items(within)
    with pytest.raises(ValueError, match=cause):
        count_items(past)


@pytest.mark.parametrize("tag", [0, 2, 4, 28, 30, 35, 36, 256, 55799, 123456])
def test_our_own_records_have_no_tags(tag):
    with pytest.raises(ValueError, match=f"tag {tag}"):
        cbor.unpack(cbor2.dumps([1, cbor2.CBORTag(tag, "a")]), object, 1)
