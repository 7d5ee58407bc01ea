"""The table of routes. Each module in it exports `ROUTES`."""

from urllib.parse import unquote

from starlette.applications import Starlette
from starlette.convertors import StringConvertor
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response

from logbroker.tools.http import console, health, metrics, produce, queues, reading, topics
from logbroker.tools.http.door import HttpConfig
from logbroker.tools.http.errors import as_http_error
from logbroker.tools.http.front import Front
from logbroker.tools.http.gateway import Gateway
from logbroker.tools.http.guard import Guard

MODULES = (
    health,
    topics,
    produce,
    reading,
    queues,
    console,
    metrics,
)


class _Name(StringConvertor):
    def convert(self, value: str) -> str:
        return unquote(value)


def build_app(gateway: Gateway, config: HttpConfig) -> Starlette:
    app = Starlette(
        routes=[route for module in MODULES for route in module.ROUTES],
        middleware=[Middleware(Front, gateway, Guard(config.origins, config.hosts), config.needs_login)],
        exception_handlers={HTTPException: _no_such_route},
    )
    for route in app.routes:
        convertors = getattr(route, "param_convertors", {})
        convertors |= {name: _Name() for name, each in convertors.items() if type(each) is StringConvertor}
    app.router.redirect_slashes = False
    app.state.gateway = gateway
    return app


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return as_http_error(error).reply(error.headers)
