"""Builds the agent as one file, for nodes on which nothing is installed."""

import importlib.util
import io
import zipfile
from pathlib import Path

# Any Python must be able to parse this, to say that it is too old.
LAUNCHER = b"""\
import sys

if sys.version_info < (3, 9):
    sys.exit("rankwatch needs Python 3.9 or later, not %d.%d. Run this file with a newer one." % sys.version_info[:2])

from collectors.cli import main

sys.exit(main())
"""


def build() -> bytes:
    """Return a zipapp. The same sources give the same bytes."""
    package = Path(__file__).parent
    files = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in package.rglob("*.py")}
    pynvml = importlib.util.find_spec("pynvml")
    if not pynvml or not pynvml.origin:
        raise ModuleNotFoundError("The single-file agent needs pynvml: install nvidia-ml-py.")
    files["pynvml.py"] = Path(pynvml.origin).read_bytes()  # whole, since it opens with its licence
    files["__main__.py"] = LAUNCHER

    output = io.BytesIO()
    output.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in sorted(files.items()):
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return output.getvalue()
