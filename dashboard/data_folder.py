"""The folder that holds the embedded database, the secret key and the server's address."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

DATABASE = "rankwatch.sqlite3"


def location() -> Path:
    return Path(os.environ.get("RANKWATCH_DATA") or platformdirs.user_data_dir("rankwatch")).expanduser().absolute()


def create() -> Path:
    (folder := location()).mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def secret_key() -> str:
    path = create() / "secret-key"
    if not path.exists():
        # Linked into place, so that processes that start together agree on one whole key.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(50))
            draft.flush()
            os.link(draft.name, path)
    return path.read_text().strip()


def note_server_url(url: str) -> None:
    """For commands that print links, which share neither the server's flags nor always its environment."""
    with suppress(OSError):  # with PostgreSQL, the folder need not be writable
        (create() / "server-url").write_text(url)


def server_url() -> str:
    """Where the server last listened, or nothing."""
    try:
        return (location() / "server-url").read_text().strip()
    except OSError:
        return ""
