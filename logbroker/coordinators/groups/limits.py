"""The bounds on a group. Those that Kafka has too are at its defaults."""

MIN_SESSION_TIMEOUT_MS = 6_000
MAX_SESSION_TIMEOUT_MS = 30 * 60_000
DEFAULT_SESSION_TIMEOUT_MS = 45_000
"""Under the consumer protocol, where Kafka's clients cannot choose."""
MAX_MEMBERS = 10_000
"""Counting those that have been given an id and have yet to join with it."""
MAX_MEMBERS_BYTES = 16 * 2**20
"""The ids, subscriptions and protocol metadata of a group's members, all told."""
MAX_SHARE_MEMBER_ID_CHARS = 36
MAX_DESCRIBED_PARTITIONS = 2_000_000
"""Over all the members of a share group, each of which has every partition of its topics."""
MAX_PATTERNS = 100
"""Different ones in a group."""
MAX_PATTERN_CHARS = 8192
MAX_PATTERN_EXPANSIONS = 50
"""Counted repeats and Unicode classes. RE2 spells each out before it minds its budget, in up to 0.2 ms."""
MAX_PATTERN_MEMORY_BYTES = 2**18
"""RE2's budget for one pattern. It bounds the compiled program too, and so the time that a match can take."""
MAX_OFFSET_METADATA_CHARS = 4096
OFFSET_RETENTION_MS = 7 * 24 * 3_600_000
SWEEP_DELAY_S = 600.0
"""How long an empty group with no offsets stays, and the least time between two looks for expired offsets."""
