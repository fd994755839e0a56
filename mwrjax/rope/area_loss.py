"""Loss of metallic area from an LMA channel, in percent."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mwrjax.signal import quality

SMOOTHING = 16  # steps in each median: an LMA head's own response is several times as long
_IMPOSSIBLE = 150  # percent: a placeholder, not a reading
_NEAR = 0.2  # of the limit: readings this close count as one level
_FROZEN_STEPS = 64
_FROZEN_WINDOWS = 8  # a coarse instrument may well show one value for a while


def readings(
    x: Float[np.ndarray, "steps"], window: int
) -> tuple[Float[np.ndarray, "fewer"], Bool[np.ndarray, "steps"]]:
    """Medians of a few steps each, and the steps at which the channel was down."""
    x = np.where(np.abs(x) > _IMPOSSIBLE, np.nan, x)
    held = np.diff(np.flatnonzero(x[1:] != x[:-1]))
    lively = len(held) > window // 4 and np.mean(held > 3) < 0.05
    down = quality.mask_of(quality.runs(np.isnan(x), SMOOTHING // 2), len(x)) | quality.flat(
        x, _FROZEN_STEPS if lively else _FROZEN_WINDOWS * window
    )
    groups = np.sort(
        np.pad(np.where(down, np.nan, x), (0, -len(x) % SMOOTHING), constant_values=np.nan).reshape(-1, SMOOTHING)
    )
    known = np.count_nonzero(~np.isnan(groups), axis=1)
    return np.where(known > SMOOTHING // 2, groups[np.arange(len(groups)), known // 2], np.nan), down


class AreaLoss(NamedTuple):
    percent: Float[np.ndarray, "bins"]  # the worst in each bin
    zero: float  # the reading of sound rope
    by_instrument: float  # the worst loss if the instrument's own zero is right


def area_loss(bins: Float[np.ndarray, "bins 2"], limit: float, sound_bin: int | None = None) -> AreaLoss:
    """From each bin's lowest and highest reading. Instruments differ in their zero, and in which way loss points.

    Sound rope is one end of the readings' range: the end at the instrument's zero, or else the one with most rope.
    """
    middles = bins.mean(1)
    levels = middles[~np.isnan(middles)]
    nominal = 100.0 if np.median(levels) > 50 else 0.0  # some show the area that is left
    ends = np.quantile(levels, [0.01, 0.99])
    at_zero = np.abs(ends - nominal) <= _NEAR * limit
    end = ends[at_zero.argmax() if at_zero.sum() == 1 else np.abs(ends - np.median(levels)).argmin()]
    zero = float(np.median(levels[np.abs(levels - end) <= _NEAR * limit])) if np.ptp(ends) else float(end)
    if sound_bin is not None:
        zero = nominal = float(middles[sound_bin])
    away = bins - zero
    loss = away[:, 1] if np.nanmax(away) > -np.nanmin(away) else -away[:, 0]
    return AreaLoss(loss, zero, float(np.nanmax(np.abs(bins - nominal))))
