"""Optimizers: any of optax's, with a schedule, clipping and decoupled weight decay around it."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

import jax
from jaxtyping import Array, PyTree

from mwrjax.components import Choice, Count, Fraction, NonNegative, Positive, Registry, Share, Slot
from mwrjax.messages import UserError

Transformation = Any  # optax.GradientTransformation; prediction does not wait for optax to be imported
Schedule = Callable[[Array], Array]


def _from_optax(name: str) -> Callable[..., Transformation] | None:
    import optax

    found = getattr(optax, name, None) or getattr(optax.contrib, name, None)
    return (
        found
        if inspect.isfunction(found) and "learning_rate" in list(inspect.signature(found).parameters)[:1]
        else None
    )


OPTIMIZERS = Registry("optimizer", facts=("learning_rate", "weight_decay", "mask"), elsewhere=_from_optax)


def register_optimizer(name: str, optimizer: Callable[..., Transformation], elementwise: bool = False) -> None:
    """Lets `optimizer.name` choose an optimizer. Those of optax itself need no registration.

    Args:
        name: Its name in configs.
        optimizer: Maps a schedule of the learning rate to an optax transformation. Its further arguments are config
            keys. If it takes `weight_decay` and `mask` it is given them, and otherwise the decay is applied after it.
        elementwise: It treats every weight alike, whatever array it lies in. It is then given the weights as a few
            long vectors, which is faster.
    """
    OPTIMIZERS.add(name, optimizer, elementwise=elementwise)


def adam(learning_rate: Schedule) -> Transformation:
    """Adam at this `learning_rate`, with its usual constants. optax's adamw has them as keys."""
    import optax

    return optax.adam(learning_rate)


def sgd(learning_rate: Schedule, momentum: Share = 0.0) -> Transformation:
    """Gradient descent at this `learning_rate`.

    Args:
        momentum: The share of the last update that is added to the next.
    """
    import optax

    return optax.sgd(learning_rate, momentum or None)


register_optimizer("adam", adam, elementwise=True)
register_optimizer("sgd", sgd, elementwise=True)


def kernels(params: PyTree) -> PyTree:
    """True for those `params` that are matrices or kernels, and False for biases and norm scales."""
    return jax.tree.map(lambda leaf: leaf.ndim > 1, params)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer:
    """The `optimizer` section of a stage.

    Args:
        algorithm: The optimizer. Any of optax's can be named too, such as lion.
        rate: The learning rate, or its peak.
        schedule: constant, or cosine after a warm-up over a tenth of the steps.
        weight_decay: Decoupled from the gradient, as in AdamW.
        decay_mask: What decays: all weights, or only the kernels, which spares biases and norm scales.
        clip: The largest norm of the gradient; 0 is no limit.
        plateau_patience: The validations without a gain after which the rate is lowered; 0 never lowers it.
        plateau_gain: The least fall of the validation loss that counts as a gain.
        plateau_factor: The factor on the rate at each plateau.
    """

    algorithm: Annotated[Choice, Slot(OPTIMIZERS, "name")]
    rate: Positive = 1e-3
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: NonNegative = 0.0
    decay_mask: Literal["all", "kernels"] = "all"
    clip: NonNegative = 0.0
    plateau_patience: Count = 0
    plateau_gain: NonNegative = 1e-4
    plateau_factor: Fraction = 0.8

    def learning_rate(self, steps: int) -> Schedule:
        """For a stage of this many `steps`."""
        import optax

        if self.schedule == "constant":
            return optax.constant_schedule(self.rate)
        return optax.warmup_cosine_decay_schedule(self.rate / max(steps // 10, 1), self.rate, steps // 10, steps)

    def maker(self) -> Callable[[Schedule], Transformation]:
        """The algorithm with its keys bound."""
        masked = {"mask": kernels} if self.decay_mask == "kernels" else {}
        if masked and self.algorithm.takes("weight_decay") and not self.algorithm.takes("mask"):
            raise UserError(f"The optimizer {self.algorithm.name} takes no mask: set optimizer.decay_mask=all.")
        return self.algorithm.build(weight_decay=self.weight_decay, **masked)
