"""Where a broker's certificates are, and what it asks of its clients'."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class TlsFiles:
    cert: Path
    key: Path
    ca: Path | None = None
    """What signs the certificates of the other brokers, and of clients."""
    client_certs: Literal["none", "optional", "required"] = "none"
