"""The multi-scale correlation matrix (MSCM) of the C-CLA paper, section 3.2."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mwrjax.messages import choose

Window = Float[Array, "rows channels"]
Matrix = Float[Array, "channels channels"]

_MOST_COUNTED_ROWS = 768  # up to here, comparing all pairs of rows is faster than sorting


def inner_product(x: Window) -> Matrix:
    """The paper's temporal cross-correlation."""
    return jnp.matmul(x.T, x, precision="highest") / len(x)


def pearson(x: Window) -> Matrix:
    """A flat channel correlates with nothing, itself included."""
    x = x - x[:1]  # makes a flat channel exactly zero, and keeps a large offset out of the sums
    x = x - x.mean(0, keepdims=True)
    spread = jnp.sqrt(jnp.mean(x**2, axis=0, keepdims=True))
    return inner_product(x / jnp.where(spread > 0, spread, 1))


def centred_ranks(x: Window) -> Window:
    """Twice each value's distance from the middle rank. Ties share their average rank."""
    if len(x) > _MOST_COUNTED_ROWS:

        def ranks(column: Array) -> Array:
            ordered = jnp.sort(column)
            return jnp.searchsorted(ordered, column, "left") + jnp.searchsorted(ordered, column, "right") - len(x)

        return jax.vmap(ranks, 1, 1)(x).astype(x.dtype)
    columns = x.T

    def count(total: Array, row: Array) -> tuple[Array, None]:
        signs = jnp.where(columns > row[:, None], 1, jnp.where(columns < row[:, None], -1, 0))
        return total + signs.astype(x.dtype), None

    return jax.lax.scan(count, jnp.zeros_like(columns), x, unroll=8)[0].T


def spearman(x: Window) -> Matrix:
    return pearson(centred_ranks(x))


MATRICES = {"pearson": pearson, "spearman": spearman, "inner": inner_product}


def mscm(
    x: Window, matrices: Sequence[str] = tuple(MATRICES), level: Float[Array, "channels"] | None = None
) -> Float[Array, "channels channels matrices"]:
    """Rows on a large offset keep their precision if they are given as `x` about a `level`."""
    whole = x if level is None else x + level[None]
    return jnp.stack([choose("matrix", name, MATRICES)(whole if name == "inner" else x) for name in matrices], axis=-1)
