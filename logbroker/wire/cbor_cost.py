"""What CBOR from a stranger would cost to decode, found out without building any of it.

The library bounds only the depth. But one byte can stand for an object, and a tag for seconds of arithmetic.
"""

MAX_DEPTH = 100
MAX_ITEMS = 200_000
"""Each byte of a big integer counts as one."""
MAX_BIGNUM_BYTES = 1750
_BYTES, _TEXT, _ARRAY, _MAP, _TAG = range(2, 7)
_INDEFINITE, _BREAK = 31, 0xFF
_OPEN_ENDED = -2
_BIGNUMS = 2, 3
_SET = 258
# References to other parts of the value, patterns, and MIME messages.
_COSTLY_TAGS = frozenset({25, 29, 35, 36})


def count_items(data: bytes) -> int:
    """Those of the first value in `data`. Raises ValueError past a limit, and for some data that is not CBOR."""
    at = items = 0
    # Of the innermost container: the items left, and which are hashed. That is each of a set, and every other of a map.
    left, hashed_every = 1, 0
    outer: list[tuple[int, int]] = []
    tag = -1
    while left or outer:
        if not left:
            left, hashed_every = outer.pop()
            continue
        if at >= len(data):
            raise ValueError("the CBOR ends early")
        first, at = data[at], at + 1
        if first == _BREAK and left < 0:
            left = 0
            continue
        major, number = first >> 5, first & 31
        if is_open := number == _INDEFINITE:
            number = 0
        elif number >= 24:
            start, at = at, at + (1 << number - 24)
            number = int.from_bytes(data[start:at])
        if tag in _BIGNUMS and (major != _BYTES or is_open or number > MAX_BIGNUM_BYTES):
            raise ValueError(f"a CBOR integer has more than {MAX_BIGNUM_BYTES:,} bytes")
        if (items := items + (1 + number if tag in _BIGNUMS else 1)) > MAX_ITEMS:
            raise ValueError(f"the CBOR has more than {MAX_ITEMS:,} items")
        # A sender can choose such keys so that all have one hash.
        if hashed_every and left % hashed_every == 0 and _ARRAY <= major <= _TAG:
            raise ValueError("a CBOR key is an array, a map or a tagged value")
        left -= 1
        is_set, tag = tag == _SET, -1
        if major in (_BYTES, _TEXT) and not is_open:
            at += number
        elif _BYTES <= major <= _TAG:
            if len(outer) >= MAX_DEPTH:
                raise ValueError(f"the CBOR is nested more than {MAX_DEPTH} deep")
            if major == _TAG and (number in _COSTLY_TAGS or is_set):
                raise ValueError(f"CBOR tag {number} is not read here")
            outer.append((left, hashed_every))
            hashed_every = 2 if major == _MAP else int(is_set)
            if major == _TAG:
                left, tag = 1, number
            else:
                left = _OPEN_ENDED if is_open else number * (2 if major == _MAP else 1)
    return items
