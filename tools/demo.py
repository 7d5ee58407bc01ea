"""`lb demo`: a storm of old readings beside live ones, on a broker of its own."""

import sys
from typing import Annotated

import typer

from logbroker.tools.options import AsJson


def demo(
    scale: Annotated[
        float, typer.Option(metavar="SHARE", help="Replay only this share of the readings, at the same rates.")
    ] = 1.0,
    as_json: AsJson = False,
) -> None:
    """Watch a backlog build and drain, on a temporary broker. It takes a minute and a half."""
    if not 0 < scale <= 1:
        raise typer.BadParameter("it must be above 0, and at most 1", param_hint="--scale")

    from logbroker.tools.wind import show

    show.run(scale, as_json, stay=not as_json and bool(sys.stdout and sys.stdout.isatty()))
