"""Where a table starts among its titles and settings, and which rows give its names and units."""

import collections
import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from mwrjax.data import cells, limits
from mwrjax.data.text import SPACES
from mwrjax.data.units import is_unit
from mwrjax.messages import UserError

Row = list[str]

_UNIT = re.compile(
    r"(?i)[\[(（].*[\])）]|[^(\[]{0,4}[/°℃%].{0,4}|rpm|Nm|C|K|deg ?C?|counts?|-|units?|sequence|.*(hh:mm|yyyy).*",
)


class Layout(NamedTuple):
    start: int  # the first row of data
    names: Row  # empty without a header
    units: Row
    width: int
    settings: list[str]  # the lines above the header, and the cells beside the samples, joined by tabs
    titles: int  # rows above the data that are neither names nor units
    beside: list[int]  # columns that hold only settings
    has_margin: bool  # settings make some of the first rows longer than the others


def split_rows(lines: Sequence[str], delimiter: str) -> list[Row]:
    if delimiter == SPACES:
        return [line.split() for line in lines]
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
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
    one_number = r"[^,]+|[^,.]*,[^,.]+|\W?\d{1,3}((,\d{3})+\.|(\.\d{3})+,)\d+"  # and not several between commas
    if _usual_width(spaced) > 1 and all(
        cells.is_number(cell) and re.fullmatch(one_number, cell) for cell in spaced[-1]
    ):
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


def is_numbered_header(row: Row, following: Sequence[Row]) -> bool:
    """pandas names unnamed columns 0, 1, 2 and so on."""
    names = row[1:] if not row[0] else row
    fractions = any(not re.fullmatch(r"-?\d*", cell) for later in following[:5] for cell in later)
    return names == [str(index) for index in range(len(names))] and (fractions or len(names) > 2 or not row[0])


def _data_start(rows: Sequence[Row], width: int, kinds: dict[int, str]) -> int | None:
    """`kinds` has the kind of value that each column of values holds further down."""
    filled = [index for index, row in enumerate(rows) if any(row) and not is_remark(row)]
    if filled and min(kinds, default=0) == 1 and not any(rows[index][0] for index in filled[-10:]):
        filled = [index for index in filled if cells.kind(rows[index][0]) != "text"]  # it names the settings

    def found(index: int) -> list[str]:
        return [cells.kind(rows[index][column]) if column < len(rows[index]) else "empty" for column in kinds]

    def is_header(index: int) -> bool:
        return found(index).count("text") >= max(len(kinds) - 1, 1) and set(found(index)) <= {"text", "empty"}

    def fits(position: int) -> bool:
        row, following = rows[filled[position]], filled[position + 1 : position + 6]
        is_title = width > 1 and sum(map(bool, row)) == 1 and any(map(is_header, following[:3]))
        return len(row) == width and not is_title and not is_numbered_header(row, [rows[index] for index in following])

    def is_clean(index: int) -> bool:
        alike = all(kind in (usual, "empty") for kind, usual in zip(found(index), kinds.values(), strict=True))
        return alike and any(rows[index][column] for column in kinds)

    first = next((place for place, index in enumerate(filled) if fits(place) and is_clean(index)), None)
    if first is None:
        first = next((place for place, index in enumerate(filled) if fits(place) and not is_header(index)), None)
    if first is None or not kinds:
        return None
    header = next((place for place in reversed(range(first)) if is_header(filled[place])), -1)
    for place in range(header + 1, first):  # rows with words among their values, such as Shutdown
        kind, *others = found(filled[place])
        is_setting = kind == "text" and (header < 0 or rows[filled[place]][0].endswith((":", "=")))
        if not is_setting and {kind, *others} & set(kinds.values()) and fits(place):
            return filled[place]
    return filled[first]


def is_spreadsheet_error(cell: str) -> bool:
    return bool(re.fullmatch(r"#(N/?[AV]|[A-Z/0]+[!?]|#{3,})", cell))


def is_remark(row: Row) -> bool:
    return row[0].startswith("#") and not is_spreadsheet_error(row[0])


def _beside(rows: Sequence[Row], names: Row, valued: Sequence[int], width: int) -> list[int]:
    """Columns at either edge that are empty further down, from the first without a name outwards."""
    later = [row for row in rows if len(row) == width]
    later = later[len(later) * 3 // 4 :]
    beside: list[int] = []
    for outwards in (range(min(valued) - 1, -1, -1), range(max(valued) + 1, width)):
        edge = [column for column in outwards if not any(row[column] for row in later)]
        first = next((place for place, column in enumerate(edge) if not names[column]), len(edge))
        beside += edge[first:]
    return sorted(beside)


def _has_margin(row: Row, width: int) -> bool:
    """Whether a setting follows a row's own cells, after an empty one."""
    return any(row[:width]) and row[width : width + 1] == [""] and "".join(row[width:])[:1].isalpha()


def _is_setting(row: Row, valued: Sequence[int]) -> bool:
    """A name with numbers. In a header such as time,101,102 they are distinct and whole, one for each column."""
    numbers = [cell for cell in row[1:] if cell]
    if cells.kind(row[0]) != "text" or not numbers or not all(map(cells.is_number, numbers)):
        return False
    numbered = len(set(numbers)) == len(valued) - 1 and all(map(str.isdigit, numbers))
    return not numbered or row[0].endswith((":", "="))


def find_layout(rows: Sequence[Row], source: str) -> Layout:
    """For a table of numbers and times, from its first rows."""
    limits.require_at_most(
        max(map(len, rows), default=0), limits.COLUMNS, f"Columns in {source}", "Put time downwards."
    )
    width = _usual_width([row for row in rows if any(map(cells.is_value, row))][-50:])
    trailing = [row[width:] for row in rows if _has_margin(row, width)]
    rows = [row[:width] if _has_margin(row, width) else row for row in rows]
    fitting = [row for row in rows if len(row) == width and any(row) and not is_remark(row)][-20:]
    found = [[cells.kind(cell) for cell in column] for column in zip(*fitting[len(fitting) // 2 :], strict=True)]
    values = [[kind for kind in column if kind not in ("text", "empty")] for column in found]
    kinds = {column: max(each, key=each.count) for column, each in enumerate(values) if each}
    if (start := _data_start(rows, width, kinds)) is None:
        raise UserError(f"{source} has no rows of numbers near its start: is it the right file?")
    used = max(column + 1 for row in fitting[len(fitting) // 2 :] for column in range(width) if row[column])
    above = [[row[0].lstrip("# "), *row[1:]] for row in rows[:start] if any(row)]
    candidates = [row for row in above if not _is_setting(row, list(kinds))]

    def could_name(row: Row) -> bool:
        cells_given = [row[column] for column in kinds if column < len(row) and row[column]]
        return len(cells_given) >= max(len(kinds) - (not row[0] or len(row) < used) - (len(kinds) > 2), 1)

    units: Row = []
    if len(candidates) > 1 and could_name(candidates[-2]):
        given = [cell for column, cell in enumerate(candidates[-1]) if cell and column in kinds]
        repeats = len(kinds) > 2 and len(set(given)) < len(given)
        known = sum((is_unit(cell) and cell != "t") or bool(_UNIT.fullmatch(cell)) for cell in given)
        if repeats or known * 2 > len(given) or (known and any(map(cells.is_number, candidates[-1][used:]))):
            units = [cell.strip("[]()（）") for cell in candidates.pop()]
    names = candidates[-1] if candidates and could_name(candidates[-1]) else []
    if len(names) == 2 and cells.is_number(names[1]) and cells.kind(names[0]) == "text" and not units:
        names = []  # the last setting of a table without a header
    # Some oscilloscopes put their settings into the header, each with its value where a unit would be.
    stated = [column for column in range(used, min(len(names), len(units))) if cells.is_number(units[column])]
    settings = [f"{names[column]}\t{units[column]}" for column in stated]
    names = ["" if column in stated else name for column, name in enumerate(names)]
    if any(names[width:]) or (names and len(names) < used and not rows[start][0].isdigit()):
        if width > 1 and len(names) > 1:
            raise UserError(
                f"{source} seems to be a table of {used} columns below the line {' '.join(names)[:60]!r}, which has "
                f"{len(names)} cells: put a line with one name for each column right above the numbers."
            )
        names = []  # a title, not a header
    if names and len(names) < used:  # R leaves its row numbers without a name
        names = ["", *names]
    titles = len(above) - bool(names) - bool(units)
    named, (names, units) = bool(names), ((row + [""] * width)[:width] for row in (names, units))
    beside = _beside(rows[start:], names, list(kinds), width)
    settings += map("\t".join, above + trailing)
    settings += ("\t".join(row[column] for column in beside) for row in rows[start:] if beside and len(row) == width)
    return Layout(start, names if named else [], units, width, settings, titles, beside, bool(trailing))
