"""Stretches of a recording that say nothing about the rope: dropouts, clipping, spikes and jumps."""

import numpy as np
from jaxtyping import Bool, Float, Int

Samples = Float[np.ndarray, "samples"]
Mask = Bool[np.ndarray, "samples"]

_FLAT_SAMPLES = 32  # a live sensor's noise never repeats one value this often
_CLIPPED_SAMPLES = 5
_BRIDGED_SAMPLES = 3  # a gap this short hides no flaw
_SUDDEN = 6  # standard deviations of the step from one sample to the next
_WILD = 100  # the same, past which a spike is no interference but a wrong value
_PLACEHOLDERS = (999, 9999, 99999, 32767, 32768, 65535)  # what loggers write for "no value", with either sign


def runs(mask: Mask, shortest: int = 1) -> Int[np.ndarray, "runs 2"]:
    """The start and stop of each run of True."""
    padded = np.concatenate([[False], mask, [False]])
    edges = np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)
    return edges[edges[:, 1] - edges[:, 0] >= shortest]


def _repeats(x: Samples, shortest: int) -> Int[np.ndarray, "runs 2"]:
    same = x[1:] == x[:-1]
    if not (same[:-3] & same[1:-2] & same[2:-1] & same[3:]).any():  # the usual case, and much quicker
        return np.zeros((0, 2), int)
    return runs(same, shortest - 1) + np.array([0, 1])


def mask_of(spans: Int[np.ndarray, "runs 2"], length: int) -> Mask:
    mask = np.zeros(length, bool)
    for start, stop in spans:
        mask[max(start, 0) : max(stop, 0)] = True
    return mask


def flat(x: Samples, shortest: int = _FLAT_SAMPLES) -> Mask:
    return mask_of(_repeats(x, shortest), len(x))


def clipping(x: Samples) -> Mask:
    """Runs of one value at the signal's extreme, which the signal also runs into: a jump there is a dropout."""
    if not len(spans := _repeats(x, _CLIPPED_SAMPLES)) or not len(live := x[~flat(x) & ~np.isnan(x)]):
        return np.zeros(len(x), bool)
    low, high, values = live.min(), live.max(), x[spans[:, 0]]
    extreme = (values >= high) | (values <= low)
    run_into = np.abs(values - values.clip(low, high)) <= 0.1 * (high - low)
    return mask_of(spans[extreme & run_into], len(x))


def dropouts(x: Samples) -> Mask:
    """Missing samples, and flat runs that are not clipping."""
    missing, still = mask_of(runs(np.isnan(x), _BRIDGED_SAMPLES + 1), len(x)), flat(x)
    return missing | (still & ~clipping(x)) if still.any() else missing


def bridged(x: Samples, gaps: Mask) -> Samples:
    """With straight lines across the gaps and across any missing sample."""
    if (sound := ~gaps & ~np.isnan(x)).all():
        return x
    known = np.flatnonzero(sound)
    return np.interp(np.arange(len(x)), known, x[known]) if len(known) else np.zeros(len(x))


def step_noise(x: Samples) -> float:
    """The standard deviation of the step from one sample to the next, unmoved by flaws and by straight bridges."""
    stride = len(x) // 2048 + 1
    steps, bends = np.abs(x[1:-1:stride] - x[:-2:stride]), x[2::stride] - 2 * x[1:-1:stride] + x[:-2:stride]
    steps = np.sort(steps[(np.abs(bends) > 1e-6 * steps) & (steps > 0)])
    return float(steps[len(steps) // 2]) / 0.6745 if len(steps) else np.inf


def _around(x: Samples, places: Int[np.ndarray, "places"], reach: int) -> Float[np.ndarray, "places near"]:
    return x[(places[:, None] + np.arange(-reach, reach + 1)).clip(0, len(x) - 1)]


def _breaks(steps: Samples, places: Int[np.ndarray, "places"], noise: float) -> Int[np.ndarray, "fewer"]:
    """Those of the places where a step stands alone. A field is smooth, so a flaw's steep steps come in rows."""
    usual = np.sort(np.abs(_around(steps, places, 4)), axis=1)[:, 4]
    return places[np.abs(steps[places]) > np.maximum(_SUDDEN * noise, 4 * usual)]


def mended(x: Samples) -> tuple[Samples, Int[np.ndarray, "places"]]:
    """Without spikes and without jumps, such as a converter's wrap. Also returns where it was more than a spike."""
    steps, noise = np.diff(x), step_noise(x)
    if not len(sudden := _breaks(steps, np.flatnonzero(np.abs(steps) > _SUDDEN * noise), noise)):
        return x, sudden
    around = _around(steps, sudden, 5)
    excess = around[:, 2:-2] - np.median(around, axis=1, keepdims=True)
    # A spike's steps cancel; a jump's do not.
    is_jump = np.abs(excess.sum(1)) > np.maximum(np.abs(excess).max(1) / 2, 2 * _SUDDEN * noise)
    jumps, x = sudden[is_jump], x.copy()
    if len(jumps):
        x[1:] -= np.cumsum(np.bincount(jumps, excess[is_jump, 3], len(steps)))
    near = np.unique(np.clip(sudden[~is_jump, None] + np.arange(-2, 4), 0, len(x) - 1))
    mirrored = len(x) - 1 - np.abs(len(x) - 1 - np.abs(near[:, None] + np.arange(-3, 4)))
    medians = np.sort(x[mirrored], axis=1)[:, 3]
    off = np.abs(x[near] - medians) / noise
    spikes = off > _SUDDEN / 2
    wild = near[(off > _WILD) | (spikes & np.isin(np.abs(x[near]), _PLACEHOLDERS))]
    x[near[spikes]] = medians[spikes]
    return x, np.union1d(wild, jumps)


def without_spikes(x: Samples) -> Samples:
    return mended(x)[0]
