"""Numbers and times from the cells of a table, however they are spelled. Never a guess: ambiguity is an error."""

import collections
import re
import unicodedata
import warnings
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float, Int

from mwrjax.messages import UserError

NO_TIME = np.iinfo(np.int64).min
SECOND = 10**9  # times are whole nanoseconds
DAY = 86_400 * SECOND

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_SPACING = "['’ \u00a0\u202f]"
_NUMBER = re.compile(rf"[+\-−]?(\d[\d.,]*(?:{_SPACING}\d{{3}}[\d.,]*)*|[.,]\d+)([eE][+-]?\d+)?")
_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M)?", re.I)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"([a-z]+,? )?(\d{{1,4}}[-/.年]\d{{1,2}}[-/.月]\d{{1,4}}日?|\d{{1,2}}[-/ ]{_MONTH}[-/ ]\d{{2,4}}"
    rf"|{_MONTH}\.? \d{{1,2}},? \d{{4}}"
    r"|\d{8}(?=[ T]\d))(,?[ T]+\d.*)?",
    re.I,
)
_YEAR_LAST = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.](?P<year>\d{4}|\d\d)(?P<rest>\D.*|)$"


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(unicodedata.normalize("NFKC", cell))) and not is_date(cell)


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell)) and not re.fullmatch(_grouped("."), cell)


def is_clock(cell: str) -> bool:
    return bool(_CLOCK.fullmatch(cell))


def is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell) or is_clock(cell)


def is_text(column: pa.Array) -> bool:
    return column.type == pa.string()


def texts(column: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.fill_null(column.cast(pa.string()), ""))


def _grouped(mark: str) -> str:
    """A number whose thousands are set off by `mark`."""
    return rf"^[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{',' if mark == '.' else '.'}]\d+)?$"


def decimal_mark(cells: Iterable[str], source: str, semicolons: bool = False) -> str:
    """ "point" or "comma", or "" where the cells do not show it."""
    marked = [cell for cell in cells if ("," in cell or "." in cell) and is_number(cell)]
    votes: collections.Counter[str] = collections.Counter()
    for cell in marked:
        last = max(",.", key=cell.rfind)
        if not re.fullmatch(_grouped(last), cell):
            votes[last] += 1
        elif cell.count(last) > 1:
            votes["." if last == "," else ","] += 1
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
    except pa.ArrowInvalid:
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
            values[pc.equal(original, word).to_numpy(zero_copy_only=False)] = word.casefold() == "true"
        elif re.match(r"[^\w#]*\d", word):
            raise UserError(f"{where}: {word!r} is not a number with a decimal {decimal or 'point'}: mend the cell.")
        else:
            words[word or "empty"] += entry["counts"]
    return np.where(np.isfinite(values), values, np.nan)


def date_order(columns: Iterable[pa.Array], where: str) -> str:
    """ "dmy" or "mdy" for dates that end in the year, from the first block that settles it."""
    example = ""
    for column in columns:
        parts = pc.extract_regex(texts(column), _YEAR_LAST).drop_null()
        if not len(parts):
            break
        first, second = (pc.max(parts.field(name).cast(pa.int8())).as_py() for name in ("first", "second"))
        if first > 12 or second > 12 or parts[0]["mark"].as_py() == ".":  # nobody puts the month first with dots
            return "mdy" if second > 12 else "dmy"
        if not pc.all(pc.equal(parts.field("first"), parts.field("second"))).as_py():
            example = example or "{first}{mark}{second}{mark}{year}".format(**parts[0].as_py())
    if example:
        raise UserError(f"{where}: day and month cannot be told apart in {example}: pass --date_order=dmy or mdy.")
    return "dmy"


def times(column: pa.Array, order: str, where: str) -> Int[np.ndarray, "rows"]:
    """Nanoseconds since 1970, in UTC where the cells give an offset, and `NO_TIME` for an empty cell."""
    try:
        if pa.types.is_timestamp(column.type):
            column = column.cast(pa.timestamp("ns", column.type.tz))
        else:
            column = column.cast(pa.timestamp("ns"))
        return pc.fill_null(column.cast(pa.int64()), NO_TIME).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return _spelled_times(texts(column), order, where)


def _spelled_times(text: pa.Array, order: str, where: str) -> np.ndarray:
    import pandas as pd  # slow to import, and ISO dates do not need it

    spelled = text
    for pattern, replacement in (
        (r"^(\d{4})年(\d+)月(\d+)日 ?", r"\1-\2-\3 "),
        (r"(:\d\d),(\d)", r"\1.\2"),
        (r"^(\d{1,2}[-/.]\d{1,2}[-/.])(\d\d)(\D.*|)$", r"\120\2\3"),
        (_YEAR_LAST, r"\4-\1-\3\5" if order == "mdy" else r"\4-\3-\1\5"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    series = texts(text).to_pandas()
    with warnings.catch_warnings(action="ignore"):
        parsed = pd.to_datetime(series, utc=True, errors="coerce")
        left = parsed.isna() & series.map(is_date) if parsed.isna().any() else parsed.isna()
        stamps = parsed.dt.tz_localize(None).to_numpy().astype("datetime64[us]")
        if left.any():  # rows spelled unlike the first, such as a midnight without its time
            stamps[left] = pd.to_datetime(series[left], utc=True, errors="coerce", format="mixed").dt.tz_localize(None)
    usable = (stamps > np.datetime64("1700")) & (stamps < np.datetime64("2200"))
    if (wrong := ~usable & (series != "").to_numpy()).any():
        raise UserError(f"{where}: {spelled[int(wrong.argmax())].as_py()!r} is not a date: mend or remove that row.")
    return stamps.astype("datetime64[ns]").view(np.int64)
