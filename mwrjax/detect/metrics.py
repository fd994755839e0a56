"""A detector's figures over all rows. Every row counts as it is scored: there is no point adjustment."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from mwrjax.components import Registry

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


def share(part: float | np.integer, whole: float | np.integer) -> float | None:
    return float(part / whole) if whole else None


METRICS.add("average_precision", lambda score, alarm, truth: average_precision(score, truth))
METRICS.add("f1", lambda score, alarm, truth: share(2 * np.sum(alarm & truth), alarm.sum() + truth.sum()))
METRICS.add("precision", lambda score, alarm, truth: share(np.sum(alarm & truth), alarm.sum()))
METRICS.add("recall", lambda score, alarm, truth: share(np.sum(alarm & truth), truth.sum()))
METRICS.add("false_alarm_rate", lambda score, alarm, truth: share(np.sum(alarm & ~truth), np.sum(~truth)))


def row_figures(score: Score, alarm: Flags, truth: Flags) -> dict[str, Any]:
    """Every registered metric of the rows' `score` and `alarm` against the `truth`."""
    figures = {name: entry.maker(score, alarm, truth) for name, entry in METRICS.items()}
    return figures | {"own_metrics": [name for name, entry in METRICS.items() if entry.source]}
