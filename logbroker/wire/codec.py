"""Compiles a straight-line reader and writer for each message class and version, on first use.

Generated code has no per-field dispatch, and packs each run of fixed-width fields with one `struct` call. Only
declarations feed the generator, never input.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count, groupby
from typing import Any, TypeVar, cast

from logbroker.wire.layout import Array, Nested, Shape, Sized, Slot, slots
from logbroker.wire.schema import Buffer, Fixed, Message, Spliced

MAX_ELEMENTS = 5_000_000
"""Array elements and tagged fields in one message, all told: each costs far more memory than its bytes."""
MAX_STRING_BYTES = 2**15 - 1
_CONVERSIONS: dict[type, str] = {str: "str({}, 'utf-8')", bytes: "bytes({})", memoryview: "{}"}

MessageT = TypeVar("MessageT", bound=Message)
Splices = list[tuple[int, Spliced]]


class MalformedMessage(ValueError):
    """The bytes are not the message that they claim to be."""


def decode(
    message: type[MessageT],
    version: int,
    flexible: bool,
    data: Buffer,
    start: int = 0,
    max_elements: int = MAX_ELEMENTS,
) -> MessageT:
    """Reads one message from `data[start:]`. Bytes after its end are ignored, as Kafka ignores them."""
    return decode_counted(message, version, flexible, data, start, max_elements)[0]


def decode_counted(
    message: type[MessageT], version: int, flexible: bool, data: Buffer, start: int, max_elements: int
) -> tuple[MessageT, int]:
    """As `decode`, with the number of its elements."""
    try:
        return _reader(cast(type, message), version, flexible)(memoryview(data), start, max_elements)
    except (struct.error, IndexError):
        raise MalformedMessage(f"{message.__name__} v{version} ends early") from None
    except ValueError as error:
        raise MalformedMessage(f"{message.__name__} v{version}: {error}") from None


def encode_into(out: bytearray, message: Message, version: int, flexible: bool) -> Splices:
    """Appends the message to `out`, and returns where each of its `Spliced` values belongs."""
    splices: Splices = []
    _writer(type(message), version, flexible)(message, out, splices)
    return splices


def encode(message: Message, version: int, flexible: bool) -> bytes:
    out = bytearray()
    encode_into(out, message, version, flexible)
    return bytes(out)


def read_uvarint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 35, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("a varint is longer than five bytes")


def _write_uvarint(out: bytearray, value: int) -> None:
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)


class _Source:
    """The text of one function in the making, and the objects that it refers to."""

    def __init__(self, signature: str, version: int, flexible: bool) -> None:
        self.version = version
        self.flexible = flexible
        self._lines = [f"def compiled({signature}):"]
        self._depth = 1
        self._numbers = count()
        self._globals: dict[str, Any] = {
            "read_uvarint": read_uvarint,
            "write_uvarint": _write_uvarint,
            "Spliced": Spliced,
        }

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(head + ":")
        self._depth += 1
        yield
        self._depth -= 1

    def variable(self) -> str:
        return f"v{next(self._numbers)}"

    def constant(self, value: object) -> str:
        name = self.variable()
        self._globals[name] = value
        return name

    def finish(self, title: str) -> Callable[..., Any]:
        exec(compile("\n".join(self._lines), f"<{title} v{self.version}>", "exec"), self._globals)
        return cast(Callable[..., Any], self._globals["compiled"])


def _runs(fields: list[Slot]) -> Iterator[tuple[str, list[Slot]]]:
    """The untagged fields in order: runs of fixed-width ones with their format, and runs of others with ""."""
    inline = [field for field in fields if field.present and field.tag is None]
    for _, group in groupby(inline, lambda field: isinstance(field.shape, Fixed)):
        run = list(group)
        yield "".join(field.shape.format for field in run if isinstance(field.shape, Fixed)), run


def _tagged(fields: list[Slot]) -> list[Slot]:
    return sorted((field for field in fields if field.present and field.tag is not None), key=lambda f: f.tag or 0)


def _length_format(shape: Sized | Array) -> str:
    return "h" if isinstance(shape, Sized) and shape.content is str else "i"


class _ReaderSource(_Source):
    def value(self, shape: Shape, target: str) -> None:
        if isinstance(shape, Fixed):
            self.fixed(shape.format, [target])
        elif isinstance(shape, Nested):
            self.nested(shape, target)
        else:
            self.length(shape)
            with self.block("if n < 0"):
                self.line(f"{target} = None" if shape.nullable else "raise ValueError('a required field is null')")
            with self.block("elif n > end - at"):
                self.line("raise ValueError(f'a length of {n} with {end - at} bytes left')")
            with self.block("else"):
                if isinstance(shape, Sized):
                    self.sized(shape, target)
                else:
                    self.array(shape, target)

    def fixed(self, formats: str, targets: list[str]) -> None:
        packer = struct.Struct(">" + formats)
        self.line(f"{', '.join(targets)}, = {self.constant(packer.unpack_from)}(data, at); at += {packer.size}")

    def uvarint(self, target: str) -> None:
        self.line(f"{target} = data[at]; at += 1")
        self.line(f"if {target} > 127: {target}, at = read_uvarint(data, at - 1)")

    def length(self, shape: Sized | Array) -> None:
        if self.flexible:
            self.uvarint("n")
            self.line("n -= 1")
        else:
            self.fixed(_length_format(shape), ["n"])

    def spend(self) -> None:
        self.line("allowance -= n")
        self.line("if allowance < 0: raise ValueError(f'more than {max_elements:,} elements')")

    def sized(self, shape: Sized, target: str) -> None:
        if shape.content is str:
            self.line(f"if n > {MAX_STRING_BYTES}: raise ValueError(f'a string of {{n}} bytes')")
        template = _CONVERSIONS[shape.content]
        self.line(f"{target} = {template.format('data[at:at + n]')}; at += n")

    def array(self, shape: Array, target: str) -> None:
        self.spend()
        element = self.variable()
        self.line(f"{target} = []")
        with self.block("for _ in range(n)"):
            self.value(shape.element, element)
            self.line(f"{target}.append({element})")

    def nested(self, shape: Nested, target: str) -> None:
        if shape.nullable:
            self.fixed("b", ["n"])
            self.line(f"{target} = None")
            with self.block("if n >= 0"):
                self.nested(Nested(shape.message, nullable=False), target)
            return
        fields = slots(shape.message, self.version)
        names = {field.name: self.variable() if field.present else repr(field.default) for field in fields}
        for formats, run in _runs(fields):
            if formats:
                self.fixed(formats, [names[field.name] for field in run])
            else:
                for field in run:
                    self.value(field.shape, names[field.name])
        if self.flexible:
            self.tags(_tagged(fields), names)
        self.line(f"{target} = {self.constant(shape.message)}({', '.join(names.values())})")

    def tags(self, fields: list[Slot], names: dict[str, str]) -> None:
        for field in fields:
            self.line(f"{names[field.name]} = {field.default!r}")
        tag, after = self.variable(), self.variable()
        self.uvarint("n")
        with self.block("if n"):
            self.spend()
            with self.block("for _ in range(n)"):
                self.uvarint(tag)
                self.uvarint(after)
                self.line(f"{after} += at")
                for field in fields:
                    with self.block(f"if {tag} == {field.tag}"):
                        self.value(field.shape, names[field.name])
                self.line(f"if not at <= {after} <= end: raise ValueError('a tagged field has the wrong size')")
                self.line(f"at = {after}")


class _WriterSource(_Source):
    def value(self, shape: Shape, source: str) -> None:
        if isinstance(shape, Fixed):
            self.fixed(shape.format, [source])
            return
        name = self.variable()
        self.line(f"{name} = {source}")
        if isinstance(shape, Nested):
            self.nested(shape, name)
            return
        with self.block(f"if {name} is None"):
            self.length(shape, "-1" if shape.nullable else "0")
        with self.block("else"):
            if isinstance(shape, Sized):
                self.sized(shape, name)
            else:
                self.length(shape, f"len({name})")
                element = self.variable()
                with self.block(f"for {element} in {name}"):
                    self.value(shape.element, element)

    def fixed(self, formats: str, sources: list[str]) -> None:
        self.line(f"out += {self.constant(struct.Struct('>' + formats).pack)}({', '.join(sources)})")

    def length(self, shape: Sized | Array, length: str) -> None:
        if self.flexible:
            self.line(f"n = {length} + 1")
            self.line("out.append(n) if n < 128 else write_uvarint(out, n)")
        else:
            self.fixed(_length_format(shape), [length])

    def sized(self, shape: Sized, name: str) -> None:
        if shape.content is str:
            self.line(f"{name} = {name}.encode()")
        self.length(shape, f"len({name})")
        if shape.content is memoryview:
            self.line(f"if isinstance({name}, Spliced): splices.append((len(out), {name}))")
            self.line(f"else: out += {name}")
        else:
            self.line(f"out += {name}")

    def nested(self, shape: Nested, name: str) -> None:
        if shape.nullable:
            self.line(f"out.append(0xFF if {name} is None else 1)")
            with self.block(f"if {name} is not None"):
                self.nested(Nested(shape.message, nullable=False), name)
            return
        fields = slots(shape.message, self.version)
        for formats, run in _runs(fields):
            if formats:
                self.fixed(formats, [f"{name}.{field.name}" for field in run])
            else:
                for field in run:
                    self.value(field.shape, f"{name}.{field.name}")
        if self.flexible:
            self.tags(_tagged(fields), name)

    def tags(self, fields: list[Slot], name: str) -> None:
        conditions = [f"({name}.{field.name} != {field.default!r})" for field in fields]
        self.line(f"out.append({' + '.join(conditions) or 0})")
        for field, condition in zip(fields, conditions, strict=True):
            with self.block(f"if {condition}"):
                outer = self.variable()
                self.line(f"{outer}, out = out, bytearray()")
                self.value(field.shape, f"{name}.{field.name}")
                self.line(f"write_uvarint({outer}, {field.tag}); write_uvarint({outer}, len(out))")
                self.line(f"{outer} += out; out = {outer}")


@cache
def _reader(message: type[Message], version: int, flexible: bool) -> Callable[[memoryview, int, int], tuple[Any, int]]:
    source = _ReaderSource("data, at, max_elements", version, flexible)
    source.line("end = len(data); allowance = max_elements")
    source.value(Nested(message, nullable=False), "message")
    source.line("return message, max_elements - allowance")
    return source.finish(f"read {message.__name__}")


@cache
def _writer(message: type[Message], version: int, flexible: bool) -> Callable[[Message, bytearray, Splices], None]:
    source = _WriterSource("message, out, splices", version, flexible)
    source.value(Nested(message, nullable=False), "message")
    return source.finish(f"write {message.__name__}")
