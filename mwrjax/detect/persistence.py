"""A bonus for a score that stays high. A healthy machine's peaks pass quickly, and a weak fault does not."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from mwrjax.data.cleaning import Steps
from mwrjax.detect.blocks import Age, over_steps
from mwrjax.signal.trailing import Rows, trailing_means

Score = Float[np.ndarray, "steps"]

_LARGEST_FACTOR = 1.25  # small, so that an alarm still ends soon after its fault
_LEAST_SPANS = 16  # in the healthy scores: fewer do not show how long a healthy score can stay high


@dataclasses.dataclass(frozen=True)
class Persistence:
    span: int

    def trailing(self, _: None, block: tuple[Rows, Age]) -> tuple[Float[Array, "rows"]]:
        ratios, age = block
        return (jnp.exp(trailing_means(jnp.log(ratios), age, [self.span])[0][:, 0]),)

    def _level(self, median: Float[np.ndarray, ""], score: Score, age: Int[np.ndarray, "steps"]) -> Score:
        """The trailing geometric mean of the score, over its healthy median."""
        ratios = np.nan_to_num(score / median, nan=1).clip(1e-3)
        return over_steps(self.trailing, None, Steps(ratios[:, None], age), self.span)[0]

    def factor(self, state: PyTree, score: Score, age: Int[np.ndarray, "steps"]) -> Score:
        return (self._level(state["median"], score, age) / state["usual"]).clip(1, _LARGEST_FACTOR)

    def fit(self, held_out: Score, age: Int[np.ndarray, "steps"]) -> PyTree | None:
        known = ~np.isnan(held_out)
        if np.count_nonzero(known) < _LEAST_SPANS * self.span:
            return None
        median = np.maximum(np.median(held_out[known]), np.float32(1e-6))
        return {"median": median, "usual": np.float32(np.quantile(self._level(median, held_out, age)[known], 0.99))}
