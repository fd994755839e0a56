"""Statistics of the rows up to each row.

`age` counts the rows since the last outage, and nothing reaches across one.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Rows = Float[Array, "rows channels"]


def delayed(x: Rows, age: Int[Array, "rows"], lag: int) -> Rows:
    """The row `lag` earlier, or zeros where there is none."""
    return jnp.where(age[:, None] >= lag, jnp.pad(x, ((lag, 0), (0, 0)))[: len(x)], 0)


def trailing_means(x: Rows, age: Int[Array, "rows"], spans: Sequence[int]) -> list[Rows]:
    """For spans that are powers of two, with zeros before an outage.

    Sums are built by doubling. Unlike a running total, each then has the same rounding wherever a block of rows
    begins, and an extreme row leaves no trace once it has passed.
    """
    sums, span = {1: x}, 1
    while span < max(spans):
        sums[2 * span] = sums[span] + delayed(sums[span], age, span)
        span *= 2
    return [sums[span] / span for span in spans]
