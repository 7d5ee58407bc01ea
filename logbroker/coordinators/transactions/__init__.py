"""Transactions: who holds each transactional id, what its transaction has touched, and how that ended.

The rules are in `transaction.py`. `service.py` hosts them, and has `markers.py` carry each decision to the partitions
and groups that wait for it.
"""
