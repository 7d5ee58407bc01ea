"""Kafka's rule for a topic's name."""

import re

MAX_TOPIC_CHARS = 249
TOPIC_PATTERN = rf"[A-Za-z0-9._-]{{1,{MAX_TOPIC_CHARS}}}"


def name_fault(name: str) -> str | None:
    if re.fullmatch(TOPIC_PATTERN, name) and name not in (".", ".."):
        return None
    rule = f"a name is 1 to {MAX_TOPIC_CHARS} ASCII letters, digits, '.', '_' and '-', and is not '.' or '..'"
    return f"{name[:300]!r} is not a topic name: {rule}"
