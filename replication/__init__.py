"""Partitions as this broker hosts them: who leads, who follows, and what is committed. It knows nothing of groups.

Start at `rules`, which is pure and holds every change that a partition's state can undergo; `steward` proposes them.
`replicas` is the set of partitions here, and `leader` one that takes writes. Records travel from a `feed` on the leader
to a `follower`. `docs/guarantees.md` says what all this promises.
"""
