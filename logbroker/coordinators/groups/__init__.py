"""Consumer groups: who is in them, and how far they have read.

`group.py` is the machine for one group, made of a membership (`classic.py` or `consumer/`) and `offsets.py`.
`coordinator.py` hosts those machines; everything else here is pure.
"""
