"""Names for workers and calls."""

from uuid import uuid4


def new_id() -> str:
    """Not from `random`, which programs seed: two workers with one id could settle each other's jobs."""
    return uuid4().hex
