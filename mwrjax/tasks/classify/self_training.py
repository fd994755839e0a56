"""Which windows a fine-tuning round draws, and towards which targets."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mwrjax.data.sources import UNLABELLED
from mwrjax.training.batching import cumulative, padded_rows

Probabilities = Float[np.ndarray, "windows classes"]

_MOST_PSEUDO_LABELS = 8192  # the neighbour search is quadratic in this
_NEIGHBOURS = 12
_PROPAGATION_STEPS = 12
_SHARPENING = 4


class Guesses(NamedTuple):
    """Targets for unlabelled windows."""

    rows: Int[np.ndarray, "pool"]
    targets: Float[np.ndarray, "pool classes"]
    weights: Float[np.ndarray, "pool"]
    share: float  # of each batch


def evenly_thinned(rows: Int[np.ndarray, "rows"]) -> Int[np.ndarray, "fewer"]:
    return rows[:: max(-(-len(rows) // _MOST_PSEUDO_LABELS), 1)]


def softmax(logits: Float[np.ndarray, "... classes"]) -> Float[np.ndarray, "... classes"]:
    return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True), dtype=np.float64)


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


def pseudo_labels(pool: Int[np.ndarray, "pool"], probabilities: Probabilities, kept: float, share: float) -> Guesses:
    """Sharpened targets for the surest `kept` share of each predicted class.

    Nothing assumes that the classes are equally common: a class gets the windows that it is predicted for.
    """
    predicted, weights = probabilities.argmax(1), np.zeros(len(probabilities))
    for label in np.unique(predicted):
        rows = np.flatnonzero(predicted == label)
        surest = rows[np.argsort(-probabilities[rows, label], kind="stable")[: int(np.ceil(kept * len(rows)))]]
        weights[surest] = 1 / len(surest)
    sharpened = probabilities**_SHARPENING
    return Guesses(pool, sharpened / sharpened.sum(1, keepdims=True), weights, share)


def targets_and_weights(
    y: Int[np.ndarray, "windows"], classes: int, balanced: bool, guessed: Guesses | None = None
) -> tuple[Float[np.ndarray, "windows classes"], Float[np.ndarray, "windows"]]:
    labelled = np.flatnonzero(y != UNLABELLED)
    weights, targets = np.zeros(len(y)), np.zeros((len(y), classes), np.float32)
    weights[labelled] = 1 / np.bincount(y[labelled])[y[labelled]] if balanced else 1
    targets[labelled, y[labelled]] = 1
    if guessed and guessed.share and len(guessed.rows):
        weights *= (1 - guessed.share) / weights.sum()
        weights[guessed.rows] = guessed.share * guessed.weights / guessed.weights.sum()
        targets[guessed.rows] = guessed.targets
    return targets, weights


def round_data(
    y: Int[np.ndarray, "windows"], classes: int, balanced: bool, guessed: Guesses | None = None
) -> dict[str, np.ndarray]:
    """One member's targets, and the distribution that its batches are drawn from."""
    targets, weights = targets_and_weights(y, classes, balanced, guessed)
    return {"target": padded_rows(targets), "distribution": cumulative(weights)}
