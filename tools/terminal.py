"""What `lb` prints. Text from records, names and brokers passes through `printable` on its way to a person."""

import re

# C0 and C1 controls, the marks that reorder or break a line, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with each control character spelled as its JSON escape, so that one line of JSON stays valid."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
