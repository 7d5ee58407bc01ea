"""A broker's TLS: its certificates (`certificates.py`), its end of a connection (`stream.py`), and the network that
puts the two on every connection (`network.py`). The calling end is the client's, in `client/tls.py`.
"""
