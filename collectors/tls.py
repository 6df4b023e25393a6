"""How rankwatch checks the certificates of the servers that it calls."""

from __future__ import annotations

import ssl
from pathlib import Path


def client_context(ca_file: Path | None = None) -> ssl.SSLContext:
    """Return a context that verifies the chain and the host name, against `ca_file` or else the system's authorities.

    Python 3.13 also demands extensions that many private CAs lack, such as those of older EKS clusters, which cannot
    be replaced. That demand is dropped, so that every Python accepts them.
    """
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
