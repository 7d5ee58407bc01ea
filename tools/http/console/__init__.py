"""The web console: its files, which are in `static/` and start at `main.js`, and the routes that only read."""

from starlette.routing import Route

from logbroker.tools.http.console import files, routes

ROUTES = [
    Route("/", files.page),
    Route("/console/user", routes.user),
    Route("/console/{name}", files.file),
    Route("/v1/cluster", routes.cluster),
    Route("/v1/topics/{topic}/keys", routes.keys),
    Route("/v1/queues/{queue}/dead", routes.dead_letters),
]
