"""The variables that hold passwords. `lb` takes them out of its environment, so that no child process inherits them."""

import os

from logbroker.tools.failure import Failure

_NAMES = "LB_PASSWORD", "LB_ADMIN_PASSWORD", "LB_ETCD_PASSWORD"
_taken: dict[str, str] = {}


def hide() -> None:
    _taken.update({name: os.environ.pop(name, "") for name in _NAMES})


def read(name: str) -> str:
    """Empty if it was not set."""
    return os.environ.get(name) or _taken.get(name, "")


def login() -> tuple[str | None, str | None]:
    """The user and password for a client command."""
    user, password = os.environ.get("LB_USER"), read("LB_PASSWORD")
    if bool(user) != bool(password):
        given, missing = ("LB_USER", "LB_PASSWORD") if user else ("LB_PASSWORD", "LB_USER")
        raise Failure(f"{given} is set without {missing}", "Set both, or neither.")
    return user or None, password or None
