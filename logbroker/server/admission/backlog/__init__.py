"""Closed topics, and limits on what consumers may leave unprocessed.

Start at `service.py`. A batch meets a `Gate`, which spends the `Allowance` that this broker has claimed of each limit.
"""
