"""What has been used of each quota, as the time that it will take to pay off. Pure."""

from hashlib import blake2b

from logbroker.metadata.quotas import Limit

BURST_S = 1.0
"""A client that has been idle may use this much of its rate at once."""
MAX_DEBT_S = 300.0
MAX_ACCOUNTS = 10_000


def account_of(limit: Limit) -> bytes:
    """The same on every broker, and short whatever the client id. A changed rate opens a new account."""
    return blake2b(
        ascii((limit.key, float(limit.per_s), limit.user, limit.client_id)).encode(), digest_size=12
    ).digest()


class Debts:
    """Every broker charges its own copy with what all of them have served, so the cluster grants a rate only once."""

    def __init__(self) -> None:
        self._paid_at: dict[bytes, float] = {}
        """The account that was charged longest ago comes first."""

    def wait_s(self, account: bytes, now: float) -> float:
        return max(0.0, self._paid_at.get(account, now) - now - BURST_S)

    def charge(self, account: bytes, cost_s: float, now: float) -> None:
        paid_at = max(self._paid_at.pop(account, now), now)
        self._paid_at[account] = min(paid_at + cost_s, now + BURST_S + MAX_DEBT_S)
        if len(self._paid_at) > MAX_ACCOUNTS:
            del self._paid_at[next(iter(self._paid_at))]
