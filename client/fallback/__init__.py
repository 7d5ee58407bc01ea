"""The producer that has somewhere else to go: a standby cluster, a spool on local disk, or both.

Start at `relay.py`. Each topic has a `Course`, which offers its records to each cluster through a `Courier` and spools
what is left, and a `Drain`, which empties the spool. The plain producer uses none of this.
"""
