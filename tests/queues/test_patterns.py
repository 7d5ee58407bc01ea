from hypothesis import given, settings
from hypothesis import strategies as st

from logbroker.wire.jobs import key_matcher

WORDS = ["a", "ab", "", "é", "\n", "a+", "\\", "\0"]


def fits(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(fits(pattern[1:], words[taken:]) for taken in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0].decode(errors="replace")) and fits(pattern[1:], words[1:])


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["*", "#", "#", *WORDS]), min_size=1, max_size=4), st.data())
def test_a_pattern_matches_word_by_word(pattern, data):
    any_word = st.sampled_from([b"\xff", b"*", *(word.encode() for word in WORDS)])
    near = [st.lists(any_word, max_size=2) | st.just([word.encode()]) for word in pattern]
    words = [word for part in data.draw(st.tuples(*near)) for word in part]
    assert key_matcher(".".join(pattern))(b".".join(words) if words else None) == fits(pattern, words)


def test_the_worst_pattern_can_be_held_against_a_long_key():
    assert not key_matcher("#.a." * 63 + "b")(b"a." * 50_000 + b"c")
