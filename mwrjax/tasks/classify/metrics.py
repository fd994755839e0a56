"""The figures of a classifier (MS-Informer's Eq. 18 to 21), and how well its confidence is calibrated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

_CALIBRATION_BINS = 15


def calibration_error(probabilities: Float[np.ndarray, "windows classes"], truth: Int[np.ndarray, "windows"]) -> float:
    """The expected calibration error, over equal bins of confidence."""
    confidence = probabilities.max(1)
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, (probabilities.argmax(1) == truth) - confidence)).sum() / len(truth))


def class_figures(
    probabilities: Float[np.ndarray, "windows classes"], truth: Int[np.ndarray, "windows"], classes: Sequence[str]
) -> dict[str, Any]:
    """Macro means are over the classes that are true or predicted of some window."""
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (truth, probabilities.argmax(1)), 1)
    right, true, predicted = np.diag(confusion), confusion.sum(1), confusion.sum(0)
    precision = right / np.maximum(predicted, 1)
    recall = right / np.maximum(true, 1)
    f1 = 2 * right / np.maximum(true + predicted, 1)
    seen = true + predicted > 0
    return {
        "test_accuracy": float(right.sum() / len(truth)),
        "macro_precision": float(precision[seen].mean()),
        "macro_recall": float(recall[seen].mean()),
        "macro_f1": float(f1[seen].mean()),
        "calibration_error": calibration_error(probabilities, truth),
        "per_class": {
            name: {
                "precision": float(precision[i]),
                "recall": float(recall[i]),
                "f1": float(f1[i]),
                "windows": int(true[i]),
            }
            for i, name in enumerate(classes)
        },
        "confusion_matrix": confusion.tolist(),
    }
