"""Makes and changes decoded values. Changing bytes alone seldom gets past a parser to the code behind it."""

from contextlib import suppress

import cbor2
import msgspec

from logbroker.wire.batch import HEADER_BYTES, MAGIC, read_header, rewrite_header

NUMBERS = [sign * 2**bits + step for bits in (7, 15, 31, 62, 63, 64) for sign in (1, -1) for step in (-1, 0)]
NUMBERS += [*range(-6, 9)] * 2 + [100, 1000, 10_000, 60_000, 1_800_000_000_000, 10**400]
FLOATS = [0.0, -1.0, 0.5, 5e-324, 1e308, float("inf"), float("-inf"), float("nan")]
TEXTS = ["", " ", "*", ".", "..", "a/b", "\0", "é" * 200, "x" * 250, "x" * 32_767, "(", ".*", "²", "true", "nan", "inf"]
TEXTS += ["-1", "0", "1", "1e400", "9" * 5000, str(2**31), str(2**63 - 1), "a,b"]
STRANGERS = [None, True, 0, 0.5, "", b"", [], {}, [[]], cbor2.CBORTag(2, b"\xff" * 20), cbor2.undefined]


class Varier:
    def __init__(self, random, mutate_bytes, known=()):
        """`known` are the names, ids and numbers that mean something to the code under test."""
        self._random, self._mutate_bytes, self._known = random, mutate_bytes, known

    def vary(self, value):
        """The value with one change somewhere inside it."""
        random = self._random
        if value is None or random.random() < 0.02:
            return random.choice([*STRANGERS, *self._known[:20]]) if random.random() < 0.5 else None
        if isinstance(value, msgspec.Struct) and value.__struct_fields__:
            name = random.choice(value.__struct_fields__)
            return msgspec.structs.replace(value, **{name: self.vary(getattr(value, name))})
        if isinstance(value, list | tuple) and value:
            return self._list(list(value))
        if isinstance(value, dict) and value:
            return self._dict(value)
        if isinstance(value, bool):
            return not value
        if isinstance(value, int):
            return random.choice([value + 1, value - 1, *random.choices(NUMBERS, k=4), self._like(value)])
        if isinstance(value, float):
            return random.choice(FLOATS)
        if isinstance(value, str):
            changed = self._mutate_bytes(value.encode()).decode(errors="ignore")
            return random.choice([changed, random.choice(TEXTS), self._like(value), self._like(value)])
        if isinstance(value, bytes | bytearray | memoryview):
            return self._like(bytes(value)) if random.random() < 0.3 else self._bytes(bytes(value))
        return value

    def cbor(self, data):
        with suppress(cbor2.CBORError, TypeError, ValueError):
            if self._random.random() < 0.85:
                version, fields = cbor2.loads(data)
                return cbor2.dumps([version, self.vary(fields)])
        return self._mutate_bytes(data)

    def batch(self, data):
        """With a good length and CRC."""
        if self._random.random() < 0.5:
            data = self._mutate_bytes(data).ljust(HEADER_BYTES, b"\0")
            header = read_header(data)
        else:
            header = self.vary(read_header(data))
        with suppress(Exception):  # The header may no longer fit its fields.
            header.length = len(data) - 12
            rewrite_header(header, memoryview(repaired := bytearray(data)))
            return bytes(repaired)
        return data

    def _like(self, value):
        return self._random.choice([each for each in self._known if type(each) is type(value)] or [value])

    def _bytes(self, data):
        if len(data) >= HEADER_BYTES and data[16] == MAGIC:
            return self.batch(data)
        return self.cbor(data) if data.startswith(b"\x82\x01") else self._mutate_bytes(data)

    def _list(self, items):
        at, choice = self._random.randrange(len(items)), self._random.random()
        if choice < 0.08:
            del items[at]
        elif choice < 0.2:
            items.append(items[at])
        else:
            items[at] = self.vary(items[at])
        return items

    def _dict(self, entries):
        entries, key, choice = dict(entries), self._random.choice(list(entries)), self._random.random()
        if choice < 0.05:
            del entries[key]
        elif choice < 0.15 and isinstance(key, int | str | bytes):
            with suppress(TypeError):
                entries[self.vary(key)] = entries[key]
        else:
            entries[key] = self.vary(entries[key])
        return entries
