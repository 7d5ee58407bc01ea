"""The commit log on disk. It knows nothing of the network.

Start at `log`, one partition's records; `storage` holds all of them. `docs/storage-format.md` describes the files.
"""
