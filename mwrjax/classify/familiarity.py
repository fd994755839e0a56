"""Whether a window resembles any training window, judged by its spectrum and not by the network.

A network is often surest about what it has never seen, so its own confidence cannot be the guard.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

_REFERENCES = 1024
_MARGIN = 2.0  # times the distance that 99% of training windows keep to their nearest reference
_LEAST_POWER_IN_BAND = 0.5
_LEAST_REACH = 1.0  # a root-mean-square difference of log power: a factor of 1.65 in amplitude


class Familiarity(NamedTuple):
    references: Float[Array | np.ndarray, "references levels"]
    reach: Float[Array | np.ndarray, ""]

    def covers(self, levels: Float[Array, "levels"]) -> Bool[Array, ""]:
        return jnp.min(jnp.mean((self.references.T - levels[:, None]) ** 2, axis=0)) <= self.reach**2

    def covers_below(self, levels: Float[Array, "bands channels"], band: Float[Array, ""]) -> Bool[Array, ""]:
        """In the octaves that lie within this share of the Nyquist frequency, which is all that a slower recording has.

        A reference with most of its power above them is no evidence, since its class would not be recognised.
        """
        references = self.references.reshape(-1, *levels.shape)
        present = (0.5 ** jnp.arange(len(levels)) <= 1.05 * band)[None, :, None]
        distances = jnp.sum(present * (references - levels[None]) ** 2, (1, 2)) / (present.sum() * levels.shape[1])
        power = jnp.exp(references)
        comparable = jnp.sum(present * power, (1, 2)) >= _LEAST_POWER_IN_BAND * power.sum((1, 2))
        return jnp.any(comparable & (distances <= self.reach**2))


def fit_familiarity(levels: Float[np.ndarray, "windows levels"], labels: Int[np.ndarray, "windows"]) -> Familiarity:
    """The references are drawn from each class, and from the unlabelled windows, in turn."""
    order = np.random.default_rng(0).permutation(len(labels))
    turn = np.empty(len(labels), int)
    for label in np.unique(labels):
        turn[labels[order] == label] = np.arange(np.count_nonzero(labels == label))
    judged = levels[order[np.argsort(turn, kind="stable")][: 2 * _REFERENCES]].astype(np.float64)
    references = judged[:_REFERENCES]
    squares = (judged**2).sum(1)[:, None] - 2 * judged @ references.T + (references**2).sum(1)[None]
    np.fill_diagonal(squares, np.inf)
    nearest = np.sqrt(squares.min(1).clip(0) / levels.shape[1])
    reach = max(_MARGIN * np.quantile(nearest, 0.99), _LEAST_REACH)
    filled = np.resize(references, (_REFERENCES, levels.shape[1]))  # one size, so that one compiled predictor serves
    return Familiarity(filled.astype(np.float32), np.array(reach, np.float32))
