"""A second opinion from the power spectrum, for steady signals such as vibration.

From one or two labels a network learns the labelled windows' own phases, and self-training then feeds its mistakes
back. A linear discriminant on the log spectrum cannot see phase, so it makes other mistakes, and far fewer.
"""

import numpy as np
from jaxtyping import Float, Int

from mwrjax.data.sources import UNLABELLED
from mwrjax.tasks.classify.self_training import Probabilities, pseudo_labels, softmax, targets_and_weights

Spectra = Float[np.ndarray, "windows bins"]
Labels = Int[np.ndarray, "windows"]

_KEPT_BY_ROUND = np.linspace(0.1, 0.95, 6)
_POOL_SHARE = 0.9
_SHRINKAGE = 0.1
_TEMPERATURE = 20  # neighbouring bins are not the independent witnesses that the discriminant takes them for
_FOLDS = 3
_TRUSTED_ACCURACY = 0.8


def _discriminant(spectra: Spectra, memberships: Float[np.ndarray, "windows classes"]) -> Probabilities:
    """Linear discriminant analysis with weighted soft labels and equal priors."""
    mass, identity = memberships.sum(0), np.eye(spectra.shape[1])
    means = spectra.T @ memberships / np.maximum(mass, 1e-30)
    within = ((spectra.T * memberships.sum(1)) @ spectra - (means * mass) @ means.T) / mass.sum()
    floor = np.trace(within) / len(within) + 0.01
    directions = np.linalg.solve((1 - _SHRINKAGE) * within + _SHRINKAGE * floor * identity, means)
    return softmax((spectra @ directions - 0.5 * (means * directions).sum(0)) / _TEMPERATURE)


def _self_trained(spectra: Spectra, y: Labels, classes: int) -> Probabilities:
    pool = np.flatnonzero(y == UNLABELLED)
    targets, weights = targets_and_weights(y, classes, balanced=True)
    probabilities = _discriminant(spectra, targets * weights[:, None])
    for kept in _KEPT_BY_ROUND if len(pool) else ():
        guessed = pseudo_labels(pool, probabilities[pool], kept, min(_POOL_SHARE, len(pool) / len(y)))
        targets, weights = targets_and_weights(y, classes, balanced=True, guessed=guessed)
        probabilities = _discriminant(spectra, targets * weights[:, None])
    return probabilities


def _tells_classes_apart(spectra: Spectra, y: Labels, classes: int) -> bool:
    """By cross-validation on the labels. A class's only label cannot be held out, so it raises no objection."""
    fold = np.full(len(y), -1)
    for label in range(classes):
        if len(rows := np.flatnonzero(y == label)) > 1:
            fold[rows] = np.arange(len(rows)) % _FOLDS
    right = np.zeros(len(y), bool)
    for held in (fold == index for index in np.unique(fold[fold >= 0])):
        right[held] = _self_trained(spectra, np.where(held, UNLABELLED, y), classes)[held].argmax(1) == y[held]
    recalls = [right[y == label].mean() for label in np.unique(y[fold >= 0])]
    return not recalls or (np.mean(recalls) >= _TRUSTED_ACCURACY and min(recalls) > 0.5)


def spectral_opinion(spectra: Spectra, y: Labels, classes: int) -> Probabilities | None:
    """Each window's class probabilities, or None where the labels show that the spectrum is not enough."""
    spectra = spectra - spectra.mean(0, dtype=np.float64)
    return _self_trained(spectra, y, classes) if _tells_classes_apart(spectra, y, classes) else None
