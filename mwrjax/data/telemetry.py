"""Telemetry as rows in time order, from wide tables and long historian exports. NaN is "no news of this channel"."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from mwrjax.data import cells, columns, limits, tables
from mwrjax.data.names import find_name, folded, matches
from mwrjax.data.options import ReadOptions
from mwrjax.data.tables import Block, Table
from mwrjax.messages import UserError, listed, notice

BAD = np.inf  # a historian's word in place of a number: the channel is out until its next value

_TAGS = (
    "tag",
    "tagname",
    "tag_name",
    "varname",
    "name",
    "channel",
    "sensor",
    "variable",
    "signal",
    "point",
    "metric",
    "测点",
    "点名",
)
_VALUES = ("value", "varvalue", "val", "reading", "值", "数值")
_QUALITIES = ("quality", "validity", "status", "质量")
_BETWEEN_FILES = 10 * limits.HELD_STEPS * cells.SECOND  # files without times are set this far apart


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


def _long_columns(table: Table) -> tuple[int, int, int | None] | None:
    """The tag, value and quality columns of a long export."""
    names = [folded(name) for name in table.names]
    tag, value, quality = (
        next((names.index(name) for name in kind if name in names), None) for kind in (_TAGS, _VALUES, _QUALITIES)
    )
    return None if tag is None or value is None else (tag, value, quality)


def _channel_names(table: Table, options: ReadOptions, trained: Sequence[str]) -> list[str]:
    if long := _long_columns(table):
        tags = (pc.unique(cells.texts(block[long[0]])).to_pylist() for block in table.blocks())
        return (
            list(trained)
            if table.live
            else [tag for tag in dict.fromkeys(t for part in tags for t in part) if tag and tag[0] != "$"]
        )
    signals = columns.find_roles(table, options).signals
    names = [table.names[column] for column in signals]
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise UserError(f"{table.source} has several columns named {listed(map(repr, repeated))}: rename them.")
    if trained or options.channel:
        return names
    numeric = set(filter(lambda column: columns.is_numeric(table, column), signals))
    for block in table.blocks() if len(numeric) < len(signals) else ():  # a change-only column may start late
        later = dataclasses.replace(
            table, head=[column.filter(pc.not_equal(cells.texts(column), ""))[:1000] for column in block]
        )
        numeric |= {column for column in signals if columns.is_numeric(later, column)}
    if wordy := [table.names[column] for column in signals if column not in numeric]:
        notice(f"{table.source}: the columns {listed(wordy)} hold no numbers and are left out.")
    return [table.names[column] for column in signals if column in numeric]


def _labels(table: Table, block: Block, column: int | None) -> np.ndarray:
    if column is None:
        return np.zeros(len(block[0]), bool)
    words: collections.Counter[str] = collections.Counter()
    values = cells.numbers(block[column], table.decimal, table.where(column), words)
    if wrong := [word for word in words if word != "empty"]:
        raise UserError(f"{table.where(column)}: {wrong[0]!r} is not a label: use 0 for healthy and 1 for anomalous.")
    return np.nan_to_num(values) != 0


def _long_values(table: Table, block: Block, long: tuple[int, int, int | None], channels: Sequence[str]) -> np.ndarray:
    tags = cells.texts(block[long[0]]).dictionary_encode()
    places = np.array([next(iter(matches(tag, channels)), -1) for tag in tags.dictionary.to_pylist()])[
        tags.indices.to_numpy()
    ]
    readings = np.nan_to_num(table.numbers(block, long[1]), nan=BAD)
    if long[2] is not None:
        marks = (
            r"(?i)^bad" if folded(table.names[long[2]]) != "validity" else r"^0$"
        )  # 0 is good in OPC UA, and bad in WinCC
        readings[pc.match_substring_regex(cells.texts(block[long[2]]), marks).to_numpy(zero_copy_only=False)] = BAD
    values = np.full((len(places), len(channels)), np.nan)
    values[np.flatnonzero(places >= 0), places[places >= 0]] = readings[places >= 0]
    values[pc.equal(tags, "$RT_OFF$").to_numpy(zero_copy_only=False)] = BAD
    return values


def _small_blocks(blocks: Iterable[Block], rows: int) -> Iterator[Block]:
    for block in blocks:
        for start in range(0, len(block[0]), rows):
            yield [column[start : start + rows] for column in block]


def _table_rows(
    table: Table, options: ReadOptions, channels: Sequence[str], first_number: int, first_time: int
) -> Iterator[Rows]:
    roles, long = columns.find_roles(table, options), _long_columns(table)
    if long and not roles.time:
        raise UserError(f"{table.source} has tags and values but no time column: export the times too.")
    clock = columns.clock(table, roles.time, options) if roles.time else None
    names = [table.names[column] for column in roles.signals]
    places = [next((roles.signals[index] for index in matches(name, names)), None) for name in channels]
    done = untimed = 0
    for block in _small_blocks(table.blocks(), 1 << 16):
        numbers, nothing = done + np.arange(len(block[0])), np.full(len(block[0]), np.nan)
        done += len(numbers)
        if long:
            values = _long_values(table, block, long, channels)
        else:
            values = np.array([nothing if column is None else table.numbers(block, column) for column in places]).T
        times = (
            clock(block)
            if clock
            else first_time + numbers * round(cells.SECOND / (options.rate_hz or table.rate_hz or 1))
        )
        rows = Rows(times, values, first_number + numbers, _labels(table, block, roles.label))
        usable = times != cells.NO_TIME
        untimed += int(np.count_nonzero(~usable))
        usable &= ~np.isnan(values).all(1) if long else True
        if usable.any():
            rows = rows if usable.all() else rows.take(usable)
            yield merged(rows.take(np.argsort(rows.times, kind="stable"))) if long and not table.live else rows
    table.report_missing()
    if untimed:
        notice(f"{table.source}: {untimed:,} rows have no time and are left out.")


def _files(path: Path) -> list[Path]:
    if not (files := tables.data_files(path) if path.is_dir() else [path]):
        raise UserError(f"{path} holds no tables: supported endings are {listed(tables.SUFFIXES, 20)}.")
    return files


def has_column(path: Path, options: ReadOptions, name: str) -> bool:
    return bool(matches(name, tables.open_table(_files(path)[0], options).names))


def open_feed(path: Path, options: ReadOptions, trained: Sequence[str] = ()) -> Feed:
    """A table or a folder of tables. With `trained`, exactly those channels in that order; else all, by name."""
    files = _files(path)
    first = tables.open_table(files[0], options)

    def opened() -> Iterator[Table]:
        return (tables.open_table(file, options) if index else first for index, file in enumerate(files))

    return feed_of(first.source if len(files) == 1 else str(path), opened, options, trained)


def feed_of(
    source: str, opened: Callable[[], Iterator[Table]], options: ReadOptions, trained: Sequence[str] = ()
) -> Feed:
    found: dict[str, str] = {}
    clocks = set()
    for table in opened():
        names = _channel_names(table, options, trained)
        clashing = len({folded(name) for name in names}) < len(names) and not _long_columns(table)
        found = {name if clashing else folded(name): name for name in names} | found
        time = columns.find_roles(table, options).time
        clocks.add(
            "dates"
            if columns.has_dates(table, time)
            else "seconds"
            if time or options.rate_hz or table.rate_hz
            else "none"
        )
    if len(clocks) > 1:
        raise UserError(f"The tables in {source} do not all have the same kind of time column: give them one.")
    names = sorted(found.values(), key=tables.natural)
    if missing := [name for name in trained if not matches(name, names)]:
        raise UserError(f"{source} lacks the channel {listed(missing)}, which the detector was trained on: add it.")
    chosen = [
        names[find_name(name, names, f"{source} has no channel")]
        for name in options.channel
        if name != "all" and not trained
    ]
    channels = tuple(trained or sorted(chosen, key=tables.natural) or names)
    limits.require_at_most(len(channels), limits.CHANNELS, f"Channels in {source}", "Choose some with --channel.")
    if len(channels) < 2:
        raise UserError(
            f"{source} has {len(channels)} sensor channel(s) ({listed(channels)}): the detector needs at least 2."
        )

    def blocks() -> Iterator[Rows]:
        number = time = 0
        for table in opened():
            for rows in _table_rows(table, options, channels, number, time):
                number, time = int(rows.numbers.max()) + 1, int(rows.times.max()) + _BETWEEN_FILES
                yield rows

    return Feed(source, channels, clocks.pop(), bool(_long_columns(table)), blocks())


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
        stop = (
            np.searchsorted(rows.times[start:], rows.times[min(start + (1 << 18), len(rows.times)) - 1], "right")
            + start
        )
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
