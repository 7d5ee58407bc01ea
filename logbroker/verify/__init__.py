"""Checking and repairing a data folder that no broker has open. Everything here blocks.

Start at `folder`. For a partition, `survey` finds the damage, `verdicts` decides what stands in for lost markers,
`rebuilding` writes new files, and `swapping` puts them in place. `docs/repair.md` says what an admin sees.
"""
