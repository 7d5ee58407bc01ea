"""Incremental fetches (KIP-227). `session.py` works out what to read and to tell; `slot.py` has ids and limits."""
