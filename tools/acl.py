"""`lb acl`."""

from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer

from logbroker.tools.options import DEFAULT_BOOTSTRAP, DEFAULT_TIMEOUT, AsJson, Bootstrap, Timeout, run
from logbroker.tools.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from logbroker import Acl

_PREFIX = "Repeat it for more. 'NAME*' is a prefix, and '*' is all."

User: TypeAlias = Annotated[str, typer.Argument(metavar="USER", help="A user, or '*' for every one.")]
Topics: TypeAlias = Annotated[list[str] | None, typer.Option("--topic", metavar="T", help=_PREFIX)]
Groups: TypeAlias = Annotated[list[str] | None, typer.Option("--group", metavar="G", help=_PREFIX)]
Queues: TypeAlias = Annotated[
    list[str] | None, typer.Option("--queue", metavar="QUEUE", help="A queue, with the topics that it has now.")
]
Ids: TypeAlias = Annotated[list[str] | None, typer.Option("--transactional-id", metavar="ID", help=_PREFIX)]
Produce: TypeAlias = Annotated[bool, typer.Option("--produce", help="Write records, put jobs, run transactions.")]
Consume: TypeAlias = Annotated[bool, typer.Option("--consume", help="Read records, join groups, work on jobs.")]
Call: TypeAlias = Annotated[bool, typer.Option("--call", help="Put jobs, and read the queue's results.")]
Monitor: TypeAlias = Annotated[
    bool, typer.Option("--monitor", help="See lag, settings and figures, but no records. With no names: of everything.")
]
Admin: TypeAlias = Annotated[bool, typer.Option("--admin", help="Do anything. With no names: in the whole cluster.")]
Operations: TypeAlias = Annotated[
    list[str] | None,
    typer.Option("--operation", metavar="OP", help="One of Kafka's, such as delete. With no names: on the cluster."),
]
Host: TypeAlias = Annotated[str, typer.Option("--host", metavar="IP", help="Only for connections from this address.")]
Deny: TypeAlias = Annotated[bool, typer.Option("--deny", help="A denial, which outweighs every grant.")]

app = typer.Typer(help="Say who may do what on a broker that runs with --auth.")


@app.command()
def grant(
    user: User,
    topic: Topics = None,
    group: Groups = None,
    queue: Queues = None,
    transactional_id: Ids = None,
    produce: Produce = False,
    consume: Consume = False,
    call: Call = False,
    monitor: Monitor = False,
    admin: Admin = False,
    operation: Operations = None,
    host: Host = "*",
    deny: Deny = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Give a user rights, and list the ACLs that they stand for."""
    rights = _rights(operation, produce=produce, consume=consume, call=call, monitor=monitor, admin=admin)
    terms = _terms(topic, group, queue, transactional_id, host, deny)
    _print(run(bootstrap, timeout, lambda lb: lb.grant(user, *rights, **terms)))


@app.command()
def revoke(
    user: User,
    topic: Topics = None,
    group: Groups = None,
    queue: Queues = None,
    transactional_id: Ids = None,
    produce: Produce = False,
    consume: Consume = False,
    call: Call = False,
    monitor: Monitor = False,
    admin: Admin = False,
    operation: Operations = None,
    host: Host = "*",
    deny: Deny = False,
    everything: Annotated[bool, typer.Option("--all", help="Every ACL that names this user, denials too.")] = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Remove the ACLs that `grant` makes of the same flags."""
    flags = {"produce": produce, "consume": consume, "call": call, "monitor": monitor, "admin": admin}
    terms = _terms(topic, group, queue, transactional_id, host, deny)
    if not everything:
        rights = _rights(operation, **flags)
        removed = run(bootstrap, timeout, lambda lb: lb.revoke(user, *rights, **terms))
    elif operation or any(flags.values()) or any((topic, group, queue, transactional_id, host != "*", deny)):
        raise typer.BadParameter("--all goes with no other right or name")
    else:
        removed = run(bootstrap, timeout, lambda lb: lb.revoke_all(user))
    say("Removed:")
    _print(removed)


@app.command("list")
def list_acls(
    user: Annotated[str | None, typer.Argument(metavar="[USER]", help="Only those that apply to this user.")] = None,
    as_json: AsJson = False,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """List the ACLs."""
    (print_json if as_json else _print)(run(bootstrap, timeout, lambda lb: lb.list_acls(user)))


def _rights(operations: list[str] | None, **flags: bool) -> list[str]:
    if not (rights := [*(name for name, is_set in flags.items() if is_set), *(operations or ())]):
        raise typer.BadParameter(f"name a right: {', '.join(f'--{name}' for name in flags)} or --operation")
    return rights


def _terms(topic: Topics, group: Groups, queue: Queues, transactional_id: Ids, host: str, deny: bool) -> dict[str, Any]:
    names = {"topic": topic, "group": group, "queue": queue, "transactional_id": transactional_id}
    return {kind: given or None for kind, given in names.items()} | {"host": host, "deny": deny}


def _print(acls: "list[Acl]") -> None:
    rows = [(a.user, a.permission, a.operation, a.resource, a.name + "*" * a.is_prefix, a.host) for a in acls]
    print_table(["user", "permission", "operation", "resource", "name", "host"], rows)
