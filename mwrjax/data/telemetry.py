"""Telemetry as rows in time order, loaded whole or as they arrive. NaN is "no news of this channel"."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from mwrjax.data import cells, limits
from mwrjax.messages import UserError, notice

BAD = np.inf  # a historian's word in place of a number: the channel is out until its next value


class Rows(NamedTuple):
    times: Int[np.ndarray, "rows"]  # nanoseconds; a table without times gets one row a second
    values: Float[np.ndarray, "rows channels"]
    numbers: Int[np.ndarray, "rows"]  # of the data row in the input, from 0
    labels: Bool[np.ndarray, "rows"]  # from --label_column

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(*(field[rows] for field in self))


def joined(parts: Sequence[Rows]) -> Rows:
    return Rows(*map(np.concatenate, zip(*parts, strict=True)))


@dataclasses.dataclass(frozen=True)
class Feed:
    source: str
    channels: tuple[str, ...]
    clock: str  # "dates", "seconds" or "none"
    long_form: bool
    blocks: Iterator[Rows]  # in the input's order


def array_feed(source: str, channels: Sequence[str], values: Float[np.ndarray, "rows channels"], clock: str) -> Feed:
    """Rows one second apart."""
    numbers = np.arange(len(values))
    rows = Rows(numbers * cells.SECOND, values, numbers, np.zeros(len(values), bool))
    return Feed(source, tuple(channels), clock, long_form=False, blocks=iter([rows]))


def merged(rows: Rows) -> Rows:
    """Sorted rows with one row for each time. A channel's first value at a time counts, as it must in a live stream."""
    starts = np.flatnonzero(np.diff(rows.times, prepend=rows.times[0] - 1))
    if len(starts) == len(rows.times):
        return rows
    values = np.empty((len(starts), rows.values.shape[1]), rows.values.dtype)
    last = len(rows.times) - 1
    for channel, column in enumerate(rows.values.T):
        first = np.minimum.reduceat(np.where(np.isnan(column), last + 1, np.arange(last + 1)), starts)
        values[:, channel] = np.where(first <= last, column[np.minimum(first, last)], np.nan)
    return Rows(rows.times[starts], values, rows.numbers[starts], np.logical_or.reduceat(rows.labels, starts))


def relative(rows: Rows, reference: Float[np.ndarray, "channels"]) -> Rows:
    """Float32 values about a reference, which is taken off in float64."""
    values = np.subtract(rows.values, reference, order="C")
    return rows._replace(values=np.where(values == BAD, BAD, values.clip(-1e30, 1e30)).astype(np.float32))


def load(
    feed: Feed, reference: Float[np.ndarray, "channels"] | None = None
) -> tuple[Rows, Float[np.ndarray, "channels"]]:
    """All rows, sorted, merged and `relative`. Without a reference, each channel's first values give one."""
    choose = reference is None
    level = np.full(len(feed.channels), np.nan) if reference is None else reference
    whole = Rows(np.zeros(0, np.int64), np.zeros((0, len(level)), np.float32), np.zeros(0, np.int32), np.zeros(0, bool))
    for rows in feed.blocks:
        for channel in np.flatnonzero(np.isnan(level) & np.isfinite(rows.values).any(0)) if choose else ():
            column = rows.values[:, channel]
            level[channel] = np.median(column[np.isfinite(column)][:101])
        count = len(whole.times)
        limits.require_loadable((count + len(rows.times)) * (4 * len(level) + 13), feed.source)
        for field, part in zip(whole, relative(rows, np.nan_to_num(level)), strict=True):
            field.resize((count + len(part), *field.shape[1:]), refcheck=False)  # grows in place: no second copy
            field[count:] = part
    pa.default_memory_pool().release_unused()
    if not len(whole.times):
        raise UserError(f"{feed.source} holds no rows of these channels: check that it is the right file.")
    if late := np.count_nonzero(whole.times[1:] < whole.times[:-1]):
        if not feed.long_form:
            notice(f"{feed.source}: {late:,} rows are out of order, and are sorted by time.")
        order = np.argsort(whole.times, kind="stable")
        for column in (whole.times, *whole.values.T, whole.numbers, whole.labels):
            column[:] = column[order]
    if repeats := np.count_nonzero(whole.times[1:] == whole.times[:-1]):
        if not feed.long_form:
            notice(f"{feed.source}: {repeats:,} rows repeat a time; each channel's first value at a time is used.")
        whole = _merged_in_place(whole)
    return (whole._replace(numbers=np.arange(len(whole.times))) if feed.long_form else whole), level


def _merged_in_place(rows: Rows) -> Rows:
    start = done = 0
    while start < len(rows.times):
        ahead = rows.times[start:]
        stop = start + int(np.searchsorted(ahead, ahead[: 1 << 18][-1], "right"))
        part = merged(rows.take(slice(start, stop)))
        for field, values in zip(rows, part, strict=True):
            field[done : done + len(values)] = values
        start, done = stop, done + len(part.times)
    return rows.take(slice(done))


def live_rows(feed: Feed, reference: Float[np.ndarray, "channels"]) -> Iterator[Rows]:
    """The rows that `load` would give, as they arrive. A row that lacks a channel waits until its time has passed."""
    waiting: list[Rows] = []
    given, count = np.iinfo(np.int64).min, 0

    def numbered(rows: Rows) -> Rows:
        return rows._replace(numbers=count + np.arange(len(rows.times))) if feed.long_form else rows

    for block in feed.blocks:
        rows = joined([*waiting, relative(block, reference)])
        newest = np.maximum.accumulate(np.maximum(rows.times, given))
        if (late := rows.times < newest).any():
            notice(f"{np.count_nonzero(late):,} late row(s), from row {rows.numbers[late][0]} on, are left out.")
        if not (kept := ~late & (rows.times > given)).any():
            continue
        rows = merged(rows.take(kept))
        ready = len(rows.times) - np.isnan(rows.values[-1]).any()
        waiting = [rows.take(slice(ready, None))]
        if ready:
            yield numbered(rows.take(slice(ready)))
            given, count = rows.times[ready - 1], count + ready
    if waiting and len(waiting[0].times):
        yield numbered(waiting[0])


def time_texts(times: Int[np.ndarray, "rows"], clock: str) -> pa.Array:
    """ISO dates, or seconds, or empty cells for a table without times."""
    if clock != "dates":
        return pa.array(times / cells.SECOND) if clock == "seconds" else pa.nulls(len(times), pa.float64())
    whole = pa.array(times // cells.SECOND, pa.timestamp("s")).cast(pa.string())
    if not (fraction := times % cells.SECOND > 0).any():
        return whole
    return pc.if_else(fraction, pc.utf8_rtrim(pa.array(times, pa.timestamp("ns")).cast(pa.string()), "0"), whole)
