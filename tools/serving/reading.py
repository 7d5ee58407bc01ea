"""Reads `Flags` from a config file, and from a command line that is plainly right. Any other is left to typer."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from logbroker.tools.failure import Failure
from logbroker.tools.serving.flags import DECLARED, KINDS, MAX_NUMBER, Flags, option

_NOT_IN_A_FILE = "reset_admin_password", "config"
_FILE_KINDS = {name: str if kind is Path else kind for name, kind in KINDS.items() if name not in _NOT_IN_A_FILE}
_KIND_NAMES = {str: "text in quotes", bool: "true or false", int: "a whole number"}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def read_file(path: Path) -> dict[str, object]:
    import tomllib

    try:
        given = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise Failure(f"{path} is not valid TOML: {error}") from None
    values = {}
    for key, value in given.items():
        if (kind := _FILE_KINDS.get(name := key.replace("-", "_"))) is None:
            names = ", ".join(name.replace("_", "-") for name in _FILE_KINDS)
            raise Failure(f"{path}: there is no setting {key!r}", f"The settings are {names}.")
        if type(value) is not kind:
            raise Failure(f"{path}: {key} must be {_KIND_NAMES[kind]}")
        values[name] = value
    return values


def read_plain(arguments: Sequence[str], variables: Mapping[str, str]) -> Flags | None:
    """What typer would make of them, or None if they hold a mistake, a call for help or a rare spelling."""
    given = {name: variables[flag.variable] for name, flag in DECLARED.items() if flag.variable in variables}
    try:
        given |= _options(arguments)
        if "config" in given:
            if not (path := Path(given["config"])).is_file():
                return None  # What is read from a pipe here would be missing for typer.
            given = {name: str(value) for name, value in read_file(path).items()} | given
        return Flags(**{name: _value(KINDS[name], text) for name, text in given.items()})
    except (LookupError, ValueError, OSError, Failure):
        return None


def _options(arguments: Sequence[str]) -> dict[str, str]:
    names, given, words = {option(name): name for name in DECLARED}, {}, iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if KINDS[names[flag]] is bool:
            given[names[word]] = "true"  # By the whole word, as a switch takes no value.
        else:
            given[names[flag]] = value if equals else next(words, "")
        if not given[names[flag]]:
            raise ValueError(word)
    return given


def _value(kind: type, text: str) -> Any:
    if kind is bool:
        return _TRUTHS[text.lower()]
    if (
        not text
        or text.startswith("-")
        or not text.isprintable()
        or (kind is int and not (text.isascii() and text.isdecimal() and int(text) <= MAX_NUMBER))
        or (kind is Path and os.path.exists(text) and not os.access(text, os.R_OK))
    ):
        raise ValueError(text)
    return kind(text)
