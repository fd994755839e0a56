"""A table's time columns as nanoseconds."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from mwrjax.data import cells, columns, dates
from mwrjax.data.cells import DAY, NO_TIME, SECOND, CellError
from mwrjax.data.options import ReadOptions
from mwrjax.data.table import Block, Table
from mwrjax.data.units import unit_factor
from mwrjax.messages import UserError

Clock = Callable[[Block], Int[np.ndarray, "rows"]]


def has_dates(table: Table, time: list[int]) -> bool:
    kind = columns.kind_of(table.head[time[0]]) if time else ""
    return kind == "date" or (kind == "number" and columns.calendar_of(table, time[0]) is not None)


def clock_of(table: Table, time: list[int], options: ReadOptions) -> Clock:
    """A reader of each block's times, with `NO_TIME` for a row without one. It must be given the blocks in order."""
    first, where = time[0], table.where(time[0])
    kind = columns.kind_of(table.head[first])
    if kind == "number":
        return _numeric_clock(table, first)
    if kind == "duration":
        return lambda block: pc.fill_null(block[first].cast(pa.duration("ns")).cast(pa.int64()), NO_TIME).to_numpy()
    if kind == "clock":
        return _daily_clock(first, where)
    order = options.date_order or dates.date_order(table.scan(first), where)
    if len(time) == 1 or cells.matching(table.head[first], r"[1-9]\d?:|:\d?[1-9]").any():
        return lambda block: dates.times(block[first], order, where)

    def joined(block: Block) -> np.ndarray:
        day = pc.replace_substring_regex(cells.texts(block[first]), r"[ T]0?0:00(:00(\.0+)?)?$", "")
        times = dates.times(pc.binary_join_element_wise(day, cells.texts(block[time[1]]), " "), order, where)
        return np.where(cells.matching(block[time[1]], r"\d"), times, NO_TIME)

    return joined


def _numeric_clock(table: Table, column: int) -> Clock:
    unit = columns.unit_of(table, column).replace("utc", "")
    seconds, zero = columns.calendar_of(table, column) or (unit_factor(unit or "s", "s"), 0)
    if not seconds:
        raise UserError(f"{table.where(column)}: {unit!r} is not a unit of time: use s, ms, us, ns, min, h or d.")

    def read(block: Block) -> np.ndarray:
        values = table.numbers(block, column)
        # A day number's last digits are rounding, so it counts to a hundredth of a second.
        times = ((values - zero) * seconds).round(2) * SECOND if zero else values * (seconds * SECOND)
        if not -7e18 < times.min() <= times.max() < 7.3e18:  # or some are NaN
            if (far := np.abs(times) > 7.3e18).any():
                complaint = f"{values[far][0]:g} is more than 230 years from zero: mend that row."
                raise CellError(table.where(column), far.argmax(), complaint)
            times[np.isnan(times)] = NO_TIME
        return np.rint(times, out=times).astype(np.int64)

    return read


def _daily_clock(column: int, where: str) -> Clock:
    """Times of day without a date. A step back by more than half a day is midnight."""
    latest = 0

    def read(block: Block) -> np.ndarray:
        nonlocal latest
        text = cells.texts(block[column])
        dated = pc.if_else(cells.matching(text, r"\d"), pc.binary_join_element_wise("1970-01-01", text, " "), "")
        times = dates.times(dated, "", where).copy()
        if (known := times != NO_TIME).any():
            midnights = np.cumsum(np.diff(times[known], prepend=latest % DAY) < -DAY // 2)
            times[known] += (latest // DAY + midnights) * DAY
            latest = int(times[known][-1])
        return times

    return read
