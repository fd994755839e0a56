"""Which columns of a table are signals, and which give the time, position, row number or label."""

import collections
import dataclasses
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from mwrjax.data import cells
from mwrjax.data.names import find_name, folded, split_unit
from mwrjax.data.options import ReadOptions
from mwrjax.data.tables import Block, Table
from mwrjax.messages import UserError, listed, notice

_SECONDS = {
    "": 1,
    "s": 1,
    "sec": 1,
    "seconds": 1,
    "秒": 1,
    "ms": 1e-3,
    "us": 1e-6,
    "μs": 1e-6,
    "ns": 1e-9,
    "min": 60,
    "h": 3600,
}
_SPREADSHEET_EPOCH = 25_569  # 1970 as a spreadsheet's day number; 2000 to 2100 are recognised
_METRES = {"m": 1, "米": 1, "cm": 1e-2, "mm": 1e-3, "km": 1e3, "ft": 0.3048}
_ROLES = {
    "time": r"t|time|times|time_?stamp|date_?time|date|time_?string|ts|zeit"
    r"|elapsed(_time)?|epoch|seconds|时间戳?|时刻|日期|采集时间",
    "position": r"pos|position|distance|dist|encoder|odometer|位置|距离",
    "index": r"|#|n|i|no\.?|nr\.?|id|idx|index|row|sample|sample_(no|number|index)|unnamed:_0|_index_level_0_|序号",
    "label": r"labels?|class|target|anomaly|is_anomaly|anomalous|change_?point|fault|is_fault"
    r"|attack|ground_truth|标签|类别|异常",
}


@dataclasses.dataclass(frozen=True)
class Roles:
    signals: list[int]
    time: list[int]  # none, one, or a date and a time of day
    position: int | None
    label: int | None  # only the one that --label_column names


def _named_role(name: str, unit: str) -> tuple[str, str]:
    """The role that a name declares, or "", and the unit that goes with it."""
    stem, bracketed = split_unit(name)
    for role, pattern in _ROLES.items():
        suffixes = "|".join({"time": [*_SECONDS, "utc"], "position": [*_METRES, "counts?", "ticks"]}.get(role, ["$^"]))
        if match := re.fullmatch(rf"(?:{pattern})(?:[_/](?P<unit>{suffixes}))?", folded(stem)):
            return role, folded(match["unit"] or bracketed or unit)
    return "", bracketed or unit


def unit_of(table: Table, column: int) -> str:
    """From the units row, or from a name such as "Flux (mV)" or "flux_mv"."""
    suffix = {"mv": "mV", "v": "V", "mt": "mT"}.get(folded(table.names[column]).rpartition("_")[2], "")
    return _named_role(table.names[column], table.units[column])[1] or suffix


def metres_per_unit(table: Table, column: int) -> float | None:
    return _METRES.get(unit_of(table, column))


def _kind(column: pa.Array) -> str:
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return "date"
    filled = [cell for cell in cells.texts(column).to_pylist() if cell]
    if not filled:
        return "empty"
    for kind, test in (("date", cells.is_date), ("clock", cells.is_clock)):
        if sum(map(test, filled)) * 2 > len(filled):
            return kind
    is_number = not cells.is_text(column) or any(
        cells.is_number(cell) or cell.casefold() in ("true", "false") for cell in filled
    )
    return "number" if is_number else "text"


def _steady_step(table: Table, column: int) -> float | None:
    """The step of a column that rises evenly, as times and row numbers do."""
    values = cells.numbers(table.head[column], table.decimal, table.where(column), collections.Counter())
    steps = np.diff(values)
    even = (
        len(steps) >= 4
        and steps.min() >= 0
        and np.abs(values - np.linspace(values[0], values[-1], len(values))).max() <= steps.mean()
    )
    return float(steps.mean()) if even and steps.mean() > 0 else None


def find_roles(table: Table, options: ReadOptions) -> Roles:
    """A column that --channel names is a signal, whatever it looks like."""
    kinds = [_kind(column) for column in table.head]
    roles = [_named_role(name, unit)[0] for name, unit in zip(table.names, table.units, strict=True)]
    for column, (name, kind) in enumerate(zip(table.names, kinds, strict=True)):
        if kind in ("date", "clock"):
            roles[column] = "time"
        elif kind == "empty" and not (name and table.named):
            roles[column] = "index"
        elif kind == "number" and len(kinds) > 1 and roles[column] in ("", "index"):
            step = _steady_step(table, column) if column < 2 or roles[column] else None
            if roles[column] and len(name) == 1 and name != "#" and not step:
                roles[column] = ""  # a current named I, a speed named n
            elif step and not roles[column] and (column == 0 or roles[0] == "index") and (step == 1 or not table.named):
                roles[column] = "index" if step == 1 else "time"
                taken_for = "row numbers" if step == 1 else "seconds"
                notice(f"{table.where(column)} rises evenly, so it is taken for {taken_for}.")
            elif step and column == 0 and len(kinds) == 2:
                roles[column] = "index"
        elif kind == "number" and folded(name) == "t" and not _steady_step(table, column):
            roles[column] = ""  # a temperature
    label = (
        find_name(options.label_column, table.names, f"{table.source} has no column") if options.label_column else None
    )
    chosen = {folded(name) for name in options.channel}
    signals = [c for c, role in enumerate(roles) if c != label and (not role or folded(table.names[c]) in chosen)]
    timed = [column for column, role in enumerate(roles) if role == "time" and column not in signals]
    dates, clocks = ([column for column in timed if kinds[column] == kind] for kind in ("date", "clock"))
    time = dates[:1] + clocks[:1] if dates or clocks else [column for column in timed if kinds[column] == "number"][:1]
    if not time and not options.rate_hz and (unread := [column for column in timed if kinds[column] == "text"]):
        example = table.head[unread[0]][0].as_py()
        raise UserError(f"{table.where(unread[0])}: {example!r} is not a time: mend the column, or pass --rate_hz.")
    positions = [column for column, role in enumerate(roles) if role == "position" and column not in signals]
    if not signals:
        raise UserError(
            f"{table.source} has no signal among its columns ({listed(table.names)}): name one with --channel."
        )
    return Roles(signals, time, positions[0] if positions else None, label)


def is_numeric(table: Table, column: int) -> bool:
    return _kind(table.head[column]) == "number"


def has_dates(table: Table, time: list[int]) -> bool:
    return bool(time) and _kind(table.head[time[0]]) == "date"


def clock(table: Table, time: list[int], options: ReadOptions) -> Callable[[Block], Int[np.ndarray, "rows"]]:
    """A reader of each block's times, in nanoseconds. It must be given the blocks in order."""
    first, where = time[0], table.where(time[0])
    kind = _kind(table.head[first])
    if kind == "number":
        return _numeric_clock(table, first)
    if kind == "clock":
        return _daily_clock(first, where)
    order = options.date_order
    if not order and cells.is_text(table.head[first]):
        order = cells.date_order(_column_blocks(table, first), where)

    def read(block: Block) -> np.ndarray:
        if len(time) == 1:
            return cells.times(block[first], order, where)
        day = pc.replace_substring_regex(cells.texts(block[first]), r"[ T]00:00:00(\.0+)?$", "")
        return cells.times(pc.binary_join_element_wise(day, cells.texts(block[time[1]]), " "), order, where)

    return read


def _column_blocks(table: Table, column: int) -> Iterator[pa.Array]:
    yield table.head[column]
    if not table.live:
        yield from (block[column] for block in table.blocks())


def _numeric_clock(table: Table, column: int) -> Callable[[Block], np.ndarray]:
    def values_of(block: Block) -> np.ndarray:
        return cells.numbers(block[column], table.decimal, table.where(column), collections.Counter())

    unit, size = unit_of(table, column).replace("utc", ""), np.nanmax(np.abs(values_of(table.head)))
    if unit not in _SECONDS:
        raise UserError(
            f"{table.where(column)}: {unit!r} is not a unit of time: use one of {listed(filter(None, _SECONDS))}."
        )
    thousands = 0 if unit else int(np.digitize(size, (1e11, 1e14, 1e17)))  # a Unix time's size tells its unit
    seconds = _SECONDS[unit or ("s", "ms", "us", "ns")[thousands]]
    in_days = not unit and 36_526 < size < 73_050 and re.search("date|stamp|日期", folded(table.names[column]))

    def read(block: Block) -> np.ndarray:
        nanoseconds = values_of(block) * (seconds * cells.SECOND)
        if in_days:
            nanoseconds = ((values_of(block) - _SPREADSHEET_EPOCH) * 86_400).round(2) * cells.SECOND
        if (np.abs(nanoseconds) > 9e18).any():
            raise UserError(f"{table.where(column)} has a time more than 280 years from zero: mend that row.")
        return np.nan_to_num(nanoseconds.round(), nan=cells.NO_TIME).astype(np.int64)

    return read


def _daily_clock(column: int, where: str) -> Callable[[Block], np.ndarray]:
    """Times of day without a date. A step back by more than half a day is midnight."""
    latest = [0]

    def read(block: Block) -> np.ndarray:
        text = cells.texts(block[column])
        dated = pc.if_else(pc.equal(text, ""), "", pc.binary_join_element_wise("1970-01-01", text, " "))
        times = cells.times(dated, "", where).copy()
        if (known := times != cells.NO_TIME).any():
            midnights = np.cumsum(np.diff(times[known], prepend=latest[0] % cells.DAY) < -cells.DAY // 2)
            times[known] += (latest[0] // cells.DAY + midnights) * cells.DAY
            latest[0] = int(times[known][-1])
        return times

    return read
