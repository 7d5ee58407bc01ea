"""The HTTP routes of `lb serve`. They share the broker's event loop, and reach it only through the client.

`door.py` holds the port, and loads the rest when the first connection comes. `app.py` lists the routes.
"""
