"""A certificate authority for tests, with its files."""

import ssl
from pathlib import Path
from typing import NamedTuple

import trustme


class Pair(NamedTuple):
    cert: Path
    key: Path


class Authority:
    def __init__(self, folder: Path, name: str = "ca") -> None:
        self.folder = folder
        self.ca = trustme.CA()
        self.file = folder / f"{name}.pem"
        self.ca.cert_pem.write_to_path(self.file)

    def issue(self, name: str, *hosts: str, **options) -> Pair:
        """Writes `name`.pem and `name`.key, over any that are there."""
        issued = self.ca.issue_cert(*hosts or ("127.0.0.1", "localhost"), **options)
        pair = Pair(self.folder / f"{name}.pem", self.folder / f"{name}.key")
        issued.cert_chain_pems[0].write_to_path(pair.cert)
        issued.private_key_pem.write_to_path(pair.key)
        return pair

    def context(self, showing: Pair | None = None) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.file)
        if showing:
            context.load_cert_chain(*showing)
        return context

    def flags(self, pair: Pair, client_certs: str = "none") -> list[str]:
        """For `lb serve`."""
        files = "--tls-cert", pair.cert, "--tls-key", pair.key, "--tls-ca", self.file
        return [*map(str, files), "--tls-client-certs", client_certs]
