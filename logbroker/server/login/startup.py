"""Whether a cluster has logins is stored, so that no broker of it can be left open by a forgotten flag."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

import trio

from logbroker.metadata import users
from logbroker.metadata.cluster import Cluster, Edit
from logbroker.metadata.model import LOGINS_KEY, LoginsRequired, User, user_key
from logbroker.metadata.store import CannotServe
from logbroker.wire.acls import ADMIN

logger = logging.getLogger(__name__)

LAPSE_WAIT_S = 8
"""Longer than the entry of a broker that was killed lasts."""


@dataclass(frozen=True)
class LoginSetup:
    admin_password: bytes | None = field(default=None, repr=False)
    resets_admin: bool = False
    """Whether the password replaces that of an admin who exists."""
    may_open: bool = False
    """Whether a broker without logins may turn them off for a cluster that has them."""


async def settle(cluster: Cluster, auth: bool, setup: LoginSetup) -> None:
    """Brings the store into line with this broker, or raises CannotServe. It can be repeated.

    From then on, the broker stops if the store comes to differ, as when two that disagree start at once.
    """
    if auth and (setup.resets_admin or ADMIN not in cluster.users):
        _check_password_given(setup)
    if not auth and _is_required(cluster) and not setup.may_open:
        advice = "Pass --auth, or --no-auth to turn logins off and open the data to all who can connect."
        raise CannotServe("will not start without logins: this data has so far been served with them", advice)
    with trio.move_on_after(LAPSE_WAIT_S):
        while _is_required(cluster) != auth and _others(cluster):
            await cluster.changed()
    was_required = _is_required(cluster)
    await _store(cluster, auth, setup)
    if was_required and not auth:
        logger.warning("logins are now OFF: all who can connect may read, write and delete every topic")

    def stop_if_outvoted(_: Iterable[str] = ()) -> None:
        if _is_required(cluster) != auth:
            raise _disagreement("another broker has started", auth)

    stop_if_outvoted()
    cluster.observers.append(stop_if_outvoted)


async def _store(cluster: Cluster, auth: bool, setup: LoginSetup) -> None:
    admin, edit = None, dict[str, User | LoginsRequired | None]()
    if auth and setup.admin_password and (setup.resets_admin or ADMIN not in cluster.users):
        admin = User(ADMIN, await trio.to_thread.run_sync(users.derive, setup.admin_password, cluster.random))

    def plan() -> Edit:
        edit.clear()
        if _is_required(cluster) != auth:
            if others := _others(cluster):
                raise _disagreement(f"broker {others[0]} is running", auth)
            edit[LOGINS_KEY] = LoginsRequired() if auth else None
        if admin and (setup.resets_admin or ADMIN not in cluster.users):
            edit[user_key(ADMIN)] = admin
        return edit

    await cluster.change(plan)
    if user_key(ADMIN) in edit:
        logger.info("set the password of the user %s from LB_ADMIN_PASSWORD", ADMIN)
    elif auth and setup.admin_password and not admin:
        logger.info("the user %s exists, so LB_ADMIN_PASSWORD was not used, and can be unset", ADMIN)


def _check_password_given(setup: LoginSetup) -> None:
    if not setup.admin_password:
        advice = "Set LB_ADMIN_PASSWORD for this one start."
        raise CannotServe(f"there is no password for the user {ADMIN}, so nobody could log in", advice)


def _is_required(cluster: Cluster) -> bool:
    return cluster.get(LOGINS_KEY, LoginsRequired) is not None


def _others(cluster: Cluster) -> list[int]:
    return sorted(cluster.brokers.keys() - {cluster.node_id})


def _disagreement(who: str, auth: bool) -> CannotServe:
    theirs, ours = ("without", "with") if auth else ("with", "without")
    advice = "All brokers of a cluster must agree. To turn logins on or off, stop them all first."
    return CannotServe(f"will not serve {ours} --auth: {who} {theirs} it", advice)
