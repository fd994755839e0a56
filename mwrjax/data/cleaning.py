"""From telemetry rows to evenly spaced steps, using past rows only.

A value is held until the next one, up to its channel's staleness limit. Past that, or past a gap in all
channels, there is an outage, and the steps' `age` starts again from zero.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mwrjax.data import limits
from mwrjax.data.cells import SECOND
from mwrjax.data.telemetry import Rows
from mwrjax.messages import UserError, listed

_LEAST_HELD_STEPS = 30
_DENSE = 0.9  # a channel with a value in this share of rows is not change-only
_FAR = 1e4  # training ranges: values beyond it are clipped, so that squares stay finite


@dataclasses.dataclass(frozen=True)
class Cleaning:
    """Fitted on training rows. Times are in nanoseconds; `low` and `span` are of values about `reference`."""

    channels: tuple[str, ...]
    timed: bool
    interval: int
    longest_gap: int
    staleness: Int[np.ndarray, "channels"]
    reference: Float[np.ndarray, "channels"]
    low: Float[np.ndarray, "channels"]
    span: Float[np.ndarray, "channels"]


class Steps(NamedTuple):
    values: Float[np.ndarray, "steps channels"]  # 0 to 1 over the training range
    age: Int[np.ndarray, "steps"]

    def take(self, rows: slice) -> "Steps":
        return Steps(self.values[rows], self.age[rows])


def fit_cleaning(
    rows: Rows,
    channels: tuple[str, ...],
    reference: np.ndarray,
    timed: bool,
    interval_s: float | None,
    staleness_s: float | None,
    train_share: float,
) -> Cleaning:
    """The step is the usual interval of the busiest channel, and the range is of the first `train_share`."""
    known = [np.isfinite(column) for column in rows.values.T]
    if empty := [name for name, present in zip(channels, known, strict=True) if not present.any()]:
        raise UserError(f"The channel {listed(empty)} has no value in the training rows: leave it out with --channel.")
    gaps = np.diff(rows.times[max(known, key=np.count_nonzero)])
    if not len(gaps):
        raise UserError("The training data has one time only: give a longer healthy stretch.")
    interval = max(round(interval_s * SECOND if interval_s else np.median(gaps)), 1)
    usual = min(
        max(_LEAST_HELD_STEPS * interval, 3 * np.quantile(np.diff(rows.times), 0.99)), limits.HELD_STEPS * interval
    )
    longest_gap = round(staleness_s * SECOND if staleness_s else usual)
    limits.require_at_most(
        longest_gap / interval, limits.HELD_STEPS, "Steps for which data.staleness_s holds a value", "Lower it."
    )
    uptime = np.cumsum(np.minimum(np.diff(rows.times, prepend=rows.times[0]), longest_gap))
    quiet = [
        0 if staleness_s or present.mean() > _DENSE else np.diff(uptime[present], append=uptime[-1]).max()
        for present in known
    ]
    # A channel that never changed in training may never report again.
    staleness = np.where(
        np.array(quiet) > uptime[-1] / 4, 2**62, np.maximum(4 * np.array(quiet, np.int64), longest_gap)
    )
    readings = (column[present] for column, present in zip(rows.values.T, known, strict=True))
    early = (values[: max(round(len(values) * train_share), 1)] for values in readings)
    low, high = np.array([(values.min(), values.max()) for values in early]).T
    flat = np.where(reference == 0, 1, np.abs(reference))  # a flat channel's level is its only scale
    span = np.where(high > low, high - low, flat).astype(np.float32)
    return Cleaning(channels, timed, interval, longest_gap, staleness, reference, low, span)


class Cleaner:
    """Takes sorted, merged rows in any number of calls, and gives the same steps however they are divided."""

    def __init__(self, cleaning: Cleaning) -> None:
        self.cleaning = cleaning
        count = len(cleaning.channels)
        self.values = np.full((1, count), np.nan, np.float32)  # the last row, filled
        self.seen = np.zeros((1, count), np.int64)  # when each channel last had a value
        self.time, self.phase, self.age, self.sound = 0, 0, -1, False
        self.down: np.ndarray = np.zeros((0, count), bool)  # which channels each row of the last call lacked

    def _filled(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The held values, after the previous call's last row, and whether each new row has all its channels."""
        values, times = np.concatenate([self.values, rows.values]), np.append(self.time, rows.times)
        sound = np.isfinite(rows.values).all(1)
        seen, self.down = np.full_like(self.seen, times[-1]), np.zeros(rows.values.shape, bool)
        if not sound.all():
            latest = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))[:, None]), axis=0)
            values, seen = np.take_along_axis(values, latest, axis=0), np.where(latest > 0, times[latest], self.seen)
            self.down = ~(np.isfinite(values) & (times[:, None] - seen <= self.cleaning.staleness))[1:]
            sound = ~self.down.any(1)
        self.values, self.seen = values[-1:].copy(), seen[-1:]
        return values, sound

    def __call__(self, rows: Rows) -> tuple[Steps, Int[np.ndarray, "rows"]]:
        """The new steps, and how many of them each row has seen: 0 means the step before them, -1 an outage."""
        fitted, interval = self.cleaning, self.cleaning.interval
        values, sound = self._filled(rows)
        gaps = np.diff(rows.times, prepend=self.time)
        continues = sound & np.append(self.sound, sound[:-1]) & (gaps <= fitted.longest_gap)
        # Jitter is rounded away row by row, so that it cannot add up to a skipped or doubled step.
        snapped = np.where(2 * gaps >= interval, (gaps + interval // 2) // interval * interval, gaps)
        clock = self.phase + np.cumsum(np.where(continues, snapped, sound * interval))
        reached = clock // interval
        counts = np.diff(reached, prepend=0)

        sources = np.repeat(np.arange(len(counts)), counts)  # steps before a row's own hold the row before
        sources[reached[counts > 0] - 1] += 1
        starts = np.full(len(sources), -1 - self.age)
        starts[reached[sound & ~continues] - 1] = reached[sound & ~continues] - 1
        age = np.minimum(np.arange(len(sources)) - np.maximum.accumulate(starts), 2**31 - 1)
        self.time, self.phase, self.sound = rows.times[-1], clock[-1] % interval, sound[-1]
        self.age = age[-1] if len(age) else self.age
        scaled = ((values[sources] - fitted.low) / fitted.span).clip(-_FAR, _FAR)
        return Steps(scaled, age.astype(np.int32)), np.where(sound, reached, -1)

    def batches(self, rows: Rows, steps: int = 1 << 16) -> list[slice]:
        """Slices of the rows that each give about `steps` steps at most."""
        cuts, start = [], 0
        while start < len(rows.times):
            gaps = np.diff(rows.times[start : start + steps])
            held = np.cumsum(np.where(gaps <= self.cleaning.longest_gap, gaps // self.cleaning.interval, 1))
            cuts.append(slice(start, start := start + 1 + int(np.searchsorted(held, steps))))
        return cuts


def cleaned(rows: Rows, cleaning: Cleaning) -> Steps:
    cleaner, gaps = Cleaner(cleaning), np.diff(rows.times)
    steps = gaps.sum(where=gaps <= cleaning.longest_gap, dtype=float) / cleaning.interval
    limits.require_loadable(4 * steps * len(cleaning.channels), "the evenly spaced training rows")
    parts = [cleaner(rows.take(batch))[0] for batch in cleaner.batches(rows)]
    return Steps(*map(np.concatenate, zip(*parts, strict=True)))
