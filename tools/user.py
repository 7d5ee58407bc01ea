"""`lb user`."""

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeAlias, TypeVar

import typer

from logbroker.tools.failure import Failure
from logbroker.tools.options import DEFAULT_BOOTSTRAP, DEFAULT_TIMEOUT, AsJson, Bootstrap, Timeout, Yes, confirm
from logbroker.tools.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from logbroker.client.cluster import Cluster

T = TypeVar("T")

Name: TypeAlias = Annotated[str, typer.Argument(metavar="NAME")]
FromStdin: TypeAlias = Annotated[
    bool, typer.Option("--password-stdin", help="Read the password from stdin; do not ask at the terminal.")
]

app = typer.Typer(help="Say who can log in. What they may do is for `lb acl`.")


@app.command()
def add(
    name: Name,
    password_stdin: FromStdin = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Add a user, who may do nothing until granted it."""
    from logbroker.client import users

    password = _password(password_stdin)
    _run(bootstrap, timeout, lambda cluster: users.add(cluster, name, password))
    say(f"Added user {name}.")


@app.command("list")
def list_users(
    as_json: AsJson = False, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT
) -> None:
    """List the users."""
    from logbroker.client import users

    found = _run(bootstrap, timeout, users.describe)
    if as_json:
        print_json(found)
    else:
        print_table(["user", "mechanisms"], [(user.name, user.mechanisms) for user in found])


@app.command()
def passwd(
    name: Name,
    password_stdin: FromStdin = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Change a user's password, and end their connections."""
    from logbroker.client import users

    password = _password(password_stdin)
    _run(bootstrap, timeout, lambda cluster: users.change_password(cluster, name, password))
    say(f"Changed the password of user {name}.")


@app.command()
def delete(
    name: Name, yes: Yes = False, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT
) -> None:
    """Delete a user and their ACLs, and end their connections."""
    from logbroker.client import users

    confirm(f"delete user {name}, with all that was granted to them", yes)
    _run(bootstrap, timeout, lambda cluster: users.delete(cluster, name))
    say(f"Deleted user {name}.")


def _run(bootstrap: str, timeout: str, work: "Callable[[Cluster], Awaitable[T]]") -> T:
    from logbroker.client.client import cluster_of
    from logbroker.tools import advice, session

    return session.run(bootstrap, timeout, lambda lb: work(cluster_of(lb)), advice.USER_ADVICE)


def _password(from_stdin: bool) -> bytes:
    from logbroker.wire.scram import MAX_PASSWORD_BYTES, password_bytes

    if not sys.stdin or not (from_stdin or sys.stdin.isatty()):
        raise Failure("there is no terminal to ask for the password on", "Pipe it in, and pass --password-stdin.")
    if sys.stdin.isatty():  # Even with the flag, as what is typed must not show.
        text = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        given = sys.stdin.buffer.read(MAX_PASSWORD_BYTES + len("\r\n") + 1)
        text = given.decode(errors="surrogateescape").removesuffix("\n").removesuffix("\r")
    if "\n" in text:
        raise Failure("stdin has more than one line", "Give only the password.")
    try:
        return password_bytes(text)
    except ValueError as error:
        raise Failure(str(error)) from None
