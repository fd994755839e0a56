"""The losses of the three papers."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Scalar = Float[Array, ""]


def nt_xent(views: Float[Array, "rows features"], temperature: float) -> Scalar:
    """MS-Informer's Eq. 16, as a mean. Rows 2i and 2i + 1 are the two views of window i."""
    unit = views * jax.lax.rsqrt(jnp.sum(views**2, axis=-1, keepdims=True) + 1e-12)
    rows = jnp.arange(len(views))
    similarity = jnp.where(rows[:, None] == rows[None], -jnp.inf, unit @ unit.T / temperature)  # Eq. 2
    return -jax.nn.log_softmax(similarity)[rows, rows ^ 1].mean()


def cross_entropy(logits: Float[Array, "classes"], target: Float[Array, "classes"]) -> Scalar:
    """MS-Informer's Eq. 17. A target of zeros, which marks an unlabelled window, costs nothing."""
    return -jnp.sum(target * jax.nn.log_softmax(logits))


def squared_error(logits: Float[Array, "classes"], target: Float[Array, "classes"]) -> Scalar:
    """The 1D-CNN paper's Eq. 16, on the softmax output."""
    return target.sum() * jnp.sum((jax.nn.softmax(logits) - target) ** 2)


CLASS_LOSSES = {"cross_entropy": cross_entropy, "squared_error": squared_error}
