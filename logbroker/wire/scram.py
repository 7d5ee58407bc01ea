"""Both sides of SCRAM (RFC 5802), as Kafka speaks it: no channel binding, and passwords as UTF-8 with no SASLprep."""

import hashlib
import hmac
import re
from base64 import b64decode, b64encode
from typing import NamedTuple

import msgspec

PLAIN = "PLAIN"
MIN_ITERATIONS, MAX_ITERATIONS = 4096, 16384
"""Kafka's bounds. We use the least, as its tools do: clients pay for them at each connection."""
MAX_PASSWORD_BYTES = 1024

_NAME = rb"(?:[^\0=,]|=2C|=3D)+"
_NONCE = rb"[\x21-\x2b\x2d-\x7e]+"
_BASE64 = rb"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_EXTENSIONS = rb"(?:,[A-Za-z]+=[^\0,]*)*"
_CLIENT_FIRST = rb"([ny],(?:a=(%b))?,)(n=(%b),r=(%b)%b)" % (_NAME, _NAME, _NONCE, _EXTENSIONS)
_SERVER_FIRST = rb"r=(%b),s=(%b),i=([0-9]{1,9})%b" % (_NONCE, _BASE64, _EXTENSIONS)
_CLIENT_FINAL = rb"(c=(%b),r=(%b)%b),p=(%b)" % (_BASE64, _NONCE, _EXTENSIONS, _BASE64)
_SERVER_FINAL = rb"v=(%b)%b" % (_BASE64, _EXTENSIONS)


class BadToken(ValueError):
    """Its text never quotes the token, which may hold a password."""


class Keys(msgspec.Struct, frozen=True):
    """What a broker keeps of a password. It can check a proof, but not make one."""

    mechanism: int
    salt: bytes
    iterations: int
    stored_key: bytes
    server_key: bytes

    def __repr__(self) -> str:
        return f"Keys({BY_CODE[self.mechanism].name})"


class Mechanism(NamedTuple):
    code: int
    name: str
    digest: str
    key_bytes: int

    def salted(self, password: bytes, salt: bytes, iterations: int) -> bytes:
        """Takes milliseconds, so call it in a thread. The result is as good as the password for logging in."""
        return hashlib.pbkdf2_hmac(self.digest, password, salt, iterations)

    def keys(self, salted: bytes, salt: bytes, iterations: int) -> Keys:
        stored_key = self.hash(self.sign(salted, b"Client Key"))
        return Keys(self.code, salt, iterations, stored_key, self.sign(salted, b"Server Key"))

    def sign(self, key: bytes, message: bytes) -> bytes:
        return hmac.digest(key, message, self.digest)

    def hash(self, data: bytes) -> bytes:
        return hashlib.new(self.digest, data).digest()


SHA_256 = Mechanism(1, "SCRAM-SHA-256", "sha256", 32)
SHA_512 = Mechanism(2, "SCRAM-SHA-512", "sha512", 64)
MECHANISMS = (SHA_256, SHA_512)
BY_CODE = {each.code: each for each in MECHANISMS}
BY_NAME = {each.name: each for each in MECHANISMS}


def printable(noise: bytes) -> bytes:
    """A salt or nonce from 17 random bytes, in the form that Kafka's tools give theirs: 130 bits in base 36."""
    number, digits = int.from_bytes(noise) % 2**130, bytearray()
    while number:
        number, digit = divmod(number, 36)
        digits.insert(0, b"0123456789abcdefghijklmnopqrstuvwxyz"[digit])
    return bytes(digits)


NOISE_BYTES = 17


def password_bytes(password: str) -> bytes:
    """Raises ValueError for what some mechanism could not carry."""
    data = password.encode(errors="surrogatepass")
    if not 0 < len(data) <= MAX_PASSWORD_BYTES or re.search("[\0\ud800-\udfff]", password):
        raise ValueError(f"a password is 1 to {MAX_PASSWORD_BYTES} bytes of UTF-8 text, with no NUL")
    return data


def read_plain(token: bytes) -> tuple[str, bytes]:
    """The user and password of a PLAIN token (RFC 4616)."""
    acting_as, user, password = _match(rb"([^\0]*)\0([^\0]+)\0([^\0]+)", token, "a PLAIN token")
    if acting_as not in (b"", user):
        raise BadToken("one user cannot act as another")
    return _text(user), password


class Verifier:
    """The broker's side of one exchange. Each step raises BadToken."""

    def __init__(self, mechanism: Mechanism, client_first: bytes) -> None:
        self._mechanism = mechanism
        found = _match(_CLIENT_FIRST, client_first, "SCRAM's first message")
        self._header, acting_as, self._said, user, self._client_nonce = found
        if acting_as not in (None, user):
            raise BadToken("one user cannot act as another")
        self.user = _text(user).replace("=2C", ",").replace("=3D", "=")

    def challenge(self, keys: Keys, nonce: bytes) -> bytes:
        self.keys, self._nonce = keys, self._client_nonce + nonce
        server_first = b"r=%b,s=%b,i=%d" % (self._nonce, b64encode(keys.salt), keys.iterations)
        self._said += b"," + server_first
        return server_first

    def verdict(self, client_final: bytes) -> bytes | None:
        """The broker's own proof, or None if the client's is wrong."""
        unproved, header, nonce, proof = _match(_CLIENT_FINAL, client_final, "SCRAM's last message")
        # librdkafka before 2.6.1 says its own part of the nonce twice.
        if b64decode(header) != self._header or nonce not in (self._nonce, self._client_nonce + self._nonce):
            raise BadToken("SCRAM's last message is of another exchange")
        mechanism, said = self._mechanism, self._said + b"," + unproved
        if len(proof := b64decode(proof)) != mechanism.key_bytes:
            return None
        client_key = _xor(proof, mechanism.sign(self.keys.stored_key, said))
        if not hmac.compare_digest(mechanism.hash(client_key), self.keys.stored_key):
            return None
        return b"v=" + b64encode(mechanism.sign(self.keys.server_key, said))


class Prover:
    """The client's side of one exchange. Each step raises BadToken."""

    def __init__(self, mechanism: Mechanism, user: str, nonce: bytes) -> None:
        self._mechanism, self._nonce = mechanism, nonce
        self._said = b"n=%b,r=%b" % (user.replace("=", "=3D").replace(",", "=2C").encode(), nonce)
        self.first = b"n,," + self._said

    def read_challenge(self, server_first: bytes) -> tuple[bytes, int]:
        """The salt and the iterations."""
        nonce, salt, iterations = _match(_SERVER_FIRST, server_first, "SCRAM's challenge")
        if not nonce.startswith(self._nonce) or nonce == self._nonce:
            raise BadToken("SCRAM's challenge is of another exchange")
        # Fewer would make the proof cheap to guess from, and more would let the other end keep us busy.
        if not MIN_ITERATIONS <= int(iterations) <= MAX_ITERATIONS:
            raise BadToken(f"it asks for {int(iterations)} iterations, not {MIN_ITERATIONS} to {MAX_ITERATIONS}")
        self._unproved = b"c=biws,r=" + nonce
        self._said += b",%b,%b" % (server_first, self._unproved)
        return b64decode(salt), int(iterations)

    def prove(self, salted: bytes) -> bytes:
        sign = self._mechanism.sign
        client_key = sign(salted, b"Client Key")
        self._expected = sign(sign(salted, b"Server Key"), self._said)
        proof = _xor(client_key, sign(self._mechanism.hash(client_key), self._said))
        return self._unproved + b",p=" + b64encode(proof)

    def check(self, server_final: bytes) -> None:
        (signature,) = _match(_SERVER_FINAL, server_final, "SCRAM's signature")
        if not hmac.compare_digest(b64decode(signature), self._expected):
            raise BadToken("its signature does not show that it knows this user's key")


def _match(pattern: bytes, token: bytes, what: str) -> tuple[bytes, ...]:
    if not (found := re.fullmatch(pattern, token)):
        raise BadToken(f"that is not {what}")
    return found.groups()


def _text(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        raise BadToken("the user's name is not UTF-8") from None


def _xor(left: bytes, right: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(left, right, strict=True))
