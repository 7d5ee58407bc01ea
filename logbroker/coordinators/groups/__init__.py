"""Consumer groups: who is in them, and how far they have read. Also who is in a share group, which is a queue.

`group.py` is the machine for one name. It has a membership (`classic.py` or `consumer/`) and `offsets.py`, or else the
members in `share.py`. `coordinator.py` hosts those machines; everything else here is pure.
"""
