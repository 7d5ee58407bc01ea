"""Each request that the broker serves, with one of its arrays swollen."""

from logbroker.server import table
from logbroker.wire.layout import Array, Nested, Sized, slots
from logbroker.wire.schema import Fixed

_SENSIBLE = {"acks": 1, "resource_type": 2, "num_partitions": 1, "replication_factor": 1, "validate_only": True}


def arrays_in(message, version):
    """The path of field names to each."""
    for slot in slots(message, version):
        shape = slot.shape.element if isinstance(slot.shape, Array) else slot.shape
        if slot.present and isinstance(slot.shape, Array):
            yield (slot.name,)
        if slot.present and isinstance(shape, Nested):
            yield from ((slot.name, *path) for path in arrays_in(shape.message, version))


def every_array():
    """With the request's type and version: the newest, and the last before it that differs in its fields."""
    for route in table.ROUTES:
        api = route.request_type.api
        by_id = {0: 12, 1: 12, 8: 9, 9: 9, 28: 5}.get(api.key)  # These later name topics by id.
        for version in {api.newest, by_id or api.newest}:
            for path in arrays_in(route.request_type, version):
                yield route.request_type, version, path


def swollen(message, version, path, count, text, topic_id, distinct, number=0):
    """Strings outside the swollen array are `text`. Its elements are all alike, or `distinct`."""

    def build(shape, name, default, rest, text, number):
        if isinstance(shape, Nested):
            return swollen(shape.message, version, rest, count, text, topic_id, distinct, number)
        if isinstance(shape, Sized):
            return text if shape.content is str else b""
        assert isinstance(shape, Fixed)
        if shape.format == "16s":
            return topic_id
        return _SENSIBLE.get(name, number if "partition" in name or name == "index" else default or 0)

    fields = {}
    for slot in (slot for slot in slots(message, version) if slot.present):
        rest = path[1:] if path[:1] == (slot.name,) else None
        if not isinstance(slot.shape, Array):
            is_optional = rest is None and (slot.default is None or slot.tag is not None)
            if not is_optional:
                fields[slot.name] = build(slot.shape, slot.name, slot.default, rest or (), text, number)
        elif rest == ():
            names = ((f"n{each}", each) if distinct else (text[:1], 0) for each in range(count))
            fields[slot.name] = [build(slot.shape.element, slot.name, 0, (), *each) for each in names]
        elif rest:
            fields[slot.name] = [build(slot.shape.element, slot.name, 0, rest, text, number)]
    return message(**fields)
