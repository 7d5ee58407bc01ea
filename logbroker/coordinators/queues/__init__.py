"""Work queues over ordinary topics. To Kafka's clients they are share groups.

A partition's leader hands out its jobs. The rules are in `jobs`, over the sparse map in `runs`, and have no I/O. A
`source` joins them to one log, and a `desk` serves one queue's workers from all its sources on this broker. Each change
goes through the `scribe` to a `ledger` in an internal topic before anyone is told of it. `service` is the front door.
"""
