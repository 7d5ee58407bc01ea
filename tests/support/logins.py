"""Brokers with `--auth`, users on them, and logging in below the level of any client."""

import os
from contextlib import asynccontextmanager

import logbroker
from logbroker.wire import scram
from logbroker.wire.messages.configs import IncrementalAlterConfigsRequest
from logbroker.wire.messages.logins import (
    AlterUserScramCredentialsRequest,
    SaslAuthenticateRequest,
    SaslHandshakeRequest,
)
from tests.support.local import ADMIN_PASSWORD, connect
from tests.support.raw import RawConnection

WITH_AUTH = {"arguments": ["--auth"], "env": {"LB_ADMIN_PASSWORD": ADMIN_PASSWORD}}
"""For BrokerProcess and ClusterProcess."""


def upsertion(name, password, mechanism=scram.SHA_256, iterations=4096):
    salt = scram.printable(os.urandom(scram.NOISE_BYTES))
    salted = mechanism.salted(password.encode(), salt, iterations)
    return AlterUserScramCredentialsRequest.Upsertion(name, mechanism.code, iterations, salt, salted)


def user_request(name, password):
    """Makes the user, or changes the password, for both mechanisms."""
    return AlterUserScramCredentialsRequest(upsertions=[upsertion(name, password, each) for each in scram.MECHANISMS])


def _exchange(user, password, mechanism):
    """Yields each request, is sent its reply, and stops at the first error."""
    prover = scram.Prover(mechanism, user, b"nonce")
    yield SaslHandshakeRequest(mechanism.name)
    challenge = yield SaslAuthenticateRequest(prover.first)
    salted = mechanism.salted(password.encode(), *prover.read_challenge(challenge.auth_bytes))
    prover.check((yield SaslAuthenticateRequest(prover.prove(salted))).auth_bytes)
    yield None


async def log_in(wire, user="admin", password=ADMIN_PASSWORD, mechanism=scram.SHA_256):
    """Returns the last reply."""
    request = next(steps := _exchange(user, password, mechanism))
    while not (reply := await wire.call(request)).error_code and (request := steps.send(reply)):
        pass
    return reply


@asynccontextmanager
async def logged_in(broker, user="admin", password=ADMIN_PASSWORD, mechanism=scram.SHA_256):
    """A Wire to a `local_broker(folder, auth=True)`."""
    async with connect(broker) as wire:
        assert (await log_in(wire, user, password, mechanism)).error_code == 0
        yield wire


def raw_as(bootstrap, user="admin", password=ADMIN_PASSWORD, mechanism=scram.SHA_256, tls=None):
    """A RawConnection that has logged in. Raises PermissionError with the reply if it could not."""
    raw = RawConnection(bootstrap, tls=tls)
    request = next(steps := _exchange(user, password, mechanism))
    while not (reply := raw.call(request)).error_code and (request := steps.send(reply)):
        pass
    if reply.error_code:
        raw.close()
        raise PermissionError(reply)
    return raw


async def add_user(wire, name, password):
    (result,) = (await wire.call(user_request(name, password))).results
    assert result.error_code == 0, result.error_message


def client_of(broker, user="admin", password=ADMIN_PASSWORD, **options):
    """Our client, on a local broker."""
    return logbroker.connect(str(broker.listening), user=user, password=password, **options)


def lifetime_request(lifetime_ms):
    setting = IncrementalAlterConfigsRequest.Config("connections.max.reauth.ms", 0, str(lifetime_ms))
    return IncrementalAlterConfigsRequest([IncrementalAlterConfigsRequest.Resource(4, "", [setting])])


async def set_session_lifetime(wire, lifetime_ms):
    assert (await wire.call(lifetime_request(lifetime_ms))).responses[0].error_code == 0
