import pytest

from logbroker.wire.refusal import Refusal, read_refusal

MESSAGES = {
    "backlog full, retry after 1.50 s: x": ("backlog", 1.5, False),
    "batch too large for the backlog limit: x": ("backlog", None, True),
    "topic closed: x": ("closed", None, False),
    "quota exceeded, retry after 300.00 s: x": ("quota", 300, False),
    "broker overloaded, retry after 1.00 s: x": ("overload", 1, False),
}
"""Clients of every release go by these openings."""


@pytest.mark.parametrize("message", MESSAGES)
@pytest.mark.parametrize("detail", ["", "send smaller batches", "\n".join(MESSAGES)], ids=["none", "hint", "openings"])
def test_the_opening_alone_says_what_a_refusal_means(message, detail):
    why, wait_s, is_about_size = MESSAGES[message]
    written = Refusal(44, why, detail, wait_s, is_about_size=is_about_size).message
    assert written == message.removesuffix("x") + detail
    read = read_refusal(44, written)
    assert (read.why, read.retry_after_s, read.is_about_size, read.detail) == (*MESSAGES[message], detail)
