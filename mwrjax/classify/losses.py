"""The class losses that `finetune.loss` chooses from."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mwrjax.components import Registry

Scalar = Float[Array, ""]
ClassLoss = Callable[[Float[Array, "classes"], Float[Array, "classes"]], Scalar]

LOSSES = Registry("loss")


def register_loss(name: str, loss: Callable[..., object]) -> None:
    """Lets `finetune.loss` choose a class loss.

    Args:
        name: Its name in configs.
        loss: Maps one window's logits and its target probabilities to a number. Its further arguments are keys of
            `finetune`.
    """
    LOSSES.add(name, loss)


def cross_entropy(logits: Float[Array, "classes"], target: Float[Array, "classes"]) -> Scalar:
    """MS-Informer's Eq. 17, between the `logits` and the `target` probabilities."""
    return -jnp.sum(target * jax.nn.log_softmax(logits))


def squared_error(logits: Float[Array, "classes"], target: Float[Array, "classes"]) -> Scalar:
    """The 1D-CNN paper's Eq. 16, between the softmax of the `logits` and the `target`."""
    return jnp.sum((jax.nn.softmax(logits) - target) ** 2)


register_loss("cross_entropy", cross_entropy)
register_loss("squared_error", squared_error)
