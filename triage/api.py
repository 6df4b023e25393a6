"""The public Python API."""

import os

from msgspec import structs

from triage.files import Progress, UnusableInput, collect
from triage.judge import judge
from triage.site import BUILT_IN, read_rules
from triage.verdict import Verdict

__all__ = ["UnusableInput", "Verdict", "diagnose"]


def diagnose(
    *paths: str | os.PathLike[str], progress: Progress | None = None, processes: int = 1, rules: str = ""
) -> Verdict:
    """Give one verdict on the logs, captures and dumps in these files, folders and archives; "-" is standard input.

    Raises UnusableInput if a path does not exist, or if nothing was understood.
    `progress` is called with the file being read, the bytes read so far, and the total where it is known.
    With `processes` above 1, dumps are read through `multiprocessing`, so the calling script needs a main guard.
    `rules` is the text of a site's rules. A ValueError says what is wrong with them.
    """
    collected = collect(paths, progress, processes, read_rules(rules) if rules else BUILT_IN)
    return structs.replace(judge(collected.observations), unread=tuple(collected.unread))
