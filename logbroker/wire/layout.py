"""Turns a declared message class into the list of fields that one version of it has."""

from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, TypeAlias, Union, get_args, get_origin, get_type_hints

import msgspec

from logbroker.wire.schema import Field, Fixed, Message, Uuid


class Sized(msgspec.Struct, frozen=True):
    """A length, then that much of `content`: str, bytes, or memoryview for record batches."""

    content: type
    nullable: bool


class Array(msgspec.Struct, frozen=True):
    element: "Shape"
    nullable: bool


class Nested(msgspec.Struct, frozen=True):
    message: type[Message]
    nullable: bool


Shape: TypeAlias = Fixed | Sized | Array | Nested


class Slot(msgspec.Struct, frozen=True):
    name: str
    shape: Shape
    default: object
    present: bool
    tag: int | None


@cache
def slots(message: type[Message], version: int) -> list[Slot]:
    """Every field of the class in declared order, with whether this version has it."""
    hints = get_type_hints(message, include_extras=True)
    found = []
    for info in msgspec.structs.fields(message):
        hint, marks = _unwrap(hints[info.name])
        field = next((mark for mark in marks if isinstance(mark, Field)), Field())
        # A tagged structure is left out when None; it has no null of its own.
        nullable = NoneType in get_args(hint) and version >= field.null_since and field.tag is None
        default = [] if info.default is msgspec.NODEFAULT else info.default
        shape = _shape(hints[info.name], nullable or (field.tag is not None and str in get_args(hint)))
        found.append(Slot(info.name, shape, default, field.since <= version <= field.until, field.tag))
    return found


def _unwrap(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    return (get_args(hint)[0], get_args(hint)[1:]) if get_origin(hint) is Annotated else (hint, ())


def _shape(hint: Any, nullable: bool) -> Shape:
    hint, marks = _unwrap(hint)
    if marks and isinstance(marks[0], Fixed):
        return marks[0]
    if get_origin(hint) in (Union, UnionType):
        return Sized(memoryview, nullable) if memoryview in get_args(hint) else _shape(get_args(hint)[0], nullable)
    if get_origin(hint) is list:
        return Array(_shape(get_args(hint)[0], False), nullable)
    if hint is bool:
        return Fixed("?")
    if hint is Uuid:
        return Fixed("16s")
    if hint in (str, bytes):
        return Sized(hint, nullable)
    return Nested(hint, nullable)
