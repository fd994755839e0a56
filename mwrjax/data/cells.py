"""Numbers from the cells of a table, however they are spelled. Never a guess: ambiguity is an error."""

import collections
import functools
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from mwrjax.messages import UserError

NO_TIME = np.iinfo(np.int64).min
SECOND = 10**9  # times are whole nanoseconds
DAY = 86_400 * SECOND

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_SPACING = "['’ \u00a0\u202f]"
_NUMBER = re.compile(rf"[+\-−]?(\d[\d.,]*(?:{_SPACING}\d{{3}}[\d.,]*)*|[.,]\d+)([eE][+-]?\d+)?")
MERIDIEM = "上午|下午|午前|午後|[ap]\\.?m\\.?"
_CLOCK = re.compile(rf"(({MERIDIEM}) ?)?\d{{1,2}}:\d\d(:\d\d([.,:]\d+)?)?( ?({MERIDIEM}))?", re.I)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"([a-z]+,? )?(\d{{1,4}}[-/.年] ?\d{{1,2}}[-/.月] ?\d{{1,4}}日?"
    rf"|\d\d? \d\d? (\d\d){{1,2}}(?= \d+[: ]|$)|\d{{4}} \d\d? \d\d?"
    rf"|\d{{1,4}}[-/ ]?{_MONTH}[-/ ]?\d{{2,4}}|{_MONTH}\.? \d{{1,2}},? \d{{4}}|\d{{8}}(?=[ T_-]\d))"
    rf"((,?[ T_:-]+|(?<=日)|(?=[上下午])| (?=[上下午星周]))[\d上下午星周].*)?"
    rf"|[a-z]+ {_MONTH} +\d\d? [\d:]{{8}}( [a-z]+)? \d{{4}}"
    r"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d[0-5]\d",
    re.I,
)


class CellError(UserError):
    """About one cell. `row` counts from the start of the cells that were given."""

    def __init__(self, where: str, row: int, complaint: str) -> None:
        super().__init__(f"{where}: {complaint}")
        self.where, self.row, self.complaint = where, int(row), complaint


@functools.lru_cache(1 << 12)  # a table's first rows are judged several times
def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(unicodedata.normalize("NFKC", cell))) and not is_date(cell)


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell)) and not re.fullmatch(_grouped("."), cell)


def is_clock(cell: str) -> bool:
    return bool(_CLOCK.fullmatch(cell))


def kind(cell: str) -> str:
    """ "number", "date", "clock", "empty" or "text"."""
    if is_number(cell) or cell.casefold() in ("true", "false"):
        return "number"
    if cell.casefold() in ("", "nan"):
        return "empty"
    return "date" if is_date(cell) else "clock" if is_clock(cell) else "text"


def is_value(cell: str) -> bool:
    return kind(cell) not in ("empty", "text")


def is_text(column: pa.Array) -> bool:
    return column.type == pa.string()


def texts(column: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.fill_null(column.cast(pa.string()), ""))


def mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False, writable=True)


def matching(column: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(texts(column), pattern))


def _grouped(mark: str) -> str:
    """A number whose thousands are set off by `mark`."""
    return rf"^[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{',' if mark == '.' else '.'}]\d+)?$"


def decimal_mark(cells: Iterable[str], source: str, semicolons: bool = False, stated: str = "") -> str:
    """ "point" or "comma", or "" where the cells do not show it. A `stated` mark settles what they leave open."""
    marked = [cell for cell in cells if ("," in cell or "." in cell) and is_number(cell)]
    votes: collections.Counter[str] = collections.Counter()
    for cell in marked:
        last = max(",.", key=cell.rfind)
        if not re.fullmatch(_grouped(last), cell):
            votes[last] += 1
        elif cell.count(last) > 1:
            votes["." if last == "," else ","] += 1
    if stated and len(votes) != 1:
        return stated
    if votes:
        return "comma" if votes[","] > votes["."] else "point"
    if semicolons and marked and not any("," in cell for cell in marked):
        raise UserError(
            f"{source}: the point in {marked[0]} may mark decimals or thousands: pass --decimal=point or comma."
        )
    doubtful = next((cell for cell in marked if "," in cell), None)
    if doubtful and not semicolons:
        raise UserError(
            f"{source}: the comma in {doubtful} may mark decimals or thousands: pass --decimal=comma or point."
        )
    return "comma" if doubtful else ""


def numbers(column: pa.Array, decimal: str, where: str, words: collections.Counter[str]) -> Float[np.ndarray, "rows"]:
    """Empty cells and words become NaN, and are counted in `words`. A misspelled number is an error."""
    try:
        if is_text(column) and decimal == "comma":
            raise pa.ArrowInvalid
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return _spelled_numbers(texts(column), decimal, where, words)
    if not (finite := np.isfinite(values)).all():
        words["empty"] += int(np.count_nonzero(~finite))
        values = np.where(finite, values, np.nan)
    return values


def _spelled_numbers(text: pa.Array, decimal: str, where: str, words: collections.Counter[str]) -> np.ndarray:
    original = text = pc.utf8_normalize(text, "NFKC")  # full-width digits
    decimal = decimal or decimal_mark(text.filter(pc.match_substring(text, ","))[:1000].to_pylist(), where)
    mark, thousands = (",", ".") if decimal == "comma" else (".", ",")
    if pc.any(pc.match_substring_regex(text, f"[{thousands}−]|{_SPACING}")).as_py():
        text = pc.replace_substring(pc.replace_substring_regex(text, rf"(\d){_SPACING}(\d{{3}})", r"\1\2"), "−", "-")
        stray = pc.replace_substring(text, thousands, "?")
        text = pc.if_else(
            pc.match_substring_regex(text, _grouped(thousands)), pc.replace_substring(text, thousands, ""), stray
        )
    text = pc.replace_substring(text, mark, ".")
    plain = pc.match_substring_regex(text, _PLAIN)
    values = pc.if_else(plain, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    for entry in pc.value_counts(original.filter(pc.invert(plain))).to_pylist():
        word = entry["values"]
        if word.casefold() in ("true", "false"):
            values[mask(pc.equal(original, word))] = word.casefold() == "true"
        elif re.match(r"[^\w#]*\d", word) and ".#" not in word:  # Windows spells NaN as 1.#QNAN
            complaint = f"{word[:40]!r} is not a number with a decimal {decimal or 'point'}: mend the cell."
            raise CellError(where, pc.index(original, word).as_py(), complaint)
        else:
            words[word[:40] or "empty"] += entry["counts"]
    return np.where(np.isfinite(values), values, np.nan)
