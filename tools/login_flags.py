"""The flags of `lb serve` that concern logins."""

from typing import Annotated

import typer

from logbroker.tools import passwords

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


def admin_password(auth: bool, no_auth: bool, reset: bool) -> bytes | None:
    """Having checked that the flags go together."""
    from logbroker.wire.scram import password_bytes

    password = passwords.read("LB_ADMIN_PASSWORD")
    if auth and no_auth:
        raise typer.BadParameter("give it or --no-auth, not both", param_hint="--auth")
    if reset and not (auth and password):
        raise typer.BadParameter("it needs --auth and LB_ADMIN_PASSWORD", param_hint="--reset-admin-password")
    if password and not (auth or no_auth):
        raise typer.BadParameter("it protects nothing without --auth", param_hint="LB_ADMIN_PASSWORD")
    try:
        return password_bytes(password) if password and auth else None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="LB_ADMIN_PASSWORD") from None
