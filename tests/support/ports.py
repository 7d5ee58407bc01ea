"""Ports for servers that cannot pick their own."""

import random
import socket
from contextlib import ExitStack, suppress

# Below those that systems hand out, so that no other socket is given one while its server is still starting.
_RANGE = range(20_000, 32_000)


def free_ports(count: int) -> list[int]:
    ports = []
    with ExitStack() as held:
        for port in random.SystemRandom().sample(_RANGE, count + 100):
            with suppress(OSError):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
                ports.append(port)
            if len(ports) == count:
                return ports
    raise RuntimeError(f"found only {len(ports)} of {count} free ports on loopback")
