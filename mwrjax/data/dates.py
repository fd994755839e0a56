"""Dates and times of day from text, however they are spelled. Never a guess: ambiguity is an error."""

import datetime
import re
import zoneinfo
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from mwrjax.data import cells, limits
from mwrjax.data.cells import DAY, MERIDIEM, NO_TIME, SECOND, CellError
from mwrjax.messages import UserError, notice

_EPOCH = datetime.date(1970, 1, 1)
_FIRST, _LAST = ((datetime.date(year, 1, 1) - _EPOCH).days * DAY for year in (limits.YEARS[0], limits.YEARS[1] + 1))
_RESPELLINGS = (  # each ends as a date, then a time with colons, then any zone
    (r"[\s\x{a0}\x{202f}]+", " "),
    (r"^(\d{4})(\d\d)(\d\d)[ T_-]?(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (r"(\d[ T_]\d\d?)[.-](\d\d)[.-](\d\d)", r"\1:\2:\3"),
    (r"^(\d+ \d+ \d+ \d\d?) (\d\d) ?", r"\1:\2"),
    (r"^(\pL+ \pL+ \d\d?) ([\d:]{8}(?: \pL+)?) (\d{4})$", r"\1 \3 \2"),
)
_WITHIN_HOUR = r":(?P<minute>[0-5]\d):(?P<second>[0-5]\d)(?P<rest>$|[^:]|:\d{3})"
_PARTS = (
    rf"(?i)^(?P<date>.*?)(?:[ T_,:-]*(?P<before>{MERIDIEM})? ?(?P<hour>\d\d?)[:时](?P<minute>\d\d)分?"
    rf"(?::?(?P<second>\d\d)秒?(?:[.,](?P<fraction>\d+)|:(?P<millis>\d{{3,}}))?)?"
    rf" ?(?P<after>(?:{MERIDIEM})\b\.?)? ?(?P<zone>[^:\d].*)?)?$"
)
_NUMERIC = re.compile(r"(?:[^\W\d]+,? )?(\d{1,4})([-/. 年]) ?(\d\d?)[-/. 月] ?(\d{1,4})日?(?: ?(?:星期|周).)?")
_WITH_MONTH_NAME = re.compile(r"(?i)(?=.*[a-z]{3})\D*\d+\D+\d+|\d{8}")  # or as 20261005
# CST and IST each name several zones, so they stay as written, and CDT is counted from CST.
_ZONE_HOURS = {
    name: hours
    for hours, names in {
        0: "Z UT UTC GMT WET CST IST",
        1: "CET MEZ BST WEST WAT CDT",
        2: "CEST MESZ EET SAST CAT",
        3: "EEST MSK EAT",
        7: "WIB",
        8: "AWST HKT SGT WITA 北京时间",
        9: "JST KST",
        9.5: "ACST",
        10: "AEST",
        10.5: "ACDT",
        11: "AEDT",
        12: "NZST",
        13: "NZDT",
        -3: "BRT CLST",
        -4: "EDT CLT",
        -5: "EST PET",
        -6: "MDT",
        -7: "MST PDT",
        -8: "PST AKDT",
        -9: "AKST",
    }.items()
    for name in names.split()
}


def _parts(column: pa.Array) -> pa.StructArray:
    text = cells.texts(column)
    for pattern, replacement in _RESPELLINGS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return pc.extract_regex(text, _PARTS)


def _day(spelled: str, order: str) -> int | None:
    """Days since 1970, or None for what is no date within the limits."""
    try:
        if match := _NUMERIC.fullmatch(spelled):
            fields = dict(zip("ymd" if len(match[1]) > 2 else order, match.group(1, 3, 4), strict=True))
            year = int(fields["y"]) + (0 if len(fields["y"]) > 2 else 1900 if int(fields["y"]) >= 70 else 2000)
            date = datetime.date(year, int(fields["m"]), int(fields["d"]))
        elif _WITH_MONTH_NAME.fullmatch(spelled) and (spelled.isdigit() or cells.is_date(spelled)):
            import dateutil.parser

            date = dateutil.parser.parse(spelled).date()
        else:
            return None
    except (ValueError, OverflowError):
        return None
    return (date - _EPOCH).days if limits.YEARS[0] <= date.year <= limits.YEARS[1] else None


def date_order(columns: Iterable[pa.Array], where: str) -> str:
    """ "dmy", "mdy" or "ymd" for dates that do not start with a full year, from the first blocks that settle it."""
    seen: dict[str, str] = {}
    orders, example = ["dmy"], ""
    for column in columns:
        found = map(_NUMERIC.fullmatch, pc.unique(_parts(pc.unique(column)).field("date")).to_pylist())
        seen |= {match[0]: match[2] for match in found if match and len(match[1]) <= 2}
        if not seen:
            break
        example = next(iter(seen))
        days = {order: [_day(spelled, order) for spelled in seen] for order in ("dmy", "mdy", "ymd")}
        known = {order: [day for day in each if day is not None] for order, each in days.items()}
        orders = [order for order in days if len(known[order]) == max(map(len, known.values()))]
        if seen[example] == "." and "dmy" in orders:  # with dots, the day comes first wherever it can
            return "dmy"
        spans = {order: np.ptp(known[order] or [0]) for order in orders}
        if others := [span for order, span in spans.items() if order != "ymd" and "ymd" in spans]:
            # From row to row it is the day that changes, and not the year.
            orders = ["ymd"] if spans["ymd"] < min(others) else orders[:-1] if spans["ymd"] > min(others) else orders
        if len(orders) == 1:
            return orders[0]
    if seen and "ymd" in orders[1:] and seen[example] != "-":
        notice(f"{where}: {example} is taken to end in the year: pass --date_order=ymd if it starts with it.")
        orders.remove("ymd")
    if len({tuple(_day(spelled, order) for spelled in seen) for order in orders}) > 1:
        raise UserError(f"{where}: {example} can be read in several ways: pass --date_order={' or '.join(orders)}.")
    return orders[0]


def _in_utc(local: Int[np.ndarray, "rows"], zone: str) -> Int[np.ndarray, "rows"] | None:
    zone = zone.strip(" ()[]")
    if match := re.match(r"(?:GMT|UTC?)? ?([+-])(\d\d?)(?::?(\d\d))?(?![\d:])", zone, re.I):
        return local - int(match[1] + "60") * (60 * int(match[2]) + int(match[3] or 0)) * SECOND
    if not zone or zone.upper() in _ZONE_HOURS:
        return local - round(3600 * _ZONE_HOURS.get(zone.upper(), 0)) * SECOND
    if zone not in zoneinfo.available_timezones():
        return None
    zoned = pc.assume_timezone(pa.array(local, pa.timestamp("ns")), zone, ambiguous="earliest", nonexistent="latest")
    return zoned.cast(pa.int64()).to_numpy()


def _number(digits: pa.Array) -> Int[np.ndarray, "rows"]:
    return pc.utf8_lpad(digits, 1, "0").cast(pa.int64()).to_numpy()


def _spelled_times(column: pa.Array, order: str, where: str) -> Int[np.ndarray, "rows"]:
    parts = _parts(column)

    hour, minute, second = (_number(parts.field(name)) for name in ("hour", "minute", "second"))
    fraction = pc.binary_join_element_wise(parts.field("fraction"), parts.field("millis"), "000000000", "")
    meridiem = pc.binary_join_element_wise(parts.field("before"), parts.field("after"), "")
    hour = np.where(cells.matching(meridiem, "."), hour % 12 + 12 * cells.matching(meridiem, "(?i)p|下|後"), hour)
    dates, zones = (parts.field(name).dictionary_encode() for name in ("date", "zone"))
    days = np.array([_day(spelled, order) for spelled in dates.dictionary.to_pylist()], float)[dates.indices.to_numpy()]
    wrong = np.isnan(days) | (hour > 24) | (minute > 59) | (second > 60)
    times = np.nan_to_num(days).astype(np.int64) * DAY + ((hour * 60 + minute) * 60 + second) * SECOND
    times += _number(pc.utf8_slice_codeunits(fraction, 0, 9))
    dated = cells.matching(column, r"^[^#]*\d")  # a word or a spreadsheet's error is no time, and no misspelled one
    for index, zone in enumerate(zones.dictionary.to_pylist()):
        rows = zones.indices.to_numpy() == index
        if (moved := _in_utc(times[rows], zone)) is None:
            complaint = f"the time zone {zone[:40]!r} is unknown: write it as an offset, such as +08:00."
            raise CellError(where, rows.argmax(), complaint)
        times[rows] = moved
    if (wrong := wrong & dated).any():
        spelled = cells.texts(column)[int(wrong.argmax())].as_py()[:60]
        complaint = "{!r} is not a date in the years {} to {}: mend or remove that row."
        raise CellError(where, wrong.argmax(), complaint.format(spelled, *limits.YEARS))
    return np.where(dated, times, NO_TIME)


def _by_hour(column: pa.Array, order: str, where: str) -> Int[np.ndarray, "rows"]:
    """As `_spelled_times`, and faster: without their minutes and seconds, few cells differ."""
    text = cells.texts(column)
    hours = pc.replace_substring_regex(text, _WITHIN_HOUR, r":00:00\3", max_replacements=1).dictionary_encode()
    try:
        starts = _spelled_times(hours.dictionary, order, where)[hours.indices.to_numpy()]
    except CellError:
        return _spelled_times(column, order, where)  # which names the row
    within = pc.extract_regex(text, _WITHIN_HOUR)
    minute, second = (_number(within.field(name)) for name in ("minute", "second"))
    return np.where(starts == NO_TIME, NO_TIME, starts + (60 * minute + second) * SECOND)


def times(column: pa.Array, order: str, where: str) -> Int[np.ndarray, "rows"]:
    """Nanoseconds since 1970, in UTC where the cells give a zone, and `NO_TIME` for an empty cell or a word."""
    kind = pa.timestamp("ns", getattr(column.type, "tz", None))
    try:
        column[:8].cast(kind)  # failing on a whole block is slow
        stamps = column.cast(kind).cast(pa.int64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return _by_hour(column, order, where)
    if (pc.min(stamps).as_py() or 0) < _FIRST or (pc.max(stamps).as_py() or 0) >= _LAST:
        return _spelled_times(column, order, where)  # which names the row
    return pc.fill_null(stamps, NO_TIME).to_numpy()
