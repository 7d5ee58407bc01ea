"""Partitions as this broker hosts them: who leads, and what is committed. It knows nothing of groups.

`replica` is one partition and `replicas` keeps the set of them in step with the metadata. A partition has one
replica, which leads, so a record is committed once this broker's own copy is.
"""
