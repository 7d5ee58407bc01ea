"""The log of who changed what, and of who was denied what."""

import logging

import trio

logger = logging.getLogger("logbroker.audit")

MAX_LINE_CHARS = 32_000
MAX_DENIALS_LOGGED = 50
DENIALS_WINDOW_S = 10
RESETS_WINDOW_S = 60
_MAX_REMEMBERED_COMMITTERS = 10_000


def note_change(user: str, host: str, what: str) -> None:
    """`what` must quote any text of a client's with `repr`, so that it cannot pass for more of the line."""
    shown = what if len(what) <= MAX_LINE_CHARS else f"{what[:MAX_LINE_CHARS]}... ({len(what)} characters in all)"
    logger.info("user %r at %s %s", user, host, shown, extra={"user": user, "host": host})


class Denials:
    """In each window, logs a bounded number of different denials. The next window's first line counts the rest."""

    def __init__(self) -> None:
        self._window_ends_s = float("-inf")
        self._logged: set[tuple[str, str, str]] = set()
        self._left_out = 0

    def note(self, user: str, host: str, what: str) -> None:
        if (now_s := trio.current_time()) >= self._window_ends_s:
            if self._left_out:
                logger.warning("%d more denials were not logged", self._left_out, extra={"count": self._left_out})
            self._window_ends_s, self._logged, self._left_out = now_s + DENIALS_WINDOW_S, set(), 0
        if (user, host, what) in self._logged or len(self._logged) >= MAX_DENIALS_LOGGED:
            self._left_out += 1
            return
        self._logged.add((user, host, what))
        logger.warning("denied: user %r at %s lacks %s", user, host, what, extra={"user": user, "host": host})


class Resets:
    """To reset a group is to commit without being a member. So does a consumer that assigns itself, all day long."""

    def __init__(self) -> None:
        self._window_ends_s = float("-inf")
        self._logged: set[int] = set()

    def is_news(self, committer: object) -> bool:
        """True once a window for each."""
        if (now_s := trio.current_time()) >= self._window_ends_s or len(self._logged) >= _MAX_REMEMBERED_COMMITTERS:
            self._window_ends_s, self._logged = now_s + RESETS_WINDOW_S, set()
        is_new = hash(committer) not in self._logged
        self._logged.add(hash(committer))
        return is_new
