"""Turns a topic's settings, which are text, into what its logs go by."""

from logbroker.metadata import settings
from logbroker.metadata.cluster import Cluster
from logbroker.metadata.model import Topic
from logbroker.metadata.setting import Layers, Setting, Source, list_items
from logbroker.partition.settings import CompactionSettings, LogSettings


def min_in_sync_setting(cluster: Cluster, topic: Topic) -> int | None:
    """None where nobody has set it, which means a majority of the replicas."""
    in_force = settings.layers(cluster, topic).of(settings.MIN_IN_SYNC)[0]
    return None if in_force.source == Source.DEFAULT else int(in_force.value)


def log_settings(layers: Layers) -> LogSettings:
    policies = list_items(layers.value(settings.CLEANUP_POLICY))

    def number(setting: Setting) -> int:
        return int(layers.value(setting))

    def retention(setting: Setting) -> int | None:
        return number(setting) if "delete" in policies and number(setting) >= 0 else None

    max_lag = settings.MAX_COMPACTION_LAG_MS
    compaction = CompactionSettings(
        delete_retention_ms=number(settings.DELETE_RETENTION_MS),
        min_lag_ms=number(settings.MIN_COMPACTION_LAG_MS),
        max_lag_ms=None if layers.value(max_lag) == max_lag.default else number(max_lag),
        min_dirty_ratio=float(layers.value(settings.MIN_DIRTY_RATIO)),
    )
    return LogSettings(
        sync_always=layers.value(settings.SYNC) == "always",
        flush_ms=number(settings.FLUSH_MS),
        segment_bytes=number(settings.SEGMENT_BYTES),
        segment_ms=number(settings.SEGMENT_MS),
        retention_ms=retention(settings.RETENTION_MS),
        retention_bytes=retention(settings.RETENTION_BYTES),
        max_batch_bytes=number(settings.MAX_MESSAGE_BYTES),
        max_decompressed_bytes=number(settings.MAX_DECOMPRESSED),
        log_append_time=layers.value(settings.TIMESTAMP_TYPE) == "LogAppendTime",
        timestamp_before_max_ms=number(settings.TIMESTAMP_BEFORE_MAX_MS),
        timestamp_after_max_ms=number(settings.TIMESTAMP_AFTER_MAX_MS),
        keys_required="compact" in policies,
        trimmable="delete" in policies or not policies,
        compaction=compaction if "compact" in policies else None,
    )
