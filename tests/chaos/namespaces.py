"""Hosts in network namespaces of our own, on one bridge with no way out, and cuts between them. It needs root."""

import ctypes
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

_CLONE_NEWNET = 0x40000000
_HUB = "clients"


class Network:
    def __init__(self, names):
        self.addresses = {name: f"10.92.0.{number}" for number, name in enumerate([_HUB, *names], 1)}

    def prefix(self, host):
        """Goes before a command, to run it on that host."""
        return ["ip", "netns", "exec", _namespace(host)]

    def drop(self, source, target, port=None):
        """Packets from `source` to `target` vanish. With a port, `target` can still call `source`."""
        only = f"tcp dport {port}" if port else ""
        self.run(target, f"nft add rule ip cuts input ip saddr {self.addresses[source]} {only} drop")

    def cut(self, host, others):
        for other in others:
            self.drop(host, other)
            self.drop(other, host)

    def heal(self):
        for host in self.addresses:
            self.run(host, "nft flush chain ip cuts input")

    def run(self, host, command):
        _run(*self.prefix(host), *command.split())


@contextmanager
def network_of(names):
    """Within the block, this thread and all that it starts are on the bridge, and can reach nothing else."""
    if os.geteuid() != 0:
        raise RuntimeError("network namespaces need root: run `sudo make chaos`")
    if missing := [package for tool, package in [("ip", "iproute2"), ("nft", "nftables")] if not shutil.which(tool)]:
        raise RuntimeError(f"cutting the network needs {' and '.join(missing)}: `apt-get install {' '.join(missing)}`")
    network = Network(names)
    with ExitStack() as undo:
        for host, address in network.addresses.items():
            _run("ip", "netns", "add", _namespace(host))
            undo.callback(_run, "ip", "netns", "delete", _namespace(host))
            if host == _HUB:
                network.run(_HUB, "ip link add eth0 type bridge")
            else:
                network.run(_HUB, f"ip link add name {host} type veth peer name eth0 netns {_namespace(host)}")
                network.run(_HUB, f"ip link set dev {host} master eth0 up")
            network.run(host, f"ip address add {address}/24 dev eth0")
            network.run(host, "ip link set eth0 up")
            network.run(host, "ip link set lo up")
            network.run(host, "nft add table ip cuts")
            network.run(host, "nft add chain ip cuts input { type filter hook input priority 0 ; }")
        home = undo.enter_context(open("/proc/thread-self/ns/net"))
        with open(f"/run/netns/{_namespace(_HUB)}") as hub:
            _enter(hub)
        undo.callback(_enter, home)
        yield network


def _namespace(host):
    return f"lb-{os.getpid()}-{host}"


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), f"cannot enter {namespace.name}")


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"`{' '.join(command)}` failed: {done.stderr}")
