"""Kafka's messages, one module per family, each declared once for all its versions.

Field names are Kafka's own in snake case, so that its protocol guide explains them.
"""
