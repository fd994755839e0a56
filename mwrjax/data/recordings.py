"""Evenly sampled recordings, whole or block by block. A missing sample is NaN."""

import dataclasses
import fractions
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mwrjax.data import cells, columns, limits
from mwrjax.data.names import find_name, matches
from mwrjax.data.options import ReadOptions
from mwrjax.data.tables import Table, open_table
from mwrjax.messages import UserError, listed, loss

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

    def whole(self) -> Float[np.ndarray, "rows channels"]:
        parts, size = [], 0
        for piece in self.pieces:
            parts.append(piece.samples)
            limits.require_loadable(size := size + piece.samples.nbytes, self.source)
        if not parts:
            raise UserError(f"{self.source} holds no samples: export it again.")
        return np.concatenate(parts)


def _signal_columns(
    table: Table, candidates: list[int], options: ReadOptions, expected: Sequence[str] | None, count: int
) -> list[int]:
    names = [table.names[column] for column in candidates]
    if options.channel == ("all",):
        chosen = [column for column in candidates if columns.is_numeric(table, column)]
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
    steady = steady[steady <= longest]
    rate_hz, doubt = len(steady) * cells.SECOND / steady.sum(), max(np.ptp(steady), 1) / steady.sum()
    rounded = (float(f"{rate_hz:.{digits}g}") for digits in range(2, 18))
    return cells.SECOND / next(rate for rate in rounded if abs(rate / rate_hz - 1) <= min(doubt, 0.01)), longest


def _with_gaps(
    timed: Iterator[tuple[np.ndarray, np.ndarray]], interval: float, longest: float, source: str
) -> Iterator[np.ndarray]:
    """Puts NaN where the time column shows that samples are missing."""
    previous, missing = None, 0
    for times, values in timed:
        steps = np.diff(times, prepend=times[0] if previous is None else previous)
        previous = times[-1]
        if steps.min() < 0:
            raise UserError(f"{source}: the time column runs backwards: sort the rows, or keep one pass in each file.")
        steady = steps[steps <= longest]
        if steady.sum() > 200 * longest and abs(steady.mean() / interval - 1) > 0.05:
            raise UserError(f"{source}: the sample rate changes part-way: split the file there.")
        if steps.max() > longest:
            skipped = np.where(steps > longest, np.round(steps / interval) - 1, 0)
            limits.require_at_most(
                missing := missing + skipped.sum(),
                limits.GAP_SAMPLES,
                f"Samples missing from {source} by its times",
                "Mend the wrong time, or split the file.",
            )
            rows = np.arange(len(values)) + np.cumsum(skipped).astype(np.int64)
            spread = np.full((rows[-1] + 1, values.shape[1]), np.nan)
            spread[rows] = values
            values = spread
        yield values


def stream_of(table: Table, options: ReadOptions, expected: Sequence[str] | None = None, count: int = 0) -> Stream:
    """`expected` and `count` are the names and number of the channels that a model was trained on."""
    roles = columns.find_roles(table, options)
    signals = _signal_columns(table, roles.signals, options, expected, count)
    read = signals if roles.position is None else [*signals, roles.position]

    def values_of(block: list) -> np.ndarray:
        return np.stack([table.numbers(block, column) for column in read], axis=1)

    rate_hz = options.rate_hz or table.rate_hz
    blocks: Iterator[np.ndarray]
    if roles.time and not options.rate_hz:
        clock = columns.clock(table, roles.time, options)

        def timed_blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            untimed = 0
            for block in table.blocks():
                times, values = clock(block), values_of(block)
                untimed += int(np.count_nonzero(~(known := times != cells.NO_TIME)))
                if known.any():
                    yield (times, values) if known.all() else (times[known], values[known])
            if untimed:
                loss(f"{table.source}: {untimed:,} rows have no time and are left out.")

        timed, first = timed_blocks(), []
        for entry in timed:
            first.append(entry)
            if sum(len(times) for times, _ in first) >= _RATE_ROWS:
                break
        first_times = np.concatenate([times[:_RATE_ROWS] for times, _ in first])[:_RATE_ROWS]
        interval, longest = _sampling(first_times, table.source)
        rate_hz = float(f"{cells.SECOND / interval:.12g}")
        blocks = _with_gaps(itertools.chain(first, timed), interval, longest, table.source)
    else:
        blocks = map(values_of, table.blocks())

    def pieces() -> Iterator[Piece]:
        for values in blocks:
            yield Piece(values[:, : len(signals)], None if roles.position is None else values[:, -1])
        table.report_missing()

    names = tuple(table.names[column] for column in signals) if table.named else ()
    metres = None if roles.position is None else columns.metres_per_unit(table, roles.position)
    return Stream(
        table.source, names, columns.unit_of(table, signals[0]), rate_hz, roles.position is not None, metres, pieces()
    )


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
