"""A detector's figures over all rows. Every row counts as it is scored: there is no point adjustment."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from mwrjax.components import Registry
from mwrjax.signal.quality import runs

Score = Float[np.ndarray, "rows"]
Flags = Bool[np.ndarray, "rows"]

METRICS = Registry("detector's metric")


def average_precision(score: Score, truth: Flags) -> float | None:
    """Of a `score` against the `truth`. A row without a score ranks last, so leaving rows unscored gains nothing."""
    if not truth.any():
        return None
    score = np.nan_to_num(score, nan=-np.inf)
    faulty = np.sort(score[truth])
    score.sort()
    return float(
        np.mean((len(faulty) - np.searchsorted(faulty, faulty)) / (len(score) - np.searchsorted(score, faulty)))
    )


def vus_pr(score: Score, truth: Flags, longest: int = 100, thresholds: int = 250) -> float | None:
    """TSB-AD's volume under the surface of range-based precision and recall, over buffers of 0 to `longest` rows.

    A buffer gives part credit to alarms just beside a fault, and recall is scaled by the share of faults that are hit.
    """
    if not len(faults := runs(truth)):
        return None
    score = np.nan_to_num(score, nan=-np.inf)
    levels = np.sort(score)[::-1][np.linspace(0, len(score) - 1, thresholds).astype(int)]
    rank = np.searchsorted(-levels, -score)  # of the first threshold that each row reaches

    def passing(ranks: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.cumsum(np.bincount(ranks, weights, thresholds))

    alarms, hits, padded, areas = passing(rank), passing(rank[truth]), np.append(rank, 0), []
    for window in range(longest + 1):
        offsets = np.arange(1, window // 2 + 1)[None]
        beside = np.concatenate([faults[:, :1] - offsets, faults[:, 1:] - 1 + offsets])
        counted = (beside >= 0) & (beside < len(score)) & ~truth[beside.clip(0, len(score) - 1)]
        credit = np.broadcast_to(np.sqrt(1 - offsets / max(window, 1)), beside.shape)[counted]
        rows, place = np.unique(beside[counted], return_inverse=True)
        near = passing(rank[rows], np.bincount(place, credit).clip(max=1))
        wide = (faults + np.array([-1, 1]) * (window // 2)).clip(0, len(score))
        apart = wide[1:, 0] >= wide[:-1, 1]
        edges = np.stack([wide[np.append(True, apart), 0], wide[np.append(apart, True), 1]], axis=1)
        found = passing(np.minimum.reduceat(padded, edges.ravel())[::2]) / len(edges)
        recall = np.minimum((hits + near) / (hits[-1] + near / 2), 1) * found
        areas.append(np.diff(recall, prepend=0) @ ((hits + near) / alarms))
    return float(np.mean(areas))


def share(part: float | np.integer, whole: float | np.integer) -> float | None:
    return float(part / whole) if whole else None


METRICS.add("average_precision", lambda score, alarm, truth: average_precision(score, truth))
METRICS.add("vus_pr", lambda score, alarm, truth: vus_pr(score, truth))
METRICS.add("f1", lambda score, alarm, truth: share(2 * np.sum(alarm & truth), alarm.sum() + truth.sum()))
METRICS.add("precision", lambda score, alarm, truth: share(np.sum(alarm & truth), alarm.sum()))
METRICS.add("recall", lambda score, alarm, truth: share(np.sum(alarm & truth), truth.sum()))
METRICS.add("false_alarm_rate", lambda score, alarm, truth: share(np.sum(alarm & ~truth), np.sum(~truth)))


def row_figures(score: Score, alarm: Flags, truth: Flags) -> dict[str, Any]:
    """Every registered metric of the rows' `score` and `alarm` against the `truth`."""
    figures = {name: entry.maker(score, alarm, truth) for name, entry in METRICS.items()}
    return figures | {"own_metrics": [name for name, entry in METRICS.items() if entry.source]}
