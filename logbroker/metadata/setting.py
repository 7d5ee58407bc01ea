"""What a setting is, how its values are checked, and how layers of settings give the value in force."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from enum import IntEnum
from typing import NamedTuple

import msgspec

from logbroker.wire.errors import ErrorCode, KafkaError

MAX_VALUE_CHARS = 4096
_DECIMAL = re.compile(r"\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


class Kind(IntEnum):
    """Numbered as in DescribeConfigs."""

    BOOLEAN = 1
    STRING = 2
    INT = 3
    LONG = 5
    DOUBLE = 6
    LIST = 7


class Source(IntEnum):
    """Where a value comes from, the strongest first. Numbered as in DescribeConfigs."""

    TOPIC = 1
    BROKER = 2
    ALL_BROKERS = 3
    COMMAND_LINE = 4
    DEFAULT = 5


class Layer(NamedTuple):
    name: str
    value: str
    source: Source


class Setting(msgspec.Struct, frozen=True):
    name: str
    kind: Kind
    default: str
    broker_name: str | None = None
    """The broker setting that gives a topic setting its default."""
    meaning: str | None = None
    """None for a setting of Kafka's that is accepted and has no effect here."""
    least: int | None = None
    most: int | None = None
    choices: tuple[str, ...] = ()
    form: tuple[str, str] | None = None
    """A pattern for the whole value, and the same in words."""
    max_chars: int = MAX_VALUE_CHARS

    def check(self, value: str | None) -> str:
        """The value as it is stored."""
        if value is None:
            raise KafkaError(ErrorCode.INVALID_CONFIG, f"{self.name} needs a value")
        if self.kind == Kind.LIST and "" in list_items(value):
            raise KafkaError(ErrorCode.INVALID_CONFIG, f"{self.name} has an empty item in {value!r}")
        text = ",".join(list_items(value)) if self.kind == Kind.LIST else value.strip()
        text = text.lower() if self.kind == Kind.BOOLEAN else text
        if wanted := self._unmet(text):
            raise KafkaError(ErrorCode.INVALID_CONFIG, f"{self.name} must be {wanted}, not {value!r}")
        return str(int(text)) if self.kind in (Kind.INT, Kind.LONG) else text

    def _unmet(self, text: str) -> str | None:
        if len(text) > self.max_chars:
            return f"at most {self.max_chars} characters"
        if self.form and not re.fullmatch(self.form[0], text):
            return self.form[1]
        if self.kind in (Kind.INT, Kind.LONG):
            bound = 2**31 if self.kind == Kind.INT else 2**63
            least, most = -bound if self.least is None else self.least, bound - 1 if self.most is None else self.most
            fits = re.fullmatch(r"[+-]?[0-9]{1,30}", text) and least <= int(text) <= most
            return None if fits else f"a whole number from {least} to {most}"
        if self.kind == Kind.DOUBLE:
            return None if _DECIMAL.fullmatch(text) and float(text) <= 1 else "from 0 to 1"
        choices = self.choices or (("true", "false") if self.kind == Kind.BOOLEAN else ())
        given = list_items(text) if self.kind == Kind.LIST else [text]
        return " or ".join(choices) if choices and not set(given) <= set(choices) else None


def list_items(value: str) -> list[str]:
    return list(dict.fromkeys(item.strip() for item in value.split(","))) if value.strip() else []


def look_up(known: Mapping[str, Setting], name: str) -> Setting:
    if (setting := known.get(name)) is None:
        nearest = get_close_matches(name[:100], known, n=1, cutoff=0.5)
        hint = f"; did you mean {nearest[0]}?" if nearest else ""
        raise KafkaError(ErrorCode.INVALID_CONFIG, f"there is no setting {name[:100]!r}{hint}")
    return setting


def check_all(known: Mapping[str, Setting], given: Iterable[tuple[str, str | None]]) -> dict[str, str]:
    return {name: look_up(known, name).check(value) for name, value in given}


class Layers(NamedTuple):
    """What has been set for a topic, for this broker, and for all brokers."""

    topic: Mapping[str, str]
    broker: Mapping[str, str]
    all_brokers: Mapping[str, str]
    defaults: Mapping[str, str] = {}
    """Those that depend on the cluster, in place of the declared ones."""

    def of(self, setting: Setting) -> list[Layer]:
        """Each value that the setting has, the one in force first."""
        wider_name = setting.broker_name or setting.name
        places = (
            (setting.name, self.topic, Source.TOPIC),
            (wider_name, self.broker, Source.BROKER),
            (wider_name, self.all_brokers, Source.ALL_BROKERS),
        )
        found = [Layer(name, values[name], source) for name, values, source in places if name in values]
        return [*found, Layer(wider_name, self.defaults.get(setting.name, setting.default), Source.DEFAULT)]

    def value(self, setting: Setting) -> str:
        return self.of(setting)[0].value
