"""Which windows a fine-tuning round draws, and towards which targets."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mwrjax.data.sources import UNLABELLED
from mwrjax.ops.batching import cumulative, padded_rows

Probabilities = Float[np.ndarray, "windows classes"]

_MOST_PSEUDO_LABELS = 8192  # the neighbour search is quadratic in this
_MOST_ANCHORS = 2048
_LEAST_ANCHORS = 4  # of a class
_NEIGHBOURS = 12
_PROPAGATION_STEPS = 12
_SHARPENING = 4


class Guesses(NamedTuple):
    """Targets for unlabelled windows."""

    rows: Int[np.ndarray, "pool"]
    targets: Float[np.ndarray, "pool classes"] | None  # None where they serve only an encoder's own loss
    share: float  # of each batch, at most


def pool_and_anchors(
    y: Int[np.ndarray, "windows"], most_anchors: int = _MOST_ANCHORS
) -> tuple[Int[np.ndarray, "pool"], Int[np.ndarray, "anchors"]]:
    """A bounded number of unlabelled windows, and of each class's labelled ones, all evenly spread."""

    def spread(label: int, most: int) -> Int[np.ndarray, "rows"]:
        rows = np.flatnonzero(y == label)
        return rows[np.linspace(0, len(rows), min(len(rows), most), endpoint=False).astype(int)]

    labels = np.unique(y[y != UNLABELLED])
    anchors = [spread(label, max(most_anchors // len(labels), _LEAST_ANCHORS)) for label in labels]
    return spread(UNLABELLED, _MOST_PSEUDO_LABELS), np.concatenate(anchors)


def softmax(logits: Float[np.ndarray, "... classes"]) -> Float[np.ndarray, "... classes"]:
    powers = np.exp(logits - logits.max(-1, keepdims=True), dtype=np.float64)
    return powers / powers.sum(-1, keepdims=True)


def propagated(
    probabilities: Probabilities,
    embeddings: Float[np.ndarray, "windows embedding"],
    y: Int[np.ndarray, "windows"],
    strength: float,
) -> Probabilities:
    """Lets each window's nearest neighbours outvote it, so that a cluster ends up with one label.

    Labelled windows vote and are never outvoted: a class that is rare in the pool would otherwise be swamped.
    """
    if not strength:
        return probabilities
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(embeddings)), algorithm="brute")
    neighbours = search.fit(embeddings).kneighbors(embeddings, return_distance=False)
    unlabelled = (y == UNLABELLED)[:, None]
    spread = own = np.where(unlabelled, probabilities, np.eye(probabilities.shape[1])[y])
    for _ in range(_PROPAGATION_STEPS):
        spread = own + strength * unlabelled * (spread[neighbours].mean(1) - own)
    return spread


def pseudo_labels(pool: Int[np.ndarray, "pool"], probabilities: Probabilities, kept: float, share: float) -> Guesses:
    """Sharpened targets for the surest `kept` share of each predicted class.

    Nothing assumes that the classes are equally common: a class gets the windows that it is predicted for.
    """
    predicted, chosen = probabilities.argmax(1), np.zeros(len(pool), bool)
    for label in np.unique(predicted):
        rows = np.flatnonzero(predicted == label)
        chosen[rows[np.argsort(-probabilities[rows, label], kind="stable")[: int(np.ceil(kept * len(rows)))]]] = True
    sharpened = probabilities[chosen] ** _SHARPENING
    return Guesses(pool[chosen], sharpened / sharpened.sum(1, keepdims=True), share)


def targets_and_weights(
    y: Int[np.ndarray, "windows"], classes: int, balanced: bool, guessed: Guesses | None = None
) -> tuple[Float[np.ndarray, "windows classes"], Float[np.ndarray, "windows"]]:
    """Guesses share their class's weight with its labels, and none of them counts for more than a label."""
    rows = np.flatnonzero(y != UNLABELLED)
    weights, targets = np.zeros(len(y)), np.zeros((len(y), classes), np.float32)
    labels = np.bincount(y[rows], minlength=classes).clip(1)
    class_weights = np.ones(classes) if balanced else labels
    weights[rows], targets[rows, y[rows]] = (class_weights / labels)[y[rows]], 1
    if guessed is None or not len(guessed.rows):
        return targets, weights
    if guessed.targets is None:
        weights[guessed.rows] = class_weights.sum() * guessed.share / (1 - guessed.share) / len(guessed.rows)
        return targets, weights
    predicted = guessed.targets.argmax(1)
    guesses = np.bincount(predicted, minlength=classes)
    shares = np.minimum(guessed.share, guesses / (guesses + labels))
    weights[rows] *= 1 - shares[y[rows]]
    weights[guessed.rows] = (class_weights * shares)[predicted] / guesses[predicted]
    targets[guessed.rows] = guessed.targets
    return targets, weights


def round_data(
    y: Int[np.ndarray, "windows"], classes: int, balanced: bool, guessed: Guesses | None = None
) -> dict[str, np.ndarray]:
    """One member's targets, and the distribution that its batches are drawn from."""
    targets, weights = targets_and_weights(y, classes, balanced, guessed)
    targeted = np.average(targets.any(1), weights=weights).astype(np.float32)  # the share of a batch that has a target
    return {"target": padded_rows(targets), "distribution": cumulative(weights), "targeted": targeted}
