"""Where a table starts among its title rows, and which rows give its names and units."""

import collections
import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from mwrjax.data import cells
from mwrjax.messages import UserError

Row = list[str]

SPACES = " "  # stands for any run of blanks
_UNIT = re.compile(
    r"[\[(（].*[\])）]|[mµμukM]?(V|A|s|m|T|W|N|Pa|Hz|g)|.*[/°℃%].*"
    r"|sec|min|h|bar|rpm|Nm|Gs?|C|K|deg ?C?|psi|counts?|-|units?|.*hh:mm.*",
)


class Layout(NamedTuple):
    start: int  # the first row of data
    names: Row  # empty without a header
    units: Row
    width: int


def split_rows(lines: Sequence[str], delimiter: str) -> list[Row]:
    if delimiter == SPACES:
        return [line.split() for line in lines]
    return [
        [cell.strip().strip("\0") for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        for line in lines
    ]


def _usual_width(rows: Sequence[Row]) -> int:
    counts = collections.Counter(len(row) for row in rows if any(row))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_delimiter(lines: Sequence[str], decimal: str, source: str) -> str:
    """A tab also stands for a single column."""
    valued = [line for line in lines if re.search(r"\d", line) and not line.startswith("#")]
    body = valued[-50:] if len(valued) * 2 > len(lines) else lines
    for delimiter in "\t;|":
        if _usual_width(split_rows(body, delimiter)) > 1:
            return delimiter
    bare = [line.strip() for line in lines if re.fullmatch(r"\s*[+-]?\d+(,\d+([eE][+-]?\d+)?)?\s*", line)]
    if len(bare) * 2 > len(lines) and any("," in line for line in bare):
        return "\t" if _commas_are_decimal(lines, bare, decimal, source) else ","
    spaced = split_rows(body, SPACES)
    if _usual_width(spaced) > 1 and all(cells.is_number(cell) and not cell.endswith(",") for cell in spaced[-1]):
        return SPACES
    return "," if _usual_width(split_rows(body, ",")) > 1 else "\t"


def _commas_are_decimal(lines: Sequence[str], bare: Sequence[str], decimal: str, source: str) -> bool:
    """Lines such as 12,5 are one column of decimals or two of whole numbers."""
    if decimal:
        return decimal == "comma"
    above = [line for line in lines[: [line.strip() for line in lines].index(bare[0])] if line.strip()]
    if above and "," in above[-1]:
        return False
    if any("," not in line or re.search(r",0\d", line) for line in bare):
        return True
    firsts = [int(line.partition(",")[0]) for line in bare]
    if firsts == list(range(firsts[0], firsts[0] + len(firsts))):
        return False
    if above:
        return True
    raise UserError(
        f"{source}: {bare[0]} may be one number or two: pass --decimal=comma for one, --decimal=point for two."
    )


def _is_numbered_header(row: Row, following: Sequence[Row]) -> bool:
    """pandas names unnamed columns 0, 1, 2 and so on."""
    names = row[1:] if not row[0] else row
    fractions = any(not re.fullmatch(r"-?\d*", cell) for later in following[:5] for cell in later)
    return names == [str(index) for index in range(len(names))] and (fractions or len(names) > 2 or not row[0])


def _data_start(rows: Sequence[Row], width: int) -> int | None:
    filled = [index for index, row in enumerate(rows) if any(row) and not row[0].startswith("#")]
    fitting = [rows[index] for index in filled if len(rows[index]) == width][-20:]
    later = fitting[len(fitting) // 2 :]
    valued = [column for column in range(width) if any(cells.is_value(row[column]) for row in later)]

    def is_data(row: Row) -> bool:
        found = [cells.is_value(row[column]) for column in valued if column < len(row)]
        words = [column for column in valued if column < len(row) and row[column] and not cells.is_value(row[column])]
        lone_nan = all(cell.casefold() == "nan" for cell in row)
        return len(row) == width and (
            lone_nan or (any(found) and (found[0] or not words or sum(found) * 2 > len(found)))
        )

    def is_header(row: Row) -> bool:
        return sum(map(bool, row)) >= width - 1 and not any(
            cells.is_value(cell) or cell.casefold() == "nan" for cell in row
        )

    for position, index in enumerate(filled):
        following = [rows[later] for later in filled[position + 1 : position + 6]]
        is_title = width > 1 and sum(map(bool, rows[index])) == 1 and any(map(is_header, following[:3]))
        if is_data(rows[index]) and not is_title and not _is_numbered_header(rows[index], following):
            return index
    return None


def find_layout(rows: Sequence[Row], source: str) -> Layout:
    """For a table of numbers and times, from its first rows."""
    width = _usual_width([row for row in rows if any(map(cells.is_value, row))][-50:])
    start = _data_start(rows, width)
    if start is None:
        raise UserError(f"{source} has no rows of numbers near its start: check that it is the right file.")
    used = max(column + 1 for row in rows[start:] if len(row) == width for column in range(width) if row[column])
    above = [[row[0].lstrip("# "), *row[1:]] for row in rows[:start] if any(row)]

    def could_name(row: Row) -> bool:
        return used - 1 <= len(row) and sum(map(bool, row)) >= max(used - (not row[0]) - (used > 2), 1)

    units: Row = []
    if len(above) > 1 and could_name(above[-2]):
        given = [cell for cell in above[-1] if cell]
        repeats = used > 2 and len(set(given)) < len(given)
        if repeats or sum(bool(_UNIT.fullmatch(cell)) for cell in given) * 2 > len(given):
            units = [cell.strip("[]()（）") for cell in above.pop()]
    names = above[-1] if above and could_name(above[-1]) else []
    if any(names[width:]) or (names and len(names) < used and not rows[start][0].isdigit()):
        if width == 1 or len(names) == 1:  # a title, not a header
            return Layout(start, [], [""] * width, width)
        raise UserError(f"{source}: the header names {len(names)} columns but the rows have {used}: mend the header.")
    if names and len(names) < used:  # R leaves its row numbers without a name
        names = ["", *names]
    return Layout(start, names and (names + [""] * width)[:width], (units + [""] * width)[:width], width)
