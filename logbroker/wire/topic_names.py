"""Kafka's rule for a topic's name, and the names that brokers keep for themselves."""

import re

MAX_TOPIC_CHARS = 249
TOPIC_PATTERN = rf"[A-Za-z0-9._-]{{1,{MAX_TOPIC_CHARS}}}"
GROUPS_TOPIC = "__consumer_offsets"
QUEUES_TOPIC = "__share_group_state"
TRANSACTIONS_TOPIC = "__transaction_state"
INTERNAL_TOPICS = frozenset({GROUPS_TOPIC, QUEUES_TOPIC, TRANSACTIONS_TOPIC})


def only_readable(name: str) -> str:
    return f"{name} is the broker's own; clients may only read it"


def name_fault(name: str) -> str | None:
    if re.fullmatch(TOPIC_PATTERN, name) and name not in (".", ".."):
        return None
    rule = f"a name is 1 to {MAX_TOPIC_CHARS} ASCII letters, digits, '.', '_' and '-', and is not '.' or '..'"
    return f"{name[:300]!r} is not a topic name: {rule}"
