"""One optimisation step as a pure function, for any objective."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, UInt32

from mwrjax.config import Settings
from mwrjax.messages import choose
from mwrjax.training.batching import AXIS, Batching
from mwrjax.training.packing import Packed


class Keys(NamedTuple):
    """Flax's random streams for one example."""

    shared: PRNGKeyArray  # the same for the whole batch
    example: PRNGKeyArray


@dataclasses.dataclass(frozen=True)
class Objective:
    """What a method gives the loop. Subclasses are frozen dataclasses, so equal ones share their compiled step."""

    def draw(self, data: PyTree, key: PRNGKeyArray) -> PyTree:
        """A batch: arrays with one row per example."""
        raise NotImplementedError

    def example(self, params: PyTree, data: PyTree, example: PyTree, keys: Keys, step: Int[Array, ""]) -> Array:
        """One example's loss or, if `joint_loss` is defined, its input to that."""
        raise NotImplementedError

    @property
    def joint_loss(self) -> Callable[[Array], Float[Array, ""]] | None:
        """For a loss that compares the examples of a batch with each other."""
        return None


class State(NamedTuple):
    """Of one model. The loop stacks several along a leading axis of members."""

    trainable: Packed
    frozen: PyTree
    optimizer: optax.OptState
    key: UInt32[Array, "2"]
    step: Int[Array, ""]
    rate_scale: Float[Array, ""]  # lowered when the validation loss reaches a plateau

    @property
    def params(self) -> PyTree:
        return self.frozen | self.trainable.tree


def learning_rate(settings: Settings, steps: int) -> optax.Schedule:
    warm_up = steps // 10
    schedules: dict[str, Callable[[], optax.Schedule]] = {
        "constant": lambda: optax.constant_schedule(settings.rate),
        "cosine": lambda: optax.warmup_cosine_decay_schedule(
            settings.rate / max(warm_up, 1), settings.rate, warm_up, steps
        ),
    }
    return choose("schedule", settings.schedule, schedules)()


def make_optimizer(settings: Settings, steps: int) -> optax.GradientTransformation:
    directions: dict[str, Any] = {
        "adam": optax.scale_by_adam(),
        "sgd": optax.trace(settings.momentum) if settings.momentum else optax.identity(),
    }
    return optax.chain(
        optax.clip_by_global_norm(settings.clip) if settings.clip else optax.identity(),
        choose("optimizer", settings.name, directions),
        optax.add_decayed_weights(settings.weight_decay) if settings.weight_decay else optax.identity(),
        optax.scale_by_learning_rate(learning_rate(settings, steps)),
    )


@dataclasses.dataclass(frozen=True)
class Step:
    """Call it under `shard_map` or `pmap` over the batch axis, with the same state and data on every device."""

    objective: Objective
    optimizer: Settings
    steps: int  # the length of the schedule
    batching: Batching
    frozen: tuple[str, ...] = ()  # top-level parts of the parameters that stay as they are

    def start(self, params: PyTree, key: UInt32[Array, "2"]) -> State:
        trainable = Packed.of({name: part for name, part in params.items() if name not in self.frozen})
        frozen = {name: part for name, part in params.items() if name in self.frozen}
        optimizer = make_optimizer(self.optimizer, self.steps).init(trainable)
        return State(trainable, frozen, optimizer, key, jnp.zeros((), jnp.int32), jnp.ones((), jnp.float32))

    def __call__(self, state: State, data: PyTree) -> tuple[State, Float[Array, ""]]:
        loss, gradient = self._loss_and_gradient(state.trainable.tree, state, data)
        loss, gradient = jax.lax.psum((loss, Packed.of(gradient)), AXIS)
        update = make_optimizer(self.optimizer, self.steps).update
        updates, optimizer = update(gradient, state.optimizer, state.trainable)
        trained = jax.tree.map(lambda weight, update: weight + state.rate_scale * update, state.trainable, updates)
        return state._replace(trainable=trained, optimizer=optimizer, step=state.step + 1), loss

    def _loss_and_gradient(self, trainable: PyTree, state: State, data: PyTree) -> tuple[Float[Array, ""], PyTree]:
        step_key = jax.random.fold_in(jax.random.wrap_key_data(state.key, impl="threefry2x32"), state.step)
        draw_key, shared_key, example_key = jax.random.split(step_key, 3)
        examples = self.objective.draw(data, draw_key)
        batch = examples, jax.random.split(example_key, len(jax.tree.leaves(examples)[0]))

        def output(trainable: PyTree, row: PyTree) -> Array:
            return self.objective.example(state.frozen | trainable, data, row[0], Keys(shared_key, row[1]), state.step)

        joint_loss = self.objective.joint_loss
        if joint_loss is None:
            return self.batching.mean_and_gradient(output, trainable, batch)
        return self.batching.joint_and_gradient(joint_loss, output, trainable, batch)
