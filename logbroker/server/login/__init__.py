"""Who a connection is. `session.py` is one connection's SASL exchange, and `service.py` judges passwords for all.

What a user may then do is in `server/access`.
"""
