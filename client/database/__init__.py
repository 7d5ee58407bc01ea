"""Making "processed" and "written" one commit in the user's database. Start at `feeding.py` or `jobs.py`."""
