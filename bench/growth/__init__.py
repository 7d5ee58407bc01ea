"""Whether ten times the partitions, topics, connections, log or groups costs more than ten times as much.

Run `python -m bench.growth [PART]`. Each part is a module that yields its figures at one size.
"""
