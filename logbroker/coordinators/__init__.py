"""State that a broker keeps for its clients, in internal topics.

The rules are pure machines (`machine.py`), one for each group. `runtime.py` hosts them all: it finds the `shard.py`
for a name, which runs the machine, stores its records (`state_log.py`) and holds its replies until those are committed.
"""
