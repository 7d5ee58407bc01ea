"""`lb backup` and `lb restore`. docs/backup.md has the promises and the format.

`taking.py` makes a backup over the network, from the cut that `cutting.py` makes; `restoring.py` turns one into a data
folder, and `checking.py` only reads it. `layout.py` and `pieces.py` are the format.
"""
