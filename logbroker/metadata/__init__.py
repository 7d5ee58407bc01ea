"""What the cluster consists of: topics, partitions and settings. It knows nothing of logs.

`model` names the stored values, `store` is the seam that keeps them, and `cluster` is each broker's live view, through
which every change is made as a compare-and-swap.
"""
