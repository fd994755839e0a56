"""For a machine on a strict schedule: how far all channels are from where they were one cycle ago.

The conditional residual is blind when the channels stray together, since each still explains the others.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from mwrjax.data.cleaning import Steps
from mwrjax.detect.blocks import Age, over_steps
from mwrjax.signal.trailing import Rows, delayed, trailing_means

_SPANS = (2, 8, 32)
_REPEATS = 4  # a period must hold over this many cycles: a ragged cycle, such as a shearer's cut, does not
_LEAST_LIKENESS = 0.5
_JUDGED_CYCLES = 32


def find_period(values: Float[np.ndarray, "steps channels"], longest: int) -> int:
    """The first peak of the channels' mean autocorrelation that recurs at its multiples, or 0 for none."""
    longest = min(longest, len(values) // (_REPEATS + 2))
    if longest <= max(_SPANS):
        return 0
    x = values[-_JUDGED_CYCLES * longest :].astype(np.float64)
    x = x[:, np.ptp(x, axis=0) > 0]
    if not x.shape[1]:
        return 0
    power = np.abs(np.fft.rfft((x - x.mean(0)) / x.std(0), 2 * len(x), axis=0)) ** 2
    likeness = np.fft.irfft(power.mean(1))[: len(x)] / np.arange(len(x), 0, -1)
    periods = np.arange(longest + 1)
    multiples = likeness[periods[:, None] * np.arange(1, _REPEATS + 1)]
    has_turned = np.minimum.accumulate(likeness[periods]) < 0  # a slow drift is like itself at every lag
    if not (fits := has_turned & (multiples.min(1) >= _LEAST_LIKENESS)).any():
        return 0
    near = np.arange(first := fits.argmax(), min(first + first // 4, longest) + 1)
    cycles = np.arange(1, len(x) * 2 // 3 // near[-1] + 1)  # far multiples fix the period most sharply
    return int(near[likeness[near[:, None] * cycles].mean(1).argmax()])


@dataclasses.dataclass(frozen=True)
class Cycle:
    """Gives a factor for the residual's score: 1 up to the usual departure, and until a whole cycle has passed."""

    period: int

    @property
    def history(self) -> int:
        return self.period + max(_SPANS)

    def changes(self, _: None, block: tuple[Rows, Age]) -> tuple[Rows, ...]:
        values, age = block
        change = jnp.where(age[:, None] >= self.period, values - delayed(values, age, self.period), 0)
        return tuple(trailing_means(change, age, _SPANS))

    def departure(self, scale: Float[Array, "spans channels"], block: tuple[Rows, Age]) -> tuple[Float[Array, "rows"]]:
        """A geometric mean over channels and spans, so that no single one decides it."""
        squares = (jnp.stack(self.changes(None, block)) / scale[:, None]) ** 2
        return (jnp.sqrt(jnp.expm1(jnp.log1p(squares).mean((0, 2)))),)

    def factor(self, state: PyTree, steps: Steps) -> Float[np.ndarray, "steps"]:
        (departure,) = over_steps(self.departure, state["scale"], steps, self.history)
        return np.sqrt(np.maximum(departure / state["usual"], 1))

    def fit(self, steps: Steps) -> PyTree | None:
        """None if outages leave too few steps with a cycle before them."""
        steps = steps.take(slice(-_JUDGED_CYCLES * self.period, None))
        known = np.minimum(steps.age, np.arange(len(steps.age))) >= self.period
        if np.count_nonzero(known) < self.period:
            return None
        changes = np.stack(over_steps(self.changes, None, steps, self.history))[:, known]
        # Mostly from a quantile: one odd day among the healthy rows must not set the scale.
        scale = np.float32(np.quantile(np.abs(changes), 0.9, axis=1) / 1.64 + 0.1 * changes.std(1) + 1e-3)
        (departure,) = over_steps(self.departure, scale, steps, self.history)
        return {"scale": scale, "usual": np.maximum(np.median(departure[known]), np.float32(0.1))}
