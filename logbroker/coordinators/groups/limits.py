"""The bounds on a group. Those that Kafka has too are at its defaults."""

MIN_SESSION_TIMEOUT_MS = 6_000
MAX_SESSION_TIMEOUT_MS = 30 * 60_000
MAX_MEMBERS = 10_000
"""Counting those that have been given an id and have yet to join with it."""
MAX_MEMBERS_BYTES = 16 * 2**20
"""The ids and protocol metadata of a group's members, all told."""
MAX_OFFSET_METADATA_CHARS = 4096
OFFSET_RETENTION_MS = 7 * 24 * 3_600_000
SWEEP_DELAY_S = 600.0
"""How long an empty group with no offsets stays, and the least time between two looks for expired offsets."""
