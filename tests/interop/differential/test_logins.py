"""Logging in, at Kafka's SCRAM listener and at `lb serve --auth`."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

import logbroker
from logbroker.wire import scram
from logbroker.wire.errors import ErrorCode
from logbroker.wire.frames import SIZE
from logbroker.wire.messages.logins import AlterUserScramCredentialsRequest as Alter
from logbroker.wire.messages.logins import DescribeUserScramCredentialsRequest as Describe
from logbroker.wire.messages.logins import SaslAuthenticateRequest as Authenticate
from logbroker.wire.messages.logins import SaslHandshakeRequest as Handshake
from tests.interop.differential.harness import CLOSED, Deliberate, every_version
from tests.support.kafka import SCRAM_SESSION_MS
from tests.support.local import ADMIN_PASSWORD
from tests.support.logins import WITH_AUTH, lifetime_request, raw_as, upsertion
from tests.support.process import BrokerProcess
from tests.support.raw import RawConnection
from tests.support.waiting import wait_until

# The second would change under SASLprep, which Kafka does not apply.
PASSWORDS = {"admin": ADMIN_PASSWORD, "zoe,=": "ﬁ\u00a0ª"}
FAILED, OUT_OF_TURN = ErrorCode.SASL_AUTHENTICATION_FAILED, ErrorCode.ILLEGAL_SASL_STATE
ANY_REQUEST = Describe([Describe.User("nobody")])


@pytest.fixture(scope="module")
def kafka(kafka):
    listener = SimpleNamespace(port=kafka.scram_port, bootstrap=f"127.0.0.1:{kafka.scram_port}")

    def has_them():
        try:
            raw_as(listener.bootstrap, mechanism=scram.SHA_512).close()
        except PermissionError:
            return False
        return True

    with RawConnection(kafka.bootstrap) as raw:
        for mechanism in scram.MECHANISMS:
            raw.call(Alter(upsertions=[upsertion(*each, mechanism) for each in PASSWORDS.items()]))
    wait_until(has_them, "Kafka to know the users")
    return listener


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("ours") / "data", **WITH_AUTH) as process:
        with raw_as(process.bootstrap) as raw:
            raw.call(Alter(upsertions=[upsertion("zoe,=", PASSWORDS["zoe,="], each) for each in scram.MECHANISMS]))
            raw.call(lifetime_request(SCRAM_SESSION_MS))
        yield process


def in_order(reply):
    return replace(reply, mechanisms=sorted(reply.mechanisms))


def no_token(reply):
    """Tokens hold each broker's own nonce and salt. Only whether there is one is compared."""
    return replace(reply, auth_bytes=bytes(bool(reply.auth_bytes)))


def log_in(both, user="admin", password=None, mechanism=scram.SHA_256):
    """The last reply to each broker's exchange, once they are found equal."""
    assert both.call(Handshake(mechanism.name), 1, narrow=in_order).error_code == 0
    provers = [scram.Prover(mechanism, user, b"nonce") for _ in both.sides]
    request, version, tickets = both.send(Authenticate(provers[0].first))
    for index, (side, prover) in enumerate(zip(both.sides, provers, strict=True)):
        challenge = prover.read_challenge(side.receive(tickets[index]).auth_bytes)
        salted = mechanism.salted((password or PASSWORDS[user]).encode(), *challenge)
        tickets[index] = side.send(Authenticate(prover.prove(salted)), version)
    return both.receive((request, version, tickets), narrow=no_token)


@pytest.mark.parametrize("mechanism", scram.MECHANISMS, ids=lambda each: each.name)
@every_version(Authenticate)
def test_a_user_logs_in(both, mechanism):
    assert log_in(both, mechanism=mechanism).error_code == 0
    assert both.call(ANY_REQUEST).error_code == 0
    assert log_in(both.connect(), "zoe,=", mechanism=mechanism).error_code == 0


@every_version(Authenticate, since=2)
def test_a_wrong_password_or_token_ends_the_connection(both):
    assert log_in(both, password="wrong").error_code == FAILED
    assert both.call(ANY_REQUEST) == CLOSED
    for token in (b"", b"n,,r=abc", b"n,a=other,n=admin,r=abc", b"p=tls-unique,,n=admin,r=abc", b"\0admin\0pw"):
        (other := both.connect()).call(Handshake(scram.SHA_256.name), 1, narrow=in_order)
        assert other.call(Authenticate(token)).error_code == FAILED
        assert other.call(ANY_REQUEST) == CLOSED


@every_version(Handshake)
def test_a_mechanism_that_is_not_offered_ends_the_connection(both):
    for mechanism in ("PLAIN", "", "GSSAPI"):
        reply = (other := both.connect()).call(Handshake(mechanism), narrow=in_order)
        assert (reply.error_code, reply.mechanisms) == (ErrorCode.UNSUPPORTED_SASL_MECHANISM, list(scram.BY_NAME))
        assert other.call(Handshake(scram.SHA_256.name)) == CLOSED


def test_after_the_first_handshake_version_tokens_travel_bare(both):
    assert both.call(Handshake(scram.SHA_512.name), 0, narrow=in_order).error_code == 0
    for side in both.sides:

        def say(token, connection=side.connection):
            connection.socket.sendall(SIZE.pack(len(token)) + token)
            return connection.receive_frame()

        prover = scram.Prover(scram.SHA_512, "admin", b"nonce")
        salted = scram.SHA_512.salted(ADMIN_PASSWORD.encode(), *prover.read_challenge(say(prover.first)))
        prover.check(say(prover.prove(salted)))
    assert both.call(ANY_REQUEST).error_code == 0


def test_a_request_before_login_ends_the_connection(both):
    assert both.call(ANY_REQUEST) == CLOSED


def test_a_request_out_of_turn_ends_the_connection(both):
    def refused(reply):
        return reply != CLOSED and reply.error_code == OUT_OF_TURN

    both.call(Authenticate(b"n,,n=admin,r=abc"), differs=Deliberate("sasl-out-of-turn", reply=(CLOSED, refused)))
    assert both.call(ANY_REQUEST) == CLOSED


def test_a_user_logs_in_again_but_not_as_another(both):
    other = both.connect()
    assert [log_in(each).error_code for each in (both, both, other)] == [0, 0, 0]
    assert both.call(ANY_REQUEST).error_code == 0
    assert log_in(other, "zoe,=").error_code == FAILED
    assert other.call(ANY_REQUEST) == CLOSED


def test_an_unknown_user_is_challenged_like_any_other(both):
    both.call(Handshake(scram.SHA_256.name), 1, narrow=in_order)
    decoy = Deliberate("unknown-user", error_code=(FAILED, 0), auth_bytes=(b"", b"\0"), error_message=(None, ""))
    both.call(Authenticate(b"n,,n=nobody,r=abc"), narrow=no_token, differs=decoy)


@pytest.mark.parametrize("which", ["kafka", "ours"])
def test_our_client_logs_in_or_says_why_not(which, request):
    bootstrap = request.getfixturevalue(which).bootstrap
    with logbroker.blocking.connect(bootstrap, user="zoe,=", password=PASSWORDS["zoe,="]) as lb:
        assert isinstance(lb.list_topics(), list)
    for login, cause in (({}, "wants a user"), ({"user": "admin", "password": "no"}, "wrong user name or password")):
        with pytest.raises(logbroker.LoginError, match=cause), logbroker.blocking.connect(bootstrap, **login):
            pass
