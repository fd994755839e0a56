"""Which windows a fine-tuning round draws, and towards which targets."""

import numpy as np
from jaxtyping import Float, Int

from mwrjax.data.datasets import UNLABELLED
from mwrjax.training.batching import cumulative, padded_rows

Probabilities = Float[np.ndarray, "windows classes"]

MOST_PSEUDO_LABELS = 8192  # the neighbour search is quadratic in this
_NEIGHBOURS = 12
_PROPAGATION_STEPS = 12
_SHARPENING = 4


def propagated(
    probabilities: Probabilities, embeddings: Float[np.ndarray, "windows embedding"], strength: float
) -> Probabilities:
    """Lets each window's nearest neighbours outvote it, so that a cluster ends up with one label."""
    if not strength:
        return probabilities
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(embeddings)), algorithm="brute")
    neighbours = search.fit(embeddings).kneighbors(embeddings, return_distance=False)
    spread = probabilities
    for _ in range(_PROPAGATION_STEPS):
        spread = (1 - strength) * probabilities + strength * spread[neighbours].mean(1)
    return spread


def pseudo_labels(probabilities: Probabilities, kept: float) -> tuple[Probabilities, Float[np.ndarray, "windows"]]:
    """Sharpened targets, and drawing weights for the surest `kept` share of each predicted class.

    Nothing assumes that the classes are equally common: a class gets the windows that it is predicted for.
    """
    predicted, weights = probabilities.argmax(1), np.zeros(len(probabilities))
    for label in np.unique(predicted):
        rows = np.flatnonzero(predicted == label)
        surest = rows[np.argsort(-probabilities[rows, label], kind="stable")[: int(np.ceil(kept * len(rows)))]]
        weights[surest] = 1 / len(surest)
    sharpened = probabilities**_SHARPENING
    return sharpened / sharpened.sum(1, keepdims=True), weights


def round_data(
    y: Int[np.ndarray, "windows"],
    classes: int,
    balanced: bool,
    share: float,
    pool: Int[np.ndarray, "pool"],
    pool_targets: Float[np.ndarray, "pool classes"],
    pool_weights: Float[np.ndarray, "pool"],
) -> dict[str, np.ndarray]:
    """One member's targets and distribution. The unlabelled `pool` fills `share` of each batch."""
    labelled = np.flatnonzero(y != UNLABELLED)
    weights, targets = np.zeros(len(y)), np.zeros((len(y), classes), np.float32)
    weights[labelled] = 1 / np.bincount(y[labelled])[y[labelled]] if balanced else 1
    targets[labelled, y[labelled]] = 1
    if share and len(pool):
        weights *= (1 - share) / weights.sum()
        weights[pool], targets[pool] = share * pool_weights / pool_weights.sum(), pool_targets
    return {"target": padded_rows(targets), "distribution": cumulative(weights)}
