"""`lb quota`."""

from typing import Annotated, TypeAlias

import typer

from logbroker.tools.options import DEFAULT_BOOTSTRAP, DEFAULT_TIMEOUT, AsJson, Bootstrap, Timeout, parse_size, run
from logbroker.tools.terminal import print_json, print_table, say

SETTINGS = ("producer-byte-rate", "producer-record-rate", "consumer-byte-rate", "refuse")

User: TypeAlias = Annotated[str | None, typer.Option("--user", metavar="USER", help="A user, or '*' for each.")]
ClientId: TypeAlias = Annotated[
    str | None, typer.Option("--client-id", metavar="ID", help="A client id, or '*' for each.")
]

app = typer.Typer(help="Limit how fast users and clients write and read.")


@app.command("set")
def set_quota(
    user: User = None,
    client_id: ClientId = None,
    producer_byte_rate: Annotated[str | None, typer.Option(metavar="SIZE", help="Bytes written a second.")] = None,
    producer_record_rate: Annotated[float | None, typer.Option(metavar="N", help="Records written a second.")] = None,
    consumer_byte_rate: Annotated[str | None, typer.Option(metavar="SIZE", help="Bytes read a second.")] = None,
    refuse: Annotated[bool, typer.Option("--refuse", help="Refuse writes over the quota; do not slow them.")] = False,
    unset: Annotated[
        list[str] | None, typer.Option("--unset", metavar="LIMIT", help="Remove one, such as consumer-byte-rate.")
    ] = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Create a quota, or change some of its limits."""
    whom = _subject(user, client_id)
    for flag in unset or ():
        if flag not in SETTINGS:
            raise typer.BadParameter(f"{flag!r} is not one of {', '.join(SETTINGS)}", param_hint="--unset")
    written, read = _size(producer_byte_rate, "--producer-byte-rate"), _size(consumer_byte_rate, "--consumer-byte-rate")
    if (written, producer_record_rate, read) == (None, None, None) and not (refuse or unset):
        raise typer.BadParameter("give a limit, such as --producer-byte-rate 10MB, or --unset LIMIT")
    run(
        bootstrap,
        timeout,
        lambda lb: lb.set_quota(
            user=user,
            client_id=client_id,
            producer_byte_rate=written,
            producer_record_rate=producer_record_rate,
            consumer_byte_rate=read,
            refuse=refuse or None,
            reset=[flag.replace("-", "_") for flag in unset or ()],
        ),
    )
    say(f"Set the quota of {whom}.")


@app.command("list")
def list_quotas(
    as_json: AsJson = False, bootstrap: Bootstrap = DEFAULT_BOOTSTRAP, timeout: Timeout = DEFAULT_TIMEOUT
) -> None:
    """List the quotas."""
    quotas = run(bootstrap, timeout, lambda lb: lb.list_quotas())
    if as_json:
        print_json(quotas)
        return
    rows = [
        (
            quota.user,
            quota.client_id,
            *map(_spelled, (quota.producer_byte_rate, quota.producer_record_rate, quota.consumer_byte_rate)),
            "refuse" if quota.refuse else "throttle",
            [f"{key}={_spelled(value)}" for key, value in quota.other.items()],
        )
        for quota in quotas
    ]
    print_table(["user", "client", "bytes-in/s", "records-in/s", "bytes-out/s", "excess", "other"], rows)


@app.command()
def delete(
    user: User = None,
    client_id: ClientId = None,
    bootstrap: Bootstrap = DEFAULT_BOOTSTRAP,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Delete a quota."""
    whom = _subject(user, client_id)
    run(bootstrap, timeout, lambda lb: lb.delete_quota(user=user, client_id=client_id))
    say(f"Deleted the quota of {whom}.")


def _subject(user: str | None, client_id: str | None) -> str:
    from logbroker.client.quotas import subject

    if not (user or client_id):
        raise typer.BadParameter("say whom the quota is for, with --user, --client-id or both")
    return subject(user, client_id)


def _size(text: str | None, flag: str) -> int | None:
    try:
        return None if text is None else int(text) if text.isdecimal() else parse_size(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def _spelled(rate: float | None) -> str | None:
    return None if rate is None else f"{rate:.15g}"
