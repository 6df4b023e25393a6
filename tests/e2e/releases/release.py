"""The last release, taken from this repository's history and run with the libraries that are installed."""

import io
import subprocess
import tarfile

from tests.rigs import ROOT, missing, program

RELEASED_COMMIT = "87591422a973b3bef14c34bb9a733e8ce88bf336"
_PACKAGES = ("collectors", "dashboard", "templates", "triage")


def unpack_release(folder):
    """Return the environment in which Python, and so `rankwatch`, finds the release before this checkout."""
    command = [program("git", "git"), "-C", ROOT, "archive", RELEASED_COMMIT, *_PACKAGES]
    archived = subprocess.run(command, capture_output=True)
    if archived.returncode:
        reason = archived.stderr.decode().strip()
        missing(f"needs the released commit, which a shallow clone lacks: git fetch --unshallow ({reason})")
    with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        archive.extractall(folder)
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}
