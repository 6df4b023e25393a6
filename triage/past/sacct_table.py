"""Reads what `sacct --parsable2` prints, which is no CSV: it quotes nothing, and may have no header."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from triage.sheets import BadSheet, Row, read_lines, read_sheet

JOB_ID = re.compile(r"\d+(?:_\d+|_\[[^\]]*\]|\+\d+)?(?:\.[\w+]+)?", re.ASCII)
STATES = (
    *("completed", "failed", "cancelled", "timeout", "node_fail", "preempted", "out_of_memory", "deadline"),
    *("boot_fail", "requeued", "resizing", "revoked", "pending", "running", "suspended", "configuring", "completing"),
)
NO_VALUE = ("", "unknown", "none", "none assigned", "n/a")
_ADVICE = "`rankwatch import sacct --help` has the command that lists them."
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
_FREE_TEXT = ("jobname", "comment", "submitline", "workdir", "constraints")  # may hold a `|`
_LINES_ABOVE = 20


class Table(NamedTuple):
    rows: list[Row]  # by sacct's names for the columns, in lower case
    inferred: dict[str, int]  # with no header: each column that its contents gave away, counted from 1


def read_table(content: bytes, columns: Sequence[str] = ()) -> Table:
    lines = [(number, line.strip()) for number, line in enumerate(read_lines(content), 1) if line.strip()]
    if any(re.fullmatch(r"-{3,}( +-+)+", line) for _, line in lines[:_LINES_ABOVE]):
        raise BadSheet(f"Its columns are of fixed width, and so cut short. {_ADVICE}")
    first = next((at for at, (_, line) in enumerate(lines[:_LINES_ABOVE]) if _opens_the_table(line.split("|"))), None)
    if first is None or lines[first][1].startswith('"'):  # a spreadsheet has saved it
        sheet = read_sheet(content, _is_header, f"JobID, State, Start and End. {_ADVICE}")
        return Table(
            [Row(row.number, {_key(name): cell for name, cell in row.cells.items()}) for row in sheet.rows], {}
        )
    split = [(number, line.split("|")) for number, line in lines[first:] if "|" in line and line.strip("| ")]
    inferred = {}
    columns = split[0][1] if "state" in map(_key, split[0][1]) else columns
    if not columns:
        inferred = _infer([cells for _, cells in split])
        names = {place: name for name, place in inferred.items()}
        columns = [names.get(place, "") for place in range(1, min(len(cells) for _, cells in split) + 1)]
        split = [(number, _within(cells, len(columns), number, max(names))) for number, cells in split]
    elif not _is_header(columns):
        raise BadSheet(f"Its columns must include JobID, State, Start and End. {_ADVICE}")
    keys = list(map(_key, columns))
    return Table([_row(number, cells, keys) for number, cells in split if not _is_header(cells)], inferred)


def state_of(cell: str) -> str | None:
    """sacct adds who cancelled, and marks with a plus what it has cut short."""
    word = cell.lower().partition(" ")[0]
    return next((one for one in STATES if one == word or (word.endswith("+") and one.startswith(word[:-1]))), None)


def _key(name: str) -> str:
    return re.sub(r"%.*|[\W_]", "", name).lower()


def _is_header(cells: Sequence[str]) -> bool:
    keys = set(map(_key, cells))
    return keys >= {"state", "start", "end"} and not keys.isdisjoint({"jobid", "jobidraw"})


def _opens_the_table(cells: list[str]) -> bool:
    return len(cells) >= 4 and ("state" in map(_key, cells) or any(map(state_of, cells)))


def _row(number: int, cells: list[str], keys: list[str]) -> Row:
    if len(cells) == len(keys) + 1 and not cells[-1]:  # as --parsable ends a line
        cells = cells[:-1]
    free = [at for at, key in enumerate(keys) if key in _FREE_TEXT]
    if len(cells) > len(keys) and free:
        at, end = free[0], free[0] + len(cells) - len(keys) + 1
        cells = [*cells[:at], "|".join(cells[at:end]), *cells[end:]]
    if len(cells) != len(keys):
        raise BadSheet(f"Row {number} has {len(cells)} cells, where there are {len(keys)} columns.")
    return Row(number, {key: cell.strip() for key, cell in zip(keys, cells, strict=True) if cell.strip()})


def _within(cells: list[str], width: int, number: int, last_used: int) -> list[str]:
    """Only in the last column can a surplus `|` have shifted nothing."""
    if len(cells) > width and last_used == width:
        raise BadSheet(f"Row {number} has more cells than the others. Name the columns with --columns.")
    return cells[:width]


def _infer(rows: list[list[str]]) -> dict[str, int]:
    by_place = dict(enumerate(zip(*rows, strict=False), 1))
    given = {place: [cell for cell in cells if cell.lower() not in NO_VALUE] for place, cells in by_place.items()}
    states = [place for place, cells in by_place.items() if all(map(state_of, cells))]
    times = [place for place, cells in given.items() if cells and all(map(_TIME.fullmatch, cells))]
    whole = [row for row in rows if all(_TIME.fullmatch(row[place - 1]) for place in times)]
    order = sorted(times, key=lambda place: sorted(row[place - 1] for row in whole))
    in_order = all([row[place - 1] for place in order] == sorted(row[place - 1] for place in order) for row in whole)
    if not (all(map(JOB_ID.fullmatch, by_place[1])) and len(states) == 1 and len(times) > 1 and whole and in_order):
        raise BadSheet("It has no header, and its columns cannot be told. Name them with --columns.")
    if any(state_of(row[states[0] - 1]) == "running" and _TIME.fullmatch(row[order[-1] - 1]) for row in rows):
        raise BadSheet("It has no header, and no column that can be the jobs' end. Name the columns with --columns.")
    found = {
        "JobID": [1],
        "State": states,
        "Submit": order[:1] * (len(order) > 2),
        "Start": order[-2:-1],
        "End": order[-1:],
    }
    found["NodeList"] = [
        place
        for place, cells in by_place.items()
        if place > 1 and any(re.fullmatch(r"None assigned|[a-zA-Z][\w.,-]*\[[\d,-]+\]\S*", cell) for cell in cells)
    ]
    found["AllocTRES"] = [place for place, cells in given.items() if cells and all("cpu=" in cell for cell in cells)]
    return {name: places[0] for name, places in found.items() if len(places) == 1}
