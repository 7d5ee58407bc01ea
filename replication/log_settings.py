"""Turns a topic's settings, which are text, into what its logs go by."""

from logbroker.metadata import settings
from logbroker.metadata.setting import Layers, Setting, list_items
from logbroker.partition.settings import LogSettings


def log_settings(layers: Layers) -> LogSettings:
    policies = list_items(layers.value(settings.CLEANUP_POLICY))

    def number(setting: Setting) -> int:
        return int(layers.value(setting))

    def retention(setting: Setting) -> int | None:
        return number(setting) if "delete" in policies and number(setting) >= 0 else None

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
    )
