"""What `lb demo` plays: wind farms, one of which replays days of readings at once. Start at `play.py`.

There are four processes: the demo itself, which replays and writes; the live farms; the broker; and its keeper.
"""
