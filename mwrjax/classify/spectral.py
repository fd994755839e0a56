"""A second opinion from the power spectrum, for steady signals such as vibration.

From one or two labels a network learns the labelled windows' own phases, and self-training then feeds its mistakes
back. A linear discriminant on the log spectrum cannot see phase, so it makes other mistakes, and far fewer.
"""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from mwrjax.classify.config import Spectral
from mwrjax.classify.self_training import Guesses, Probabilities, pseudo_labels, softmax, targets_and_weights
from mwrjax.data.sources import UNLABELLED
from mwrjax.data.windows import Windows
from mwrjax.ops.inference import map_rows
from mwrjax.signal.augment import Augmenter
from mwrjax.signal.spectrum import log_spectrum

Spectra = Float[np.ndarray, "windows bins"]
Labels = Int[np.ndarray, "windows"]

_KEPT_BY_ROUND = np.linspace(0.1, 0.95, 6)
_POOL_SHARE = 0.9
_SHRINKAGE = 0.1
_TEMPERATURE = 20  # neighbouring bins are not the independent witnesses that the discriminant takes them for
_FOLDS = 3
_TRUSTED_ACCURACY = 0.8
_SURVIVING_SHARE = 0.9


def _discriminant(
    spectra: Spectra, memberships: Float[np.ndarray, "windows classes"], judged: Spectra
) -> Probabilities:
    """Linear discriminant analysis with weighted soft labels and equal priors."""
    mass, identity = memberships.sum(0), np.eye(spectra.shape[1])
    means = spectra.T @ memberships / np.maximum(mass, 1e-30)
    within = ((spectra.T * memberships.sum(1)) @ spectra - (means * mass) @ means.T) / mass.sum()
    floor = np.trace(within) / len(within) + 0.01
    directions = np.linalg.solve((1 - _SHRINKAGE) * within + _SHRINKAGE * floor * identity, means)
    return softmax((judged @ directions - 0.5 * (means * directions).sum(0)) / _TEMPERATURE)


def _self_trained(spectra: Spectra, y: Labels, classes: int) -> Probabilities:
    def fitted(guessed: Guesses | None) -> Probabilities:
        targets, weights = targets_and_weights(y, classes, balanced=True, guessed=guessed)
        return _discriminant(spectra, targets * weights[:, None], spectra)

    pool, probabilities = np.flatnonzero(y == UNLABELLED), fitted(None)
    for kept in _KEPT_BY_ROUND if len(pool) else ():
        probabilities = fitted(pseudo_labels(pool, probabilities[pool], kept, _POOL_SHARE))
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
    return _self_trained(spectra, y, classes) if _tells_classes_apart(spectra, y, classes) else None


@dataclasses.dataclass(frozen=True)
class _AugmentedSpectrum:
    names: tuple[str, ...]
    augment: Augmenter

    def __call__(self, _: None, row: tuple[Float[Array, "length channels"], Int[Array, ""]]) -> Float[Array, "bins"]:
        window, seed = row
        return log_spectrum(self.augment(self.names, jax.random.key(seed), window))


def _spectra(windows: Windows, names: tuple[str, ...], augment: Augmenter, draw: int = 0) -> Spectra:
    seeds = np.arange(len(windows.x), dtype=np.int32) + draw * len(windows.x)
    return map_rows(_AugmentedSpectrum(names, augment), None, (windows.x, seeds), 8).astype(np.float64)


def _classes_survive(windows: Windows, classes: int, names: tuple[str, ...], augment: Augmenter) -> bool:
    """Whether augmented windows can still be told apart. Classes that differ only a little in level cannot."""
    fitted, judged = (_spectra(windows, names, augment, draw) for draw in range(2))
    targets, weights = targets_and_weights(windows.y, classes, balanced=True)
    right = _discriminant(fitted, targets * weights[:, None], judged).argmax(1) == windows.y
    return bool(np.average(right, weights=weights) >= _SURVIVING_SHARE)


def advise(
    judged: Windows, classes: int, settings: Spectral, augment: Augmenter
) -> tuple[Probabilities | None, tuple[str, ...]]:
    """The opinion on the `judged` network inputs, and the augmentations that their classes survive."""
    names = settings.augmentations
    opinion = spectral_opinion(_spectra(judged, (), augment), judged.y, classes) if settings.trust or names else None
    if opinion is None:
        return None, ()
    guessed = judged._replace(y=np.where(judged.y == UNLABELLED, opinion.argmax(1), judged.y))
    return opinion, names if names and _classes_survive(guessed, classes, names, augment) else ()
