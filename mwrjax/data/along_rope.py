"""A recording resampled to equal steps along the rope, block by block."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mwrjax.data import limits
from mwrjax.data.recordings import SAME_RATE, Stream, require_similar
from mwrjax.messages import UserError

_SLOWEST = 0.1  # of a step for each sample: slower than this is a standstill
_FASTEST = 8  # steps for each sample: faster than this leaves a flaw too few samples
_SETTING_OFF_M = 0.05


class Stretch(NamedTuple):
    """Step k of the whole pass lies at `origin_m + k * step_m`."""

    samples: Float[np.ndarray, "steps channels"]  # NaN where the recording has nothing to offer
    origin_m: float
    step_m: float  # negative where the position column counts down
    standstills: Int[np.ndarray, "stops"]  # steps at which the rope stood or ran back


def _placed(
    stream: Stream, speed_m_s: float | None, metres_per_count: float | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Samples with their positions in metres. Rows are held back until the direction of travel shows."""
    if speed_m_s:
        done = 0
        for piece in stream.pieces:
            yield piece.samples, (done + np.arange(len(piece.samples))) * (speed_m_s / stream.rate_hz)  # type: ignore[operator]
            done += len(piece.samples)
        return
    waiting: list[tuple[np.ndarray, np.ndarray]] | None = []
    for samples, counts in stream.pieces:
        assert counts is not None and metres_per_count
        if not (known := np.isfinite(counts)).any():
            continue
        placed = samples[known], counts[known] * metres_per_count
        if waiting is None:
            yield placed
            continue
        waiting.append(placed)
        if np.abs(placed[1] - waiting[0][1][0]).max() >= _SETTING_OFF_M:
            yield np.concatenate([part[0] for part in waiting]), np.concatenate([part[1] for part in waiting])
            waiting = None
    if waiting is not None:
        raise UserError(f"{stream.source}: the position column never advances: mend it, or pass --speed_m_s.")


def _smooth_travel(steps: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Places the samples between an encoder's counts, and drops those taken while the rope stood or ran back.

    Returns the positions and samples up to the last count, and the positions of the standstills.
    """
    reached = np.maximum.accumulate(steps)
    counts = np.flatnonzero(np.diff(reached, prepend=-np.inf) > 0)
    rows, advance = np.diff(counts), np.diff(reached[counts])
    stood = (advance < _SLOWEST * rows) & (rows > 1)
    kept = np.append(np.repeat(~stood, rows), True)
    kept[counts] = True
    positions = np.interp(np.arange(counts[-1] + 1), counts, reached[counts])
    return positions[kept], samples[: counts[-1] + 1][kept], reached[counts[:-1][stood]]


def _cell_means(positions: np.ndarray, samples: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Each step's mean over its own cell, so that a finer recording is averaged and not aliased."""
    widths = np.diff(positions)[:, None]
    missing = np.isnan(samples[1:] + samples[:-1]) | (widths > _FASTEST)
    if widths.min() >= 1 - SAME_RATE:
        means = np.stack([np.interp(grid, positions, channel) for channel in samples.T], axis=1)
        return np.where(widths[np.searchsorted(positions, grid).clip(1, len(widths)) - 1] > _FASTEST, np.nan, means)
    edges = np.append(grid - 0.5, grid[-1] + 0.5).clip(positions[0], positions[-1])

    def cell_sums(areas: np.ndarray) -> np.ndarray:
        totals = np.cumsum(np.pad(areas, ((1, 0), (0, 0))), axis=0)
        return np.diff([np.interp(edges, positions, total) for total in totals.T]).T

    means = cell_sums(np.where(missing, 0, (samples[1:] + samples[:-1]) / 2) * widths) / np.diff(edges)[:, None]
    return np.where(cell_sums(missing.astype(float)) > 0, np.nan, means)


def along_rope(
    stream: Stream, step_m: float, speed_m_s: float | None, metres_per_count: float | None = None
) -> Iterator[Stretch]:
    """Position comes from `speed_m_s` or, without one, from the recording's distance or encoder column."""
    none = np.zeros(0, int)
    if speed_m_s:
        if not stream.rate_hz:
            raise UserError(f"The sample rate of {stream.source} is unknown: pass --rate_hz.")
        ratio = speed_m_s / stream.rate_hz / step_m
        require_similar(ratio, stream.source)
        if abs(ratio - 1) <= SAME_RATE:
            yield from (Stretch(piece.samples, 0.0, step_m * ratio, none) for piece in stream.pieces)
            return
    elif not stream.has_position:
        raise UserError(f"{stream.source} has no distance or encoder column: pass --speed_m_s.")
    elif not (metres_per_count := metres_per_count or stream.metres_per_count):
        raise UserError(
            f"The unit of the position column in {stream.source} is unknown: pass --metres_per_count (1 for metres)."
        )

    origin, done = None, 0
    steps, samples = np.zeros(0), np.zeros((0, 0))  # rows that the next block still needs
    for block, metres in _placed(stream, speed_m_s, metres_per_count):
        if origin is None:
            origin, samples = float(metres[0]), block[:0]
            step_m = np.copysign(step_m, metres[np.argmax(np.abs(metres - origin) >= _SETTING_OFF_M)] - origin)
        steps, samples = np.append(steps, (metres - origin) / step_m), np.concatenate([samples, block])
        limits.require_at_most(
            steps.max() - done - limits.RATE_RATIO * len(steps),
            limits.GAP_SAMPLES,
            f"Steps that the position in {stream.source} jumps",
            "Mend that row.",
        )
        limits.require_at_most(
            np.maximum.accumulate(steps)[-1] * abs(step_m) - steps[-1] * abs(step_m),
            5,
            f"Metres that the rope in {stream.source} runs back",
            "Keep one pass in each file.",
        )
        positions, moved, stood = _smooth_travel(steps, samples)
        grid = np.arange(done, np.floor(positions[-1] - 0.5) + 1)
        if len(grid) and len(positions) > 1:
            yield Stretch(_cell_means(positions, moved, grid), origin, step_m, stood.round().astype(int))
            done += len(grid)
            again, last_count = max(np.searchsorted(positions, done - 0.5) - 1, 0), steps.argmax() + 1
            steps = np.append(positions[again:], steps[last_count:])
            samples = np.concatenate([moved[again:], samples[last_count:]])
