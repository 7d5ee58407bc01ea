"""Serving the console's files. They are small, so all are read once, and a request only ever picks one by name."""

from functools import cache
from importlib import resources
from pathlib import PurePath

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

_PAGE = "index.html"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


async def page(request: Request) -> Response:
    return Response(_files()[_PAGE], media_type="text/html")


async def file(request: Request) -> Response:
    if (name := request.path_params["name"]) == _PAGE or name not in _files():
        raise HTTPException(404)
    return Response(_files()[name], media_type=_MEDIA_TYPES[PurePath(name).suffix])


@cache
def _files() -> dict[str, bytes]:
    folder = resources.files("logbroker.tools.http.console") / "static"
    return {each.name: each.read_bytes() for each in folder.iterdir() if PurePath(each.name).suffix in _MEDIA_TYPES}
