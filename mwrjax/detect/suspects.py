"""Stretches of the training data that look like faults, and would raise the threshold above the next such fault."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import maximum_filter1d

from mwrjax.signal.quality import runs

_SEGMENTS = 30
_USUAL_PEAK = 0.75  # a quantile of the segments' peaks: what recurs more often is the machine's way
_RAISED = 0.9  # a quantile of the scores: a stretch reaches as far as the score stays above it
_MOST_SHARE = 0.15
_CALM = 4.5  # the most that a calm machine's usual peak is of its median score
_WILD = 20  # ranges of the channel's other readings


def wild_rows(values: Float[np.ndarray, "rows channels"]) -> Bool[np.ndarray, "rows"]:
    """Those with one of the very few readings that lie far outside all the others of their channel."""
    wild = np.zeros(len(values), bool)
    for column in values.T:
        readings = column[np.isfinite(column)]
        if len(readings) > 10 * (few := max(len(readings) // 2000, 2)):
            low, high = np.partition(readings, [few, -1 - few])[[few, -1 - few]].astype(float)
            reach = _WILD * (high - low) or np.inf
            wild |= np.isfinite(column) & ((column < low - reach) | (column > high + reach))
    return wild


def _usual_peak(known: Float[np.ndarray, "steps"]) -> float:
    return float(np.quantile([part.max() for part in np.array_split(known, _SEGMENTS)], _USUAL_PEAK))


def is_calm(score: Float[np.ndarray, "steps"]) -> bool:
    """Otherwise bursts are part of the machine's life, and a fit without the largest would be too narrow."""
    known = score[~np.isnan(score)]
    return bool(_usual_peak(known) < _CALM * np.median(known))


def suspect_steps(score: Float[np.ndarray, "steps"], ratio: float, history: int) -> Bool[np.ndarray, "steps"]:
    """Where the held-out `score` passes `ratio` times its usual peak. Few steps show no usual peak, and have none."""
    suspect, known = np.zeros(len(score), bool), score[~np.isnan(score)]
    if not ratio or len(known) < _SEGMENTS * max(history, 32) // 2:
        return suspect
    limit = ratio * _usual_peak(known)
    raised = runs(maximum_filter1d(score > np.quantile(known, _RAISED), history // 4 + 1))
    peaks = np.array([np.nanmax(score[start:stop]) for start, stop in raised])
    for start, stop in raised[np.argsort(-peaks)[: np.count_nonzero(peaks > limit)]]:
        if np.count_nonzero(suspect) + stop - start <= _MOST_SHARE * len(score):
            suspect[start:stop] = True
    return suspect
