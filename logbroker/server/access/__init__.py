"""Who may do what, and the log of who did it.

Start at `rules.py`, which has what each route asks of its caller. `verdicts.py` is Kafka's logic for ACLs.
"""
