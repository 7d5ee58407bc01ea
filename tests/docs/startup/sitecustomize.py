"""Runs first in each Python process of an example, so that code which takes the default port gets the test's own."""

import os
import socket
import sys

STAND_INS = {9092: int(os.environ["EXAMPLES_DEFAULT_PORT"]), 9292: int(os.environ["EXAMPLES_HTTP_PORT"])}


def _is_default(address):
    return isinstance(address, tuple) and address[1] in STAND_INS


def _redirected(call):
    def method(self, address):
        return call(self, (address[0], STAND_INS[address[1]], *address[2:]) if _is_default(address) else address)

    return method


def _refuse_what_slips_past(event, arguments):
    if event in ("socket.bind", "socket.connect") and _is_default(arguments[1]):
        raise RuntimeError(f"an example may not use this machine's port {arguments[1][1]}")


for name in ("bind", "connect", "connect_ex"):
    setattr(socket.socket, name, _redirected(getattr(socket.socket, name)))
sys.addaudithook(_refuse_what_slips_past)
