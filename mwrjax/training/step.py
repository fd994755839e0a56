"""One optimisation step as a pure function, for any loss."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, UInt32

from mwrjax.ops.batching import Batching, Metrics, draw_rows
from mwrjax.ops.modules import Variables, merged
from mwrjax.ops.packing import Packed
from mwrjax.training.optimizers import Optimizer, Schedule, Transformation, kernels

Gradient = tuple[PyTree, tuple[Metrics, Variables]]  # with the metrics, and the collections that the step updated


class State(NamedTuple):
    """Of one model. The loop stacks several along a leading axis of members."""

    trainable: Packed
    others: Variables  # frozen weights, and collections such as batch_stats
    optimizer: PyTree
    key: UInt32[Array, "2"]
    step: Int[Array, ""]
    rate_scale: Float[Array, ""]  # lowered when the validation loss reaches a plateau

    def variables(self, trainable: PyTree = None) -> Variables:
        """All of them, with other `trainable` weights if those are given."""
        return merged(self.others, {"params": self.trainable.tree if trainable is None else trainable})

    def draw(self, distribution: Float[Array, "rows"], count: int) -> tuple[PRNGKeyArray, tuple[Array, PRNGKeyArray]]:
        """This step's batch of `count` rows from a cumulative `distribution`: a shared key, the rows and their keys."""
        key = jax.random.fold_in(jax.random.wrap_key_data(self.key, impl="threefry2x32"), self.step)
        draw_key, shared_key, example_key = jax.random.split(key, 3)
        return shared_key, (draw_rows(draw_key, distribution, count), jax.random.split(example_key, count))


class Loss(Protocol):
    """What a method gives the loop. It is a frozen dataclass, so that equal ones share their compiled step."""

    def gradient(self, state: State, data: dict[str, Array], batching: Batching) -> Gradient:
        """This device's part of the gradient of the trainable weights, on a batch that it draws from `data`."""


@dataclasses.dataclass(frozen=True)
class Step:
    """Compile it with `batching.program`, or call it under `pmap` over the batch axis.

    Args:
        loss: What is minimised.
        optimizer: The settings around the algorithm.
        algorithm: `optimizer.maker()`.
        steps: The length of the schedule.
        batching: How a batch is spread over the devices.
        frozen: The submodules whose weights stay as they are.
    """

    loss: Loss
    optimizer: Optimizer
    algorithm: Callable[[Schedule], Transformation]
    steps: int
    batching: Batching
    frozen: tuple[str, ...] = ()

    def _transformation(self) -> Transformation:
        import optax

        clip = [optax.clip_by_global_norm(self.optimizer.clip)] if self.optimizer.clip else []
        return optax.chain(*clip, self.algorithm(self.optimizer.learning_rate(self.steps)))

    def _as_optimized(self, weights: Packed) -> PyTree:
        return weights if self.optimizer.algorithm.entry.options.get("elementwise") else weights.tree

    def start(self, variables: Variables, key: UInt32[Array, "2"]) -> State:
        """The state before the first step, from a model's `variables` and the `key` of its randomness."""
        params = variables["params"]
        trainable = Packed.of({name: part for name, part in params.items() if name not in self.frozen})
        others = variables | {"params": {name: part for name, part in params.items() if name in self.frozen}}
        optimizer = self._transformation().init(self._as_optimized(trainable))
        return State(trainable, others, optimizer, key, jnp.zeros((), jnp.int32), jnp.ones((), jnp.float32))

    def __call__(self, state: State, data: PyTree) -> tuple[State, Packed, Packed]:
        """The next `state`, and this step's metrics and gradient."""
        gradient, (metrics, collections) = self.loss.gradient(state, data, self.batching)
        packed, gradient = self.batching.total((Packed.of(metrics), Packed.of(gradient)))
        updates, optimizer = self._transformation().update(
            self._as_optimized(gradient),
            state.optimizer,
            self._as_optimized(state.trainable),
            value=packed.tree["loss"],
        )
        updates = self._decayed(updates if isinstance(updates, Packed) else Packed.of(updates), state)
        trained = jax.tree.map(lambda weight, update: weight + state.rate_scale * update, state.trainable, updates)
        after = State(
            trained, merged(state.others, collections), optimizer, state.key, state.step + 1, state.rate_scale
        )
        return after, packed, gradient

    def _decayed(self, updates: Packed, state: State) -> Packed:
        settings, weights = self.optimizer, state.trainable
        if not settings.weight_decay or settings.algorithm.takes("weight_decay"):
            return updates
        if settings.decay_mask == "kernels":
            mask = Packed.of(jax.tree.map(jnp.full_like, weights.tree, kernels(weights.tree)))
            weights = jax.tree.map(jnp.multiply, weights, mask)
        decay = settings.weight_decay * settings.learning_rate(self.steps)(state.step)
        return jax.tree.map(lambda update, weight: update - decay * weight, updates, weights)
