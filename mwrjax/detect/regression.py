"""The two linear views of a machine, solved from the Gram matrix of its regressors.

A channel's innovation is its departure from what the others and the recent past predict. The levels are the present
step alone, whitened, so that their squares add up to Mahalanobis' distance.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from mwrjax.data import limits
from mwrjax.detect.residual import regressors, residual_weights

Gram = Float[np.ndarray, "inputs inputs"]  # of `regressors`: the last input is a one

_CHUNK = 16_384
_USUAL_OFFSET = 0.3  # of a replaced sensor or another machine, in the channel's standard deviations


def fold_grams(
    z: Float[np.ndarray, "steps channels"],
    age: Int[np.ndarray, "steps"],
    edges: Sequence[int],
    lags: int,
    squares: bool,
) -> list[Gram]:
    """For the steps from each edge to the next."""
    inputs = (lags + 1 + squares) * z.shape[1] + 1
    needed = 8 * inputs * (2 * len(edges) * inputs + min(len(z), _CHUNK))
    limits.require_at_most(needed, limits.LOADED_BYTES, "Bytes for the regression", "Lower rowwise.lags.")
    grams = [np.zeros((inputs, inputs)) for _ in edges[1:]]
    for gram, (start, stop) in zip(grams, itertools.pairwise(edges), strict=True):
        for first in range(max(start, lags), stop, _CHUNK):
            last = min(first + _CHUNK, stop)
            rows = regressors(z[first - lags : last], lags, squares)
            rows[age[first:last] < lags] = 0
            gram += rows.T @ rows
    return grams


def covariance(gram: Gram) -> Gram:
    """Zero in the last row and column, so that as a prior it says nothing about a mean."""
    moments = gram / max(gram[-1, -1], 1)
    return moments - np.outer(moments[-1], moments[-1])


def innovation_weights(
    gram: Gram, counters: Bool[np.ndarray, "channels"], ridge: float
) -> Float[np.ndarray, "inputs channels"]:
    """Counters predict nothing: their rates are as coarse as the export's rounding."""
    channels, rows = len(counters), max(int(gram[-1, -1]), 1)
    used = np.append(np.resize(~counters, len(gram) - 1), True)
    weights, own = np.zeros((len(gram), channels)), gram[np.ix_(used, used)]
    weights[np.ix_(used, ~counters)] = residual_weights(own, int(np.count_nonzero(~counters)), rows, ridge)
    for counter in np.flatnonzero(counters):
        penalty = np.append(np.full(len(own) - 1, ridge), 0) + 1e-6 * rows
        weights[used, counter] = -np.linalg.solve(own + np.diag(penalty), gram[used, counter])
        weights[counter, counter] = 1
    return weights


def whitening(
    spread: Float[np.ndarray, "channels channels"], floor: Float[np.ndarray, "channels"]
) -> Float[np.ndarray, "channels channels"]:
    """The symmetric root, whose components stay closest to the channels. The `floor` is added to each variance."""
    variances, axes = np.linalg.eigh(spread + np.diag(floor))
    return axes * variances.clip(1e-4) ** -0.5 @ axes.T


def moved_levels(
    centre: np.ndarray, precision: np.ndarray, new_centre: np.ndarray, new_spread: np.ndarray
) -> tuple[Float[np.ndarray, "channels"], Float[np.ndarray, "channels channels"]]:
    """The centre and covariance of the levels after a sample of a new normal, which may show one mode only.

    The centre takes only the part of the move that another operating point does not explain, and no direction narrows.
    """
    inverses, axes = np.linalg.eigh(precision.astype(float))
    root = axes / np.sqrt(inverses)
    whitened = np.linalg.solve(root, new_centre - centre)
    operating = (whitened / (1 + _USUAL_OFFSET**2 * inverses)).clip(-2, 2)
    ratios, turned = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, new_spread).T))
    return new_centre - root @ operating, root @ (turned * ratios.clip(1)) @ turned.T @ root.T


def exposure(
    z: Float[np.ndarray, "stretches steps channels"], lags: int, weights: np.ndarray, levels: dict[str, np.ndarray]
) -> Float[np.ndarray, "views lost channels"]:
    """How much of its own variance each residual gains when a channel is `completed`, step by step or on average."""
    channels, squares = z.shape[2], len(weights) - 1 > (lags + 1) * z.shape[2]
    innovation = np.stack([regressors(stretch, lags, squares) @ weights for stretch in z])
    views = np.stack([innovation, (z[:, lags:] - levels["centre"]) @ levels["whitening"]])
    estimates = z - (z - levels["centre"]) @ levels["precision"] / np.diag(levels["precision"])

    def powers(x: np.ndarray) -> np.ndarray:
        return np.stack([np.mean(x**2, axis=(1, 2)), np.mean(x.mean(2) ** 2, axis=1)]) + 1e-9

    usual, gains = powers(views), []
    for lost in range(channels):
        own = (regressors(x[:, :, lost].reshape(-1, 1), lags, squares)[:, :-1] for x in (estimates, z))
        change = np.pad(np.subtract(*own), ((lags, 0), (0, 0))).reshape(*z.shape[:2], -1)[:, lags:]
        added = np.stack([change @ weights[lost:-1:channels], change[..., :1] * levels["whitening"][lost]])
        gains.append((powers(views + added) / usual).max(0) - 1)
    return np.stack(gains, axis=1).clip(0, 1e6)


def completed(
    z: Float[np.ndarray, "steps channels"], centre: Float[np.ndarray, "channels"], precision: np.ndarray
) -> Float[np.ndarray, "steps channels"]:
    """With each NaN replaced by its conditional mean, given the step's other channels."""
    if not len(gappy := np.flatnonzero(np.isnan(z).any(1))):
        return z
    z, unknown = z.copy(), np.isnan(z[gappy])
    packed = np.packbits(unknown, axis=1)
    _, first, pattern = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    groups = np.split(gappy[np.argsort(pattern, kind="stable")], np.cumsum(np.bincount(pattern))[:-1])
    for lost, rows in zip(unknown[first], groups, strict=True):
        slopes = np.linalg.solve(precision[np.ix_(lost, lost)].astype(float), precision[np.ix_(lost, ~lost)])
        z[np.ix_(rows, lost)] = centre[lost] - (z[np.ix_(rows, ~lost)].astype(float) - centre[~lost]) @ slopes.T
    return z
