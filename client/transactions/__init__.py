"""Writes, and a consumer's offsets, that take effect together or not at all. Start at `block`."""
