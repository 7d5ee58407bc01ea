"""The flags of `lb serve` that concern logins."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from logbroker.server.login.startup import LoginSetup

Auth = Annotated[
    bool,
    typer.Option("--auth", envvar="LB_AUTH", help="All must log in. The first start needs LB_ADMIN_PASSWORD."),
]
NoAuth = Annotated[
    bool,
    typer.Option("--no-auth", envvar="LB_NO_AUTH", help="Listen beyond loopback, open to all who can connect."),
]
ResetAdminPassword = Annotated[
    bool,
    typer.Option(
        "--reset-admin-password",
        envvar="LB_RESET_ADMIN_PASSWORD",
        help="Replace a lost password of the user admin with LB_ADMIN_PASSWORD.",
    ),
]


def setup(auth: bool, no_auth: bool, reset: bool) -> "LoginSetup":
    from logbroker.server.login.startup import LoginSetup
    from logbroker.wire.scram import password_bytes

    password = os.environ.pop("LB_ADMIN_PASSWORD", "")
    if auth and no_auth:
        raise typer.BadParameter("give it or --no-auth, not both", param_hint="--auth")
    if reset and not (auth and password):
        raise typer.BadParameter("it needs --auth and LB_ADMIN_PASSWORD", param_hint="--reset-admin-password")
    if password and not (auth or no_auth):
        raise typer.BadParameter("it protects nothing without --auth", param_hint="LB_ADMIN_PASSWORD")
    try:
        return LoginSetup(password_bytes(password) if password and auth else None, reset, may_open=no_auth)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="LB_ADMIN_PASSWORD") from None
