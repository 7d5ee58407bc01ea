"""What a log needs to know of its topic's settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CompactionSettings:
    delete_retention_ms: int
    min_lag_ms: int
    max_lag_ms: int | None
    min_dirty_ratio: float


@dataclass(frozen=True)
class LogSettings:
    """`logbroker.metadata.settings` declares the names, defaults and meanings. None is no limit."""

    sync_always: bool
    flush_ms: int
    segment_bytes: int
    segment_ms: int
    retention_ms: int | None
    retention_bytes: int | None
    max_batch_bytes: int
    max_decompressed_bytes: int
    log_append_time: bool
    timestamp_before_max_ms: int
    timestamp_after_max_ms: int
    keys_required: bool
    trimmable: bool
    compaction: CompactionSettings | None
