"""How much a count of right answers proves."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Int

_Z = 1.96


def accuracy_figures(right: Bool[np.ndarray, "windows"]) -> dict[str, Any]:
    """With Wilson's 95% interval."""
    count, share = len(right), right.mean()
    centre, half = share + _Z**2 / (2 * count), _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    interval = np.clip((centre + np.array([-half, half])) / (1 + _Z**2 / count), 0, 1)
    return {"accuracy": float(share), "interval": interval.tolist(), "windows": count}


def beats_chance(predicted: Int[np.ndarray, "windows"], truth: Int[np.ndarray, "windows"]) -> bool:
    """Whether the interval lies above what the same answers would get in a random order, or all answers are right."""
    size = max(predicted.max(), truth.max()) + 1
    shuffled = np.bincount(predicted, minlength=size) @ np.bincount(truth, minlength=size) / len(truth) ** 2
    return bool((predicted == truth).all() or accuracy_figures(predicted == truth)["interval"][0] > shuffled)
