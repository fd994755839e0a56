"""Opening wide tables and long historian exports as a feed of telemetry rows."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from jaxtyping import Float, Int

from mwrjax.data import cells, clocks, columns, historians, limits, tables, telemetry, timeline
from mwrjax.data.account import Account, open_account
from mwrjax.data.names import find_name, folded, matches, natural, stem_and_unit
from mwrjax.data.options import ReadOptions
from mwrjax.data.table import Block, Table
from mwrjax.data.telemetry import BAD, FAULTY, HEALTHY, UNKNOWN, Feed, Rows
from mwrjax.data.units import unit_factor
from mwrjax.messages import UserError, listed, notice

_BETWEEN_FILES = 10 * limits.HELD_STEPS * cells.SECOND  # files without times are set this far apart
_LABEL_WORDS = {
    HEALTHY: r"(?i)^(normal|healthy|ok|no|正常)$",
    FAULTY: r"(?i)^(attack|anomal(y|ous)|abnormal|faulty?|yes|异常|故障)$",
    UNKNOWN: r"(?i)^(nan?|n/a|none|null|unknown|\?|-|#.*|)$",
}
_OUTPUT_HEADERS = (["row", "timestamp", "score", "alarm"], ["start_row", "stop_row"])
_ALL_CHANNELS, _NO_CHANNEL = -1, -2  # in place of a reading's channel

Values = Float[np.ndarray, "rows columns"]


class _Export(NamedTuple):
    """A table, with what its columns are."""

    table: Table
    roles: columns.Roles
    long: historians.LongColumns | None
    qualities: dict[int, list[int]]

    @property
    def sensors(self) -> list[int]:
        return [column for column in self.roles.signals if column not in self.qualities]


def _export(table: Table, options: ReadOptions, trained: Sequence[str]) -> _Export:
    roles = columns.find_roles(table, options, trained)
    if (long := historians.long_columns(table, roles)) and not roles.time:
        raise UserError(f"{table.source} has tags and values but no time column: export the times too.")
    qualities = {} if long else historians.wide_qualities(table, roles.signals)
    chosen = (*trained, *options.channel)
    return _Export(table, roles, long, {c: about for c, about in qualities.items() if table.names[c] not in chosen})


def _channel_names(export: _Export, options: ReadOptions, trained: Sequence[str]) -> list[str]:
    table = export.table
    if export.long:
        if table.live:
            return list(trained)
        tags = (tag for part in table.scan(export.long.tag) for tag in pc.unique(cells.texts(part)).to_pylist())
        return [tag for tag in dict.fromkeys(tags) if tag and not tag.startswith(("$", "#"))]
    names = [table.names[column] for column in export.sensors]
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise UserError(f"{table.source} has several columns named {listed(map(repr, repeated))}: rename them.")
    if trained or options.channel:
        return names
    wordy = [column for column in export.sensors if not columns.is_numeric(table, column)]
    for block in table.read(Account(table.source)) if wordy else ():  # a change-only column may start late
        filled = {column: block[column].filter(cells.matching(block[column], "."))[:1000] for column in wordy}
        wordy = [column for column in wordy if columns.kind_of(filled[column]) != "number"]
    if wordy:
        notice(f"{table.source}: the columns {listed(table.names[c] for c in wordy)} hold no numbers and are left out.")
    return [table.names[column] for column in export.sensors if column not in wordy]


def _labels(table: Table, block: Block, column: int | None) -> Int[np.ndarray, "rows"]:
    if column is None:
        return np.zeros(len(block[0]), np.int8)
    values = table.numbers(block, column)
    labels = np.select([values > 0, values == 0, values < 0], [FAULTY, HEALTHY, UNKNOWN], -1).astype(np.int8)
    for label, words in _LABEL_WORDS.items() if (labels < 0).any() else ():
        labels[cells.matching(block[column], words)] = label
    if (labels < 0).any():
        word = cells.texts(block[column])[row := int(labels.argmin())].as_py()
        complaint = f"{word[:40]!r} is not a label: use 0 for healthy, 1 for anomalous and -1 for unknown."
        raise cells.CellError(table.where(column), row, complaint)
    return labels


def _factor(unit: str, wanted: str, channel: str) -> float:
    if unit and wanted and folded(unit) != folded(wanted) and unit_factor(unit, wanted) is None:
        notice(f"{channel} is in {unit} here and in {wanted} elsewhere, and is not converted: check that they agree.")
    return unit_factor(unit, wanted) or 1.0


def _wide_reader(
    export: _Export, channels: Sequence[str], units: Sequence[str], account: Account
) -> Callable[[Block], Values]:
    table, names = export.table, [export.table.names[column] for column in export.sensors]
    places = {export.sensors[found[0]]: place for place, name in enumerate(channels) if (found := matches(name, names))}
    qualities = [(historians.quality_reader(table, column), about) for column, about in export.qualities.items()]
    factors = {
        column: _factor(columns.unit_of(table, column), units[place], channels[place])
        for column, place in places.items()
    }
    _account_for_columns(export, dict.fromkeys(places, "signal") | dict.fromkeys(export.qualities, "quality"), account)

    def read(block: Block) -> np.ndarray:
        values = np.full((len(channels), len(block[0])), np.nan)
        for column, place in places.items():
            np.multiply(table.numbers(block, column, account), factors[column], out=values[place])
        for is_bad, about in qualities:
            if (bad := is_bad(block)).any():
                marked = np.array([places[column] for column in about if column in places], int)
                values[np.ix_(marked, bad)] = BAD
                account.missing_values["of bad quality"] += len(marked) * int(bad.sum())
        return values.T

    return read


def _long_reader(
    export: _Export, channels: Sequence[str], units: Sequence[str], account: Account
) -> Callable[[Block], Values]:
    """Gives two columns: each reading's channel, and its value."""
    table, long = export.table, export.long
    assert long is not None
    is_bad = None if long.quality is None else historians.quality_reader(table, long.quality)
    used = {long.tag: "tag"} | dict.fromkeys(long.values, "value")
    _account_for_columns(export, used | ({} if long.quality is None else {long.quality: "quality"}), account)

    def place_and_factor(tag: str) -> tuple[int, float]:
        if found := matches(tag, channels):
            return found[0], _factor(stem_and_unit(tag)[1], units[found[0]], tag)
        if tag and not tag.startswith("$"):
            account.columns_left_out[tag] = "a tag that is not a chosen channel"
        return _ALL_CHANNELS if tag == historians.SHUTDOWN else _NO_CHANNEL, 1

    def read(block: Block) -> np.ndarray:
        tags = cells.texts(block[long.tag]).dictionary_encode()
        places, factors = np.array(list(map(place_and_factor, tags.dictionary.to_pylist())))[tags.indices.to_numpy()].T
        values, wanted = np.full(len(places), np.nan), places >= 0
        for column in long.values:  # other tags may hold any text
            own = [pc.if_else(wanted, part, None) if index == column else part for index, part in enumerate(block)]
            values = np.where(np.isnan(values), table.numbers(own, column), values)
        bad = is_bad(block) if is_bad else np.zeros(len(places), bool)
        for reason, found in (("of bad quality", bad), ("not a number", np.isnan(values) & ~bad)):
            account.missing_values += {reason: int(np.count_nonzero(found & wanted))}  # type: ignore[arg-type]
        return np.stack([places, np.where(bad | np.isnan(values), BAD, values * factors)], axis=1)

    return read


def _account_for_columns(export: _Export, used: dict[int, str], account: Account) -> None:
    roles = export.roles
    used = dict.fromkeys(roles.time, "time") | used | ({} if roles.label is None else {roles.label: "label"})
    columns.account_for_columns(export.table, roles, used, account)


def _step(table: Table, options: ReadOptions) -> int:
    return round(cells.SECOND / (options.rate_hz or table.rate_hz or 1))


def _table_rows(
    export: _Export, options: ReadOptions, feed: Feed, first_number: int, first_time: int
) -> Iterator[Rows]:
    table, roles, channels, account = export.table, export.roles, feed.channels, feed.account
    limits.require_loadable(table.rows * (4 * (2 if export.long else len(channels)) + 21), table.source)
    clock = clocks.clock_of(table, roles.time, options) if roles.time else None
    values_of = (_long_reader if export.long else _wide_reader)(export, channels, feed.units, account)
    step, done = _step(table, options), 0

    def rows_of(block: Block) -> Rows:
        numbers = done + np.arange(len(block[0]))
        if not clock and first_time + step * (done + len(numbers)) >= 2**63:
            raise UserError(
                f"{table.source} would span centuries at its sample rate: give the true one with --rate_hz."
            )
        times = clock(block) if clock else first_time + numbers * step
        return Rows(times, values_of(block), first_number + numbers, _labels(table, block, roles.label), times)

    for rows in table.converted(rows_of, account):
        done += len(rows.times)
        usable = rows.times != cells.NO_TIME
        has_values = rows.values[:, 0] >= 0 if export.long else np.isfinite(rows.values).any(1)
        account.leave_out(np.count_nonzero(~usable & has_values), "no time", lost=True)
        account.leave_out(np.count_nonzero(~usable & ~has_values), "no time and no values")
        if export.long:
            unwanted = usable & (rows.values[:, 0] == _NO_CHANNEL)
            account.leave_out(np.count_nonzero(unwanted), "a marker, or a tag that is not a chosen channel")
            usable &= ~unwanted
        if usable.any():
            yield rows if usable.all() else rows.take(usable)


def _widened(readings: Rows, count: int) -> Rows:
    places = readings.values[:, 0].astype(int)
    values = np.full((len(places), count), np.nan)
    values[np.arange(len(places)), places] = readings.values[:, 1]
    values[places == _ALL_CHANNELS] = BAD
    return readings._replace(values=values)


def _merged_readings(parts: Iterable[Rows], count: int, dated: bool, account: Account) -> Iterator[Rows]:
    """The readings of stored long exports, in any order, as one row for each time."""
    held, size = [], 0
    for part in parts:
        held.append(part)
        limits.require_loadable(size := size + sum(field.nbytes for field in part), account.source)
    if not held:
        return
    readings = telemetry.joined(held)
    held.clear()
    series = readings.values[:, 0].astype(np.int8)
    times = timeline.advancing(readings.stamps, series, readings.values[:, 1:], dated, account.source)
    order = np.argsort(times, kind="stable")
    for batch in telemetry.whole_times(times[order], 1 << 16):
        yield telemetry.merged(_widened(readings._replace(times=times).take(order[batch]), count), account)


def _files(path: Path) -> list[Path]:
    if not (files := tables.data_files(path) if path.is_dir() else [path]):
        raise UserError(f"{path} holds no tables: supported endings are {listed(tables.SUFFIXES, 20)}.")
    return files


def _is_result(file: Path) -> bool:
    """Scores and events that were copied, or written by hand, are no telemetry either."""
    with file.open("rb") as opened:
        header = opened.readline(200).decode("latin-1").strip().split(",")
    return any(header[: len(start)] == start for start in _OUTPUT_HEADERS)


def has_column(path: Path, options: ReadOptions, name: str) -> bool:
    return bool(matches(name, tables.open_table(_files(path)[0], options).names))


def open_feed(
    path: Path,
    options: ReadOptions,
    trained: Sequence[str] = (),
    besides: Path | None = None,
    units: Sequence[str] = (),
) -> Feed:
    """A table or a folder of tables. With `trained`, exactly those channels in that order; else all, by name.

    `besides` is a file that the folder may hold for another purpose. Values are converted to the trained `units`.
    """
    files = _files(path)
    if path.is_dir() and (
        others := [f for f in files if _is_result(f) or (besides and f.resolve() == besides.resolve())]
    ):
        notice(f"{path}: {listed(file.name for file in others)} hold scores or events, and are not read as telemetry.")
        files = [file for file in files if file not in others] or files
    first = tables.open_table(files[0], options)

    def opened() -> Iterator[Table]:
        return (tables.open_table(file, options) if index else first for index, file in enumerate(files))

    feed = feed_of(first.source if len(files) == 1 else str(path), opened, options, trained, units)
    return dataclasses.replace(feed, files=files)


def _clock_kind(export: _Export, options: ReadOptions) -> str:
    if clocks.has_dates(export.table, export.roles.time):
        return "dates"
    return "seconds" if export.roles.time or options.rate_hz or export.table.rate_hz else "none"


def _chosen_channels(source: str, names: list[str], options: ReadOptions, trained: Sequence[str]) -> tuple[str, ...]:
    if missing := [name for name in trained if not matches(name, names)]:
        raise UserError(f"{source} lacks the channel {listed(missing)}, which the detector was trained on: add it.")
    wanted = [name for name in options.channel if name != "all" and not trained]
    chosen = [names[find_name(name, names, f"{source} has no channel")] for name in wanted]
    excluded = {
        names[find_name(name, names, f"{source} has no channel")] for name in options.exclude_channel if not trained
    }
    channels = tuple(trained or sorted((name for name in chosen or names if name not in excluded), key=natural))
    limits.require_at_most(len(channels), limits.CHANNELS, f"Channels in {source}", "Choose some with --channel.")
    if len(channels) < 2:
        raise UserError(
            f"{source} has {len(channels)} sensor channel(s) ({listed(channels)}): the detector needs at least 2."
        )
    return channels


def feed_of(
    source: str,
    opened: Callable[[], Iterator[Table]],
    options: ReadOptions,
    trained: Sequence[str] = (),
    units: Sequence[str] = (),
) -> Feed:
    def exports() -> Iterator[_Export]:
        return (_export(table, options, trained) for table in opened())

    found: dict[str, str] = {}
    stated: dict[str, str] = {}
    kinds, long_form, live, step = set(), False, False, 0
    for export in exports():
        names = _channel_names(export, options, trained)
        clashing = len({folded(name) for name in names}) < len(names) and not export.long
        found = {name if clashing else folded(name): name for name in names} | found
        stated = {export.table.names[c]: columns.unit_of(export.table, c) for c in export.sensors} | stated
        step = 0 if export.roles.time else _step(export.table, options)
        kinds.add(_clock_kind(export, options))
        long_form, live = long_form or bool(export.long), export.table.live
    if len(kinds) > 1:
        raise UserError(f"The tables in {source} do not all have the same kind of time column: give them one.")
    channels = _chosen_channels(source, list(found.values()), options, trained)
    clock, account = kinds.pop(), open_account(source)
    units = units or [stem_and_unit(name)[1] if trained or long_form else stated.get(name, "") for name in channels]

    def parts() -> Iterator[tuple[bool, Rows]]:
        number = time = 0
        for export in exports():
            for rows in _table_rows(export, options, feed, number, time):
                number, time = int(rows.numbers.max()) + 1, int(rows.times.max()) + _BETWEEN_FILES
                yield bool(export.long), rows

    def blocks() -> Iterator[Rows]:
        for long, group in itertools.groupby(parts(), key=lambda part: part[0]):
            own = (rows for _, rows in group)
            if long and not live:
                yield from _merged_readings(own, len(channels), clock == "dates", account)
            else:
                yield from (_widened(rows, len(channels)) if long else rows for rows in own)

    feed = Feed(source, channels, clock, long_form, blocks(), account, units=tuple(units), step=step)
    return feed
