"""What an admin can ask of a cluster: its status, moves and elections. Any broker does these, through the store.

Each only stores an intent, by the changes in `replication.rules`; the partitions' leaders carry it out.
"""
