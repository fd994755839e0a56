"""Opening wide tables and long historian exports as a feed of telemetry rows."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from mwrjax.data import cells, columns, limits, tables
from mwrjax.data.names import find_name, folded, matches
from mwrjax.data.options import ReadOptions
from mwrjax.data.tables import Block, Table
from mwrjax.data.telemetry import BAD, Feed, Rows, merged
from mwrjax.messages import UserError, listed, notice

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


def _long_columns(table: Table) -> tuple[int, int, int | None] | None:
    """The tag, value and quality columns of a long export."""
    names = [folded(name) for name in table.names]
    tag, value, quality = (
        next((names.index(name) for name in kind if name in names), None) for kind in (_TAGS, _VALUES, _QUALITIES)
    )
    return None if tag is None or value is None else (tag, value, quality)


def _channel_names(table: Table, options: ReadOptions, trained: Sequence[str]) -> list[str]:
    if long := _long_columns(table):
        if table.live:
            return list(trained)
        tags = (tag for block in table.blocks() for tag in pc.unique(cells.texts(block[long[0]])).to_pylist())
        return [tag for tag in dict.fromkeys(tags) if tag and not tag.startswith("$")]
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
    channel_of_tag = np.array([next(iter(matches(tag, channels)), -1) for tag in tags.dictionary.to_pylist()])
    places = channel_of_tag[tags.indices.to_numpy()]
    readings = np.nan_to_num(table.numbers(block, long[1]), nan=BAD)
    if long[2] is not None:
        # 0 is good in OPC UA, and bad in WinCC.
        marks = r"^0$" if folded(table.names[long[2]]) == "validity" else r"(?i)^bad"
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


def _clock_kind(table: Table, options: ReadOptions) -> str:
    time = columns.find_roles(table, options).time
    if columns.has_dates(table, time):
        return "dates"
    return "seconds" if time or options.rate_hz or table.rate_hz else "none"


def feed_of(
    source: str, opened: Callable[[], Iterator[Table]], options: ReadOptions, trained: Sequence[str] = ()
) -> Feed:
    found: dict[str, str] = {}
    clocks = set()
    for table in opened():
        names = _channel_names(table, options, trained)
        clashing = len({folded(name) for name in names}) < len(names) and not _long_columns(table)
        found = {name if clashing else folded(name): name for name in names} | found
        clocks.add(_clock_kind(table, options))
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
