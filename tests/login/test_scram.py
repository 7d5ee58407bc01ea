from base64 import b64decode, b64encode
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logbroker.wire import scram
from logbroker.wire.scram import SHA_256, BadToken, Prover, Verifier

# The example of RFC 7677.
SALT = b64decode("W22ZaJ0SNY7soEsUEjb6gQ==")
OURS, THEIRS = b"rOprNGfwEbeRWgbNEkqO", b"%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
FIRST = b"n,,n=user,r=" + OURS
CHALLENGE = b"r=" + OURS + THEIRS + b",s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"
FINAL = b"c=biws,r=" + OURS + THEIRS + b",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="
SIGNATURE = b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="
SALTED = SHA_256.salted(b"pencil", SALT, 4096)
KEYS = SHA_256.keys(SALTED, SALT, 4096)


def verify(first=FIRST, final=FINAL, nonce=THEIRS):
    verifier = Verifier(SHA_256, first)
    verifier.challenge(KEYS, nonce)
    return verifier.verdict(final)


def prove(challenge=CHALLENGE, signature=SIGNATURE):
    prover = Prover(SHA_256, "user", OURS)
    prover.read_challenge(challenge)
    final = prover.prove(SALTED)
    prover.check(signature)
    return prover.first, final


def test_both_sides_say_what_the_standard_does():
    assert Verifier(SHA_256, FIRST).challenge(KEYS, THEIRS) == CHALLENGE
    assert verify() == SIGNATURE
    assert prove() == (FIRST, FINAL)


def test_a_recorded_proof_is_no_good_a_second_time():
    with pytest.raises(BadToken, match="another exchange"):
        verify(nonce=b"fresh")


def test_what_the_broker_stores_cannot_log_in():
    for stolen in (KEYS.stored_key, KEYS.server_key):
        prover = Prover(SHA_256, "user", OURS)
        prover.read_challenge(CHALLENGE)
        assert verify(final=prover.prove(stolen)) is None


def test_older_librdkafka_may_say_its_nonce_twice():
    unproved = b"c=biws,r=" + OURS + OURS + THEIRS
    key = SHA_256.sign(SALTED, b"Client Key")
    mask = SHA_256.sign(KEYS.stored_key, b",".join((FIRST[3:], CHALLENGE, unproved)))
    assert verify(final=unproved + b",p=" + b64encode(bytes(a ^ b for a, b in zip(key, mask, strict=True))))


@pytest.mark.parametrize("name", ["a,b=c", "=2C", "=3D2C", "zoë"])
def test_any_name_arrives_as_it_was(name):
    assert Verifier(SHA_256, Prover(SHA_256, name, OURS).first).user == name


@pytest.mark.parametrize(
    "said",
    [
        {"challenge": CHALLENGE.replace(b"4096", b"4095")},
        {"challenge": CHALLENGE.replace(b"4096", b"999999999")},
        {"challenge": CHALLENGE.replace(THEIRS, b"")},
        {"challenge": CHALLENGE.replace(OURS, b"other")},
        {"signature": b"v=" + b64encode(bytes(32))},
        {"signature": b""},
    ],
)
def test_the_client_trusts_no_broker_that_lacks_the_key(said):
    with pytest.raises(BadToken):
        prove(**said)


@given(st.integers(0, 200), st.integers(0, 3), st.binary(max_size=3))
def test_no_altered_token_passes_or_raises_anything_else(at, cut, put):
    def altered(token):
        return token[: at % len(token)] + put + token[at % len(token) + cut :]

    for token, attempt in ((FIRST, lambda it: verify(first=it)), (FINAL, lambda it: verify(final=it))):
        with suppress(BadToken):
            # The last character before the padding has bits to spare.
            assert (attempt(altered(token)) is None) or altered(token)[:-2] == token[:-2]
    with suppress(BadToken):
        prove(challenge=altered(CHALLENGE))
        assert altered(CHALLENGE) == CHALLENGE


@pytest.mark.parametrize("token", [b"hunter2", b"\0\0hunter2", b"root\0ann\0hunter2", b"\0\xff\0hunter2"])
def test_a_bad_plain_token_is_not_quoted(token):
    with pytest.raises(BadToken) as caught:
        scram.read_plain(token)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("password", ["", "a\0b", "é" * 513, "\udc80"])
def test_a_password_must_suit_every_mechanism(password):
    with pytest.raises(ValueError, match="1 to 1024 bytes"):
        scram.password_bytes(password)
