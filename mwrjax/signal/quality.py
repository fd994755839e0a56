"""Stretches of a recording that say nothing about the rope: dropouts and clipping."""

import numpy as np
from jaxtyping import Bool, Float, Int

Mask = Bool[np.ndarray, "samples"]

_FLAT_SAMPLES = 32  # a live sensor's noise never repeats one value this often
_CLIPPED_SAMPLES = 5
_BRIDGED_SAMPLES = 3  # a gap this short hides no flaw


def runs(mask: Mask, shortest: int = 1) -> Int[np.ndarray, "runs 2"]:
    """The start and stop of each run of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return edges[edges[:, 1] - edges[:, 0] >= shortest]


def _repeats(x: Float[np.ndarray, "samples"], shortest: int) -> Int[np.ndarray, "runs 2"]:
    return runs(x[1:] == x[:-1], shortest - 1) + np.array([0, 1])


def _mask(spans: Int[np.ndarray, "runs 2"], length: int) -> Mask:
    mask = np.zeros(length, bool)
    for start, stop in spans:
        mask[start:stop] = True
    return mask


def clipping(x: Float[np.ndarray, "samples"]) -> Mask:
    """Runs of one value at the signal's extreme, which the signal also runs into: a jump there is a dropout."""
    if np.isnan(x).all():
        return np.zeros(len(x), bool)
    spans, live = _repeats(x, _CLIPPED_SAMPLES), x[~_mask(_repeats(x, _FLAT_SAMPLES), len(x)) & ~np.isnan(x)]
    if not len(live):
        return np.zeros(len(x), bool)
    low, high, values = live.min(), live.max(), x[spans[:, 0]]
    extreme = (values >= high) | (values <= low)
    run_into = np.abs(values - values.clip(low, high)) <= 0.1 * (high - low)
    return _mask(spans[extreme & run_into], len(x))


def dropouts(x: Float[np.ndarray, "samples"]) -> Mask:
    """Missing samples, and flat runs that are not clipping."""
    missing, flat = _mask(runs(np.isnan(x), _BRIDGED_SAMPLES + 1), len(x)), _mask(_repeats(x, _FLAT_SAMPLES), len(x))
    return missing | (flat & ~clipping(x))


def bridged(x: Float[np.ndarray, "samples"], gaps: Mask) -> Float[np.ndarray, "samples"]:
    """With straight lines across the gaps and across any missing sample."""
    known = np.flatnonzero(~gaps & ~np.isnan(x))
    if len(known) == len(x):
        return x
    return np.interp(np.arange(len(x)), known, x[known]) if len(known) else np.zeros(len(x))
