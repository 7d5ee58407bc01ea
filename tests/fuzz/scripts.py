"""Valid requests of every kind, and changes to the scripts that hold them."""

from contextlib import suppress
from functools import cache

import cbor2
from msgspec import inspect
from msgspec.structs import replace

from logbroker.metadata import queue_settings, settings
from logbroker.metadata.setting import Setting
from logbroker.server import table
from logbroker.wire import frames
from logbroker.wire.batch import build_batch
from logbroker.wire.layout import Array, Nested, Sized, slots
from logbroker.wire.own import OwnRequest
from tests.fuzz.stage import CALLERS, RAW, USER, join, split
from tests.fuzz.varying import Varier
from tests.simulation.world import START_MS

REQUEST_TYPES = {route.request_type.api.key: route.request_type for route in table.ROUTES}
BATCH = bytes(build_batch([(START_MS, b"key", b"value", (("name", b"text"),))]))
_MAX_CHUNKS = 6
_IDENTITIES = [("member_id", "group_id", *more) for more in ((), ("generation_id",), ("member_epoch",))]
_IDENTITIES += [("transactional_id", "producer_id", "producer_epoch")]
# By a part of a field's name, the first that matches.
_TEXTS = {
    "key": "producer_byte_rate",
    "mechanism": "SCRAM-SHA-256",
    "principal": f"User:{USER}",
    "host": "*",
    "transactional": "x",
    "share": "q",
    "queue": "q",
    "group": "classic",
    "entity_type": "client-id",
    "protocol_type": "consumer",
    "assignor": "uniform",
    "config.name": "retention.ms",
    "value": "100000",
    "topic": "t",
    "name": "t",
}
_NUMBERS = {"_ms": 10_000, "bytes": 2**20, "max": 10, "acks": -1, "resource_type": 2, "leader_epoch": -1, "node": 1}
_NUMBERS |= {"replica_id": -1, "num_": 1, "factor": 1, "count": 3, "generation": -1, "size": 10}
_NUMBERS |= {"pattern_type": 3, "operation": 3, "permission": 3, "mechanism": 1, "iterations": 4096}
_WORDS = ["q", "x", "classic", "consumer", "live-classic", "live-consumer", "slow", "1", "user", "ip", "range"]
_WORDS += ["producer_byte_rate", "consumer_byte_rate", "compact", "drop-oldest", "block", "interval", "Stable"]


def frame(request, version, caller="admin", correlation_id=0):
    return bytes(frames.write_request(request, version, correlation_id, caller)[4:])


def _by_name(values, path, default):
    *_, parent, name = path.lower().split(".")
    found = [value for part, value in values.items() if part in name or part == f"{parent[-7:-1]}.{name}"]
    return found[0] if found else default


def _text(path):
    text = _by_name(_TEXTS, path, "m")
    if path.startswith(("DeleteTopics", "DeleteShare", "AlterShare", "queue.delete")):
        return "spare"
    return "q" if "Share" in path and text != "m" else text


def _id(path, ids):
    if path.startswith("DeleteTopics"):
        return bytes(16)
    return ids["queue" if path.endswith("queue_id") else "q" if "share" in path.lower() or "queue" in path else "t"]


def message(shape, version, ids, path):
    """A value with every field filled in, with what the furnished brokers have where the field's name suggests it."""
    match shape:
        case Nested(kind):
            present = [slot for slot in slots(kind, version) if slot.present]
            return kind(**{s.name: message(s.shape, version, ids, f"{path}.{s.name}") for s in present})
        case Array(element):
            return [message(element, version, ids, path)]
        case Sized(content):
            return _text(path) if content is str else BATCH if content is memoryview else bytes(32)
    return {"?": False, "d": 1000.0, "16s": _id(path, ids)}.get(shape.format, _by_name(_NUMBERS, path, 0))


def fields(kind, ids, path):
    """As `message`, for a msgspec type, in the builtins that go into CBOR."""
    match kind:
        case inspect.Metadata():
            return fields(kind.type, ids, path)
        case inspect.StructType() | inspect.NamedTupleType():
            filled = {field.encode_name: fields(field.type, ids, f"{path}.{field.name}") for field in kind.fields}
            return list(filled.values()) if getattr(kind, "array_like", True) else filled
        case inspect.TupleType():
            return [fields(each, ids, path) for each in kind.item_types]
        case inspect.CollectionType():
            return [fields(kind.item_type, ids, path)]
        case inspect.DictType() if path.endswith("settings"):
            return {"lb.rate": "5"}
        case inspect.DictType():
            return {fields(kind.key_type, ids, path): fields(kind.value_type, ids, path)}
        case inspect.UnionType():
            return fields(kind.types[0], ids, path)
        case inspect.EnumType():
            return next(iter(kind.cls)).value
        case inspect.LiteralType():
            return kind.values[0]
        case inspect.StrType():
            return f"{ids['queue'].hex()}/{ids['q'].hex()}/0" if "ledger" in path else _text(path)
        case inspect.BytesType():
            return BATCH if path.endswith(("batch", "jobs")) else _id(path, ids)
    plain = {inspect.BoolType: False, inspect.FloatType: 1.0, inspect.IntType: _by_name(_NUMBERS, path, 0)}
    return plain.get(type(kind))


def own_call(call_type, ids):
    return OwnRequest(call_type.name, cbor2.dumps([1, fields(inspect.type_info(call_type), ids, call_type.name)]))


def is_own(chunk):
    return int.from_bytes(chunk[:2]) == OwnRequest.api.key


def last_of_each_kind(heard, count=3):
    """Pairs of a request and its version."""
    kinds = {}
    for chunk in heard:
        with suppress(ValueError, KeyError):  # Some of what was heard are replies.
            request, header = _read(chunk)
            kinds.setdefault(getattr(request, "name", type(request)), {})[chunk[8:]] = request, header.version
    return [pair for pairs in kinds.values() for pair in list(pairs.values())[-count:]]


def as_heard(request, heard):
    """The request with the member or the producer that the brokers know, as the latest of a similar kind named it."""
    family = "ConsumerGroup" in type(request).__name__
    for other, _ in heard:
        for names in _IDENTITIES:
            both = all(hasattr(each, name) for each in (request, other) for name in names)
            if both and getattr(other, names[0]) and family == ("ConsumerGroup" in type(other).__name__):
                request = replace(request, **{name: getattr(other, name) for name in names})
    return request


def _read(chunk):
    header = frames.read_request_header(memoryview(chunk))
    request_type = REQUEST_TYPES[header.key]
    if not request_type.api.oldest <= header.version <= request_type.api.newest:
        raise ValueError("no such version")
    return frames.read_counted_request(request_type, header, memoryview(chunk))[0], header


@cache
def _setting_names():
    declared = [each for module in (settings, queue_settings) for each in vars(module).values()]
    return sorted({each.name for each in declared if isinstance(each, Setting)})


def mutate(script, random, mutate_bytes, ids, seeds):
    chunks = split(script) or [b""]
    at, choice = random.randrange(len(chunks)), random.random()
    if choice < 0.1 and len(chunks) < _MAX_CHUNKS:
        chunks.insert(random.randint(0, len(chunks)), random.choice(split(random.choice(seeds))))
    elif choice < 0.15 and len(chunks) > 1:
        del chunks[at]
    elif choice < 0.16:
        chunks[at] = RAW + mutate_bytes(len(chunks[at]).to_bytes(4) + chunks[at])
    elif choice < 0.35:
        chunks[at] = mutate_bytes(chunks[at])
    else:
        names = random.choice([_WORDS, _WORDS, _setting_names()])
        varier = Varier(random, mutate_bytes, [*ids, *ids.values(), *names, BATCH])
        chunks[at] = _varied(chunks[at], random, varier) or mutate_bytes(chunks[at])
    return join(chunks)


def _varied(chunk, random, varier):
    for _ in range(8):
        with suppress(Exception):  # The request may be broken already, or the new value may not fit its field.
            request, (_, version, correlation_id, caller, _) = _read(chunk)
            if random.random() < 0.05:
                caller = random.choice([*CALLERS, USER, "slow"])
            elif is_own(chunk):
                request.body = varier.cbor(request.body)
            elif random.random() < 0.1:
                version = random.randint(request.api.oldest, request.api.newest)
            else:
                request = varier.vary(request)
            if (changed := frame(request, version, caller, correlation_id)) != chunk:
                return changed
    return None
