"""Listeners, connections and request handlers. It knows nothing of file formats.

`table` lists what is served, `connection` takes requests through it in order, and `handlers` has a module for each
family of requests.
"""
