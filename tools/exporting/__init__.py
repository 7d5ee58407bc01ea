"""From a topic to a file, for `lb export`. Start at `save.py`; the columns come from `client/table.py`."""
