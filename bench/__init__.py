"""Measures logbroker beside Apache Kafka: `python -m bench`. The method is in docs/performance.md.

Start at `rows.py`. A row reads one figure from the runs of a workload in `workloads.py`.
"""
