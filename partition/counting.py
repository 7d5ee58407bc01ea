"""How many records lie between two offsets. Whatever reports a count of records asks here."""


def records_between(first: int, stop: int) -> int:
    """From `first` to just before `stop`. Every offset holds a record."""
    return max(0, stop - first)
