"""What `lb serve` does: `flags.py` declares its settings, `checks.py` judges them, and `running.py` runs the broker.

Nothing here imports typer, which would add half again to the time that a broker takes to start.
"""
