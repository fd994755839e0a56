"""Two simple detectors to compare with: Mahalanobis' distance and the PCA residual."""

import dataclasses
import functools
from typing import Annotated, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from mwrjax.components import between
from mwrjax.data.cleaning import Steps
from mwrjax.detect.blocks import Age, Scored, over_steps
from mwrjax.detect.scorers import RowScorer
from mwrjax.signal.trailing import Rows, delayed


@dataclasses.dataclass(frozen=True)
class Smoothed(RowScorer):
    """The trailing mean of a squared distance of each row from the healthy rows.

    Args:
        smoothing: The steps in that mean. None is sqrt(training steps) / 5, from 5 to 100.
    """

    smoothing: Annotated[int, between(1, 10_000)] | None = None

    @property
    def history(self) -> int:
        return self.smoothing or 1

    def sized(self, count: int) -> Self:
        return dataclasses.replace(self, smoothing=self.smoothing or int(np.clip(count**0.5 / 5, 5, 100)))

    def squares(self, state: PyTree, values: Rows) -> Rows:
        """Each channel's part of the squared distance."""
        raise NotImplementedError

    def _block(self, state: PyTree, block: tuple[Rows, Age]) -> tuple[Array, Array]:
        squares, age = self.squares(state, block[0]), block[1]
        total = functools.reduce(jnp.add, (delayed(squares, age, lag) for lag in range(self.history)))
        blame = total / jnp.minimum(age + 1, self.history)[:, None]
        return jnp.sqrt(blame.sum(1)), blame

    def score(self, state: PyTree, steps: Steps) -> Scored:
        return over_steps(self._block, state, steps, self.history)


@dataclasses.dataclass(frozen=True)
class Mahalanobis(Smoothed):
    """Mahalanobis' distance from the healthy rows."""

    def _gains(self, variances: np.ndarray) -> np.ndarray:
        return (variances.clip(0) + 1e-3) ** -0.5

    def fit(self, steps: Steps) -> PyTree:
        spread = np.where((spread := steps.values.std(0, dtype=np.float64)) > 0, spread, 1)
        variances, axes = np.linalg.eigh(np.cov(steps.values / spread, rowvar=False))
        return {
            "mean": steps.values.mean(0, dtype=np.float64).astype(np.float32),
            "weights": (axes * self._gains(variances) @ axes.T / spread[:, None]).astype(np.float32),
        }

    def squares(self, state: PyTree, values: Rows) -> Rows:
        return jnp.matmul(values - state["mean"][None], state["weights"], precision="highest") ** 2


@dataclasses.dataclass(frozen=True)
class PCAResidual(Mahalanobis):
    """The same `smoothing` of the distance from the axes that hold 90% of the healthy variance."""

    def _gains(self, variances: np.ndarray) -> np.ndarray:
        return np.cumsum(variances) <= max(0.1 * variances.sum(), variances[0])
