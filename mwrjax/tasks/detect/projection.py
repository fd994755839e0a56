"""Two simple detectors to compare with: Mahalanobis' distance and the PCA residual."""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from mwrjax.data.cleaning import Steps
from mwrjax.signal.trailing import Rows, delayed
from mwrjax.tasks.detect.blocks import Age, over_steps


@dataclasses.dataclass(frozen=True)
class Projection:
    """A baseline: the trailing mean of a squared linear residual, Mahalanobis' or PCA's."""

    kind: str
    smoothing: int

    @property
    def history(self) -> int:
        return self.smoothing

    def __call__(self, state: PyTree, block: tuple[Rows, Age]) -> tuple[Array, Array]:
        values, age = block
        squares = jnp.matmul(values - state["mean"][None], state["weights"], precision="highest") ** 2
        total = functools.reduce(jnp.add, (delayed(squares, age, lag) for lag in range(self.smoothing)))
        blame = total / jnp.minimum(age + 1, self.smoothing)[:, None]
        return jnp.sqrt(blame.sum(1)), blame

    def fit(self, steps: Steps, calibration: slice) -> tuple[PyTree, Float[np.ndarray, "steps"]]:
        """Only the threshold comes from a fit that leaves the calibration block out."""
        scores = np.full(len(steps.age), np.nan, np.float32)
        earlier = self._state(steps.values[: calibration.start])
        scores[calibration] = over_steps(self, earlier, steps, self.history)[0][calibration]
        return self._state(steps.values), scores

    def _state(self, values: np.ndarray) -> PyTree:
        spread = np.where((spread := values.std(0, dtype=np.float64)) > 0, spread, 1)
        variances, axes = np.linalg.eigh(np.cov(values / spread, rowvar=False))
        minor = np.cumsum(variances) <= max(0.1 * variances.sum(), variances[0])  # what 90% of the variance leaves
        gains = minor if self.kind == "pca" else (variances.clip(0) + 1e-3) ** -0.5
        return {
            "mean": values.mean(0, dtype=np.float64).astype(np.float32),
            "weights": (axes * gains @ axes.T / spread[:, None]).astype(np.float32),
        }
