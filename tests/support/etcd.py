"""Real etcd as child processes."""

import base64
import os
import shutil
import signal
import ssl
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import httpx

from tests.support.peers import etcd_program
from tests.support.ports import free_ports
from tests.support.process import ServerProcess
from tests.support.waiting import wait_until


def new_prefix() -> str:
    return f"test-{uuid.uuid4().hex}"


class EtcdMember(ServerProcess):
    def __init__(self, data_dir: Path, url: str, arguments: Sequence[str]) -> None:
        super().__init__(int(url.rpartition(":")[2]))
        self.data_dir = data_dir
        self.url = url
        self.arguments = list(arguments)

    def start(self) -> None:
        """Returns once the process runs, since a member serves only when a majority is up."""
        command = [etcd_program(), "--data-dir", str(self.data_dir), *self.arguments]
        command += ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        env = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "TMPDIR")}
        if sys.platform == "linux" and os.uname().machine == "aarch64":
            env["ETCD_UNSUPPORTED_ARCH"] = "arm64"  # Only 3.4 asks for this.
        self._launch(command, "", env)

    def freeze(self) -> None:
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        os.kill(self.pid, signal.SIGCONT)


class EtcdProcess:
    """An etcd cluster on loopback. `kill`, `start`, `freeze` and `thaw` act on all of `members`.

    With `tls` it asks for a client certificate, and `ca`, `cert` and `key` are the files for a client.
    With `password`, that is the password of the user `root`.
    """

    def __init__(
        self,
        folder: Path,
        *,
        members: int = 1,
        tls: bool = False,
        password: str | None = None,
        arguments: Sequence[str] = (),
        ports: Sequence[int] = (),
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.ca, self.cert, self.key = (folder / name if tls else None for name in ("ca.pem", "cert.pem", "key.pem"))
        self.password = password
        self._protected = False
        ports = ports or free_ports(2 * members)
        peer_urls = [f"http://127.0.0.1:{port}" for port in ports[members:]]
        shared = ["--initial-cluster", ",".join(f"m{index}={url}" for index, url in enumerate(peer_urls))]
        shared += ["--auto-compaction-retention", "1h", "--bcrypt-cost", "4"]
        # A lone member waits out an election at each start.
        shared += ["--heartbeat-interval", "10", "--election-timeout", "100"] if members == 1 else []
        shared += self._issue_certificates() if tls else []
        self.members = []
        for index, peer in enumerate(peer_urls):
            own = ["--name", f"m{index}", "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]
            url = f"{'https' if tls else 'http'}://127.0.0.1:{ports[index]}"
            self.members.append(EtcdMember(folder / f"m{index}", url, [*own, *shared, *arguments]))
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if tls:
            self._tls.load_verify_locations(self.ca)
            self._tls.load_cert_chain(self.cert, self.key)
        self._started: list[EtcdMember] = []

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def endpoints(self) -> tuple[str, ...]:
        return tuple(member.url for member in self.members)

    @property
    def url(self) -> str:
        """What `--etcd` takes."""
        return ",".join(self.endpoints)

    def start(self) -> None:
        """Starts the members that are not running, and returns once all serve."""
        try:
            for member in self.members:
                if member not in self._started or not member.running:
                    member.start()
                    self._started.append(member)
            for member in self.members:
                wait_until(lambda member=member: self._serves(member), "etcd to serve", timeout_s=60)
            if self.password and not self._protected:
                self.require_password(self.password)
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        while self._started:
            self._started.pop().kill()

    def freeze(self) -> None:
        for member in self.members:
            member.freeze()

    def thaw(self) -> None:
        for member in self.members:
            member.thaw()

    def snapshot(self) -> None:
        """Restarts etcd, keeping a copy of its data as it is now."""
        self.kill()
        for member in self.members:
            shutil.copytree(member.data_dir, member.data_dir.with_suffix(".snapshot"))
        self.start()

    def restore(self) -> None:
        """Restarts etcd with the data of the snapshot, or with none if there was no snapshot."""
        self.kill()
        for member in self.members:
            shutil.rmtree(member.data_dir)
            with suppress(FileNotFoundError):
                member.data_dir.with_suffix(".snapshot").rename(member.data_dir)
        self.start()

    def require_password(self, password: str) -> None:
        self.call("auth/user/add", name="root", password=password)
        self.call("auth/role/add", name="root")
        self.call("auth/user/grant", user="root", role="root")
        self.call("auth/enable")
        self.password, self._protected = password, True

    def call(self, path: str, member: EtcdMember | None = None, **body: Any) -> dict[str, Any]:
        """A request to the JSON gateway, as an operator would make it. Bytes are sent as base64."""
        body = {name: base64.b64encode(v).decode() if isinstance(v, bytes) else v for name, v in body.items()}
        base_url = f"{(member or self.members[0]).url}/v3"
        with httpx.Client(base_url=base_url, verify=self._tls, trust_env=False, timeout=10) as http:
            if self._protected:
                login = http.post("auth/authenticate", json={"name": "root", "password": self.password})
                http.headers["Authorization"] = login.raise_for_status().json()["token"]
            return http.post(path, json=body).raise_for_status().json()

    def _serves(self, member: EtcdMember) -> bool:
        if not member.running:
            raise RuntimeError(f"etcd exited:\n{member.log}")
        with suppress(httpx.HTTPError):
            return bool(self.call("kv/range", member, key=b"any"))
        return False

    def _issue_certificates(self) -> list[str]:
        import trustme  # `make cluster` runs without it.

        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca)
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(self.cert)
        issued.private_key_pem.write_to_path(self.key)
        files = {"trusted-ca-file": self.ca, "cert-file": self.cert, "key-file": self.key}
        return ["--client-cert-auth", *(f"--{flag}={path}" for flag, path in files.items())]
