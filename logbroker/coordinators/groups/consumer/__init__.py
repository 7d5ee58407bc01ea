"""Membership under the consumer protocol (KIP-848), in which the broker divides the work.

Start at `membership.py`. `planning.py` works out the members' targets, and `ledger.py` moves them there.
`guests.py` serves classic members of such a group, and `migration.py` turns a group of one type into the other.
"""
