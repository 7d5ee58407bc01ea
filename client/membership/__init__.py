"""The ways in which a consumer learns which partitions are its own. Start at `contract`."""
