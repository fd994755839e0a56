"""Evenly sampled recordings, whole or block by block. A missing sample is NaN."""

import dataclasses
import fractions
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mwrjax.data import cells, clocks, columns, limits
from mwrjax.data.account import Account, open_account
from mwrjax.data.names import find_name, matches
from mwrjax.data.options import ReadOptions
from mwrjax.data.table import Block, Table
from mwrjax.data.tables import open_table
from mwrjax.data.units import unit_factor
from mwrjax.messages import UserError, listed

_RATE_ROWS = 4096  # a file and a live stream judge the rate by the same rows
SAME_RATE = 1e-3


class Piece(NamedTuple):
    samples: Float[np.ndarray, "rows channels"]
    position: Float[np.ndarray, "rows"] | None  # in the position column's own unit


@dataclasses.dataclass(frozen=True)
class Stream:
    source: str
    channels: tuple[str, ...]  # empty where the file has no names
    unit: str
    rate_hz: float | None
    has_position: bool
    metres_per_count: float | None
    pieces: Iterator[Piece]
    units: tuple[str, ...] = ()  # of each channel; `unit` is the first's
    stated_bytes: int = 0  # that the samples will take, where the file says so

    def loaded(self) -> Piece:
        limits.require_loadable(self.stated_bytes, self.source)
        parts, size = [], 0
        for piece in self.pieces:
            parts.append(piece)
            limits.require_loadable(size := size + piece.samples.nbytes, self.source)
        if not parts:
            raise UserError(f"{self.source} holds no samples: export it again.")
        samples, positions = zip(*parts, strict=True)
        return Piece(np.concatenate(samples), np.concatenate(positions) if self.has_position else None)

    def whole(self) -> Float[np.ndarray, "rows channels"]:
        return self.loaded().samples


def _signal_columns(
    table: Table, candidates: list[int], options: ReadOptions, expected: Sequence[str] | None, count: int
) -> list[int]:
    names = [table.names[column] for column in candidates]
    if options.channel == ("all",):
        chosen = [column for column in candidates if columns.is_numeric(table, column)] or candidates
    elif options.channel:
        chosen = [candidates[find_name(name, names, f"{table.source} has no channel")] for name in options.channel]
    elif expected and all(len(matches(name, names)) == 1 for name in expected):
        chosen = [candidates[matches(name, names)[0]] for name in expected]
    else:
        chosen = [column for column in candidates if columns.is_numeric(table, column)] or candidates
        if count > 1 and len(chosen) == count and expected and table.named:
            raise UserError(
                f"{table.source} has the channels {listed(names)}, not {listed(expected)}: "
                "give their order with --channel."
            )
        if len(chosen) > 1 and not count and table.named:
            raise UserError(
                f"{table.source} has several channels ({listed(names)}): "
                "choose with --channel=NAME,NAME or --channel=all."
            )
    if count and len(chosen) != count:
        found = listed(table.names[column] for column in chosen)
        mend = "choose with --channel" if len(chosen) > count else "use a recording with the same sensors"
        raise UserError(f"{table.source} gives {len(chosen)} channel(s) ({found}) where {count} are needed: {mend}.")
    limits.require_at_most(len(chosen), limits.CHANNELS, f"Channels in {table.source}", "Choose some with --channel.")
    return chosen


def _sampling(times: Int[np.ndarray, "rows"], source: str) -> tuple[float, float]:
    """The sample interval, and the longest step between times that is no gap. Times may be coarsely rounded."""
    steps = np.diff(times)
    changes = np.flatnonzero(steps > 0)
    if len(changes) < 2:
        raise UserError(f"{source}: the time column does not advance: mend it, or give the rate with --rate_hz.")
    longest = max(1.5 * np.median(steps[changes]), 1.01 * np.quantile(steps[changes], 0.9))
    steady = steps[changes[0] + 1 : changes[-1] + 1]
    if not (steady := steady[(steady >= 0) & (steady <= longest)]).any():
        raise UserError(f"{source}: the time column has no steady step: mend it, or give the rate with --rate_hz.")
    rate_hz, doubt = len(steady) * cells.SECOND / steady.sum(), max(np.ptp(steady), 1) / steady.sum()
    rounded = (float(f"{rate_hz:.{digits}g}") for digits in range(2, 18))
    return cells.SECOND / next(rate for rate in rounded if abs(rate / rate_hz - 1) <= min(doubt, 0.01)), longest


class _Timed(NamedTuple):
    times: Int[np.ndarray, "rows"]
    values: Float[np.ndarray, "rows columns"]


def _with_gaps(
    timed: Iterator[_Timed], interval: float, longest: float, table: Table, account: Account
) -> Iterator[np.ndarray]:
    """Puts NaN where the time column shows that samples are missing."""
    previous, missing, done = None, 0, 0
    for times, values in timed:
        steps = np.diff(times, prepend=times[0] if previous is None else previous)
        previous, error = times[-1], None
        if steps.min() < 0:
            row = int((steps < 0).argmax())
            error = UserError(
                f"{table.source}, {table.place(done + row)}: the time column runs backwards: "
                "sort the rows, or keep one pass in each file."
            )
            steps, values = steps[:row], values[:row]
        has_gaps = steps.max(initial=0) > longest
        steady = steps[steps <= longest] if has_gaps else steps
        if (total := steady.sum()) > 200 * longest and abs(total / len(steady) / interval - 1) > 0.05:
            place = table.place(done + int(np.argmax(np.abs(np.cumsum(steps - interval)) > 2 * longest)))
            raise UserError(f"{table.source}: the sample rate changes near {place}: split the file there.")
        if has_gaps:
            skipped = np.where(steps > longest, np.round(steps / interval) - 1, 0)
            limits.require_at_most(
                missing := missing + skipped.sum() * values.shape[1],
                limits.GAP_SAMPLES,
                f"Values missing from {table.source} by its times, most of them before "
                + table.place(done + int(skipped.argmax())),
                "Mend the wrong time, or split the file.",
            )
            account.missing_values["skipped by the time column"] += int(skipped.sum()) * values.shape[1]
            rows = np.arange(len(values)) + np.cumsum(skipped).astype(np.int64)
            spread = np.full((rows[-1] + 1, values.shape[1]), np.nan)
            spread[rows] = values
            values = spread
        done += len(steps)
        if len(values):
            yield values
        if error:
            raise error


def _look_ahead(timed: Iterator[_Timed]) -> tuple[Int[np.ndarray, "rows"], Iterator[_Timed]]:
    """The first times, and all blocks again. An error among those rows waits until the rows above it are given."""
    first: list[_Timed] = []
    error = None
    try:
        while sum(len(entry.times) for entry in first) < _RATE_ROWS and (entry := next(timed, None)):
            first.append(entry)
    except UserError as raised:
        if sum(len(entry.times) for entry in first) < limits.SHORTEST_WINDOW:
            raise
        error = raised

    def again() -> Iterator[_Timed]:
        yield from first
        if error:
            raise error
        yield from timed

    return np.concatenate([np.zeros(0, np.int64), *(entry.times for entry in first)])[:_RATE_ROWS], again()


def stream_of(table: Table, options: ReadOptions, expected: Sequence[str] | None = None, count: int = 0) -> Stream:
    """`expected` and `count` are the names and number of the channels that a model was trained on."""
    roles = columns.find_roles(table, options)
    signals = _signal_columns(table, roles.signals, options, expected, count)
    time = [] if options.rate_hz else roles.time
    used = dict.fromkeys(signals, "signal") | ({} if roles.position is None else {roles.position: "position"})
    account = open_account(table.source)
    columns.account_for_columns(table, roles, dict.fromkeys(time, "time") | used, account)
    read = signals if roles.position is None else [*signals, roles.position]

    def values_of(block: Block) -> np.ndarray:
        return np.stack([table.numbers(block, column, account) for column in read], axis=1)

    def timed_of(block: Block) -> _Timed:
        times, values = clock(block), values_of(block)
        if times.min() != cells.NO_TIME:
            return _Timed(times, values)
        untimed, empty = times == cells.NO_TIME, np.isnan(values).all(1)
        account.leave_out(np.count_nonzero(untimed & empty), "no time and no values")
        account.leave_out(np.count_nonzero(untimed & ~empty), "no time", lost=True)
        return _Timed(times[~untimed], values[~untimed])

    rate_hz = options.rate_hz or table.rate_hz
    if time:
        clock = clocks.clock_of(table, time, options)
        first_times, timed = _look_ahead(entry for entry in table.converted(timed_of, account) if len(entry.times))
        interval, longest = _sampling(first_times, table.source)
        rate_hz = float(f"{cells.SECOND / interval:.12g}")
        blocks = _with_gaps(timed, interval, longest, table, account)
    else:
        blocks = table.converted(values_of, account)

    def pieces() -> Iterator[Piece]:
        for values in blocks:
            yield Piece(values[:, : len(signals)], None if roles.position is None else values[:, -1])
        account.report()

    names = tuple(table.names[column] for column in signals) if table.named else ()
    units = tuple(columns.unit_of(table, column) for column in signals)
    has_position = roles.position is not None
    metres = unit_factor(columns.unit_of(table, read[-1]), "m") if has_position else None
    size = 8 * table.rows * len(read)
    return Stream(table.source, names, units[0], rate_hz, has_position, metres, pieces(), units, size)


def open_recording(path: Path, options: ReadOptions, expected: Sequence[str] | None = None, count: int = 0) -> Stream:
    return stream_of(open_table(path, options), options, expected, count)


def require_similar(ratio: float, source: str) -> None:
    mend = "Check the unit of the time column, or give the true rate with --rate_hz."
    limits.require_at_most(
        max(ratio, 1 / ratio), limits.RATE_RATIO, f"Factor between the sampling of {source} and the model's", mend
    )


def resampled(
    samples: Float[np.ndarray, "pieces length channels"], ratio: float
) -> Float[np.ndarray, "pieces resampled channels"]:
    """With `ratio` times as many samples, through an anti-aliasing filter."""
    import scipy.signal  # slow to import

    fraction = fractions.Fraction(ratio).limit_denominator(1000)
    level = np.nanmedian(samples, axis=1, keepdims=True)  # the filter's ripple would turn an offset into a tone
    return level + scipy.signal.resample_poly(samples - level, *fraction.as_integer_ratio(), axis=1, padtype="edge")
