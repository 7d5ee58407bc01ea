"""The cells of a row of lag. None holds a space, so `awk` can read them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logbroker import Lag

HEADINGS = ("group", "topic", "kind", "state", "depth", "age", "in/s", "out/s", "eta", "lost", "members")


def cells(lag: "Lag") -> dict[str, str]:
    """By heading. With partitions left out, a `?` marks the figures that may be too low."""
    doubt = "?" if lag.unavailable else ""
    eta = "-" if lag.eta_s is None or not lag.depth else span(lag.eta_s)
    figures = f"{lag.depth:,}{doubt}", span(lag.age_s) + doubt, rate(lag.in_per_s), rate(lag.out_per_s), eta
    values = lag.group, lag.topic, lag.kind, lag.state, *figures, f"{lag.lost:,}", str(lag.members)
    return dict(zip(HEADINGS, values, strict=True))


def span(seconds: float) -> str:
    """In its two largest units."""
    if seconds < 9.95:
        return f"{round(seconds, 1):g}s"
    whole = round(seconds)
    for large, large_s, small, small_s in (("d", 86_400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        if whole >= large_s:
            return f"{whole // large_s}{large}{whole % large_s // small_s:02}{small}"
    return f"{whole}s"


def rate(per_s: float) -> str:
    return f"{per_s:,.0f}" if per_s >= 9.95 else f"{per_s:.2g}"
