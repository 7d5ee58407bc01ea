"""How far behind each group and queue is. Nothing is sampled: each answer is worked out from what is stored.

Start at `service.py`. The rules are in `verdict.py` and `trail.py`.
"""
