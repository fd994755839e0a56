"""What the loop minimises in pre-training and in fine-tuning. `data` holds the windows and how to draw them."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from mwrjax.classify.losses import ClassLoss
from mwrjax.ops.batching import Batching, Metrics, over_chunk
from mwrjax.ops.modules import Forward, Variables, merged, mode_of
from mwrjax.signal.augment import Augmenter
from mwrjax.training.step import Gradient, State

OBJECTIVE = "objective"  # the name of its own layers among the classifier's


def _under(name: str, variables: Mapping[str, PyTree]) -> Variables:
    return {collection: {name: tree} for collection, tree in variables.items()}


@dataclasses.dataclass(frozen=True)
class PretrainingLoss:
    """An `objective` on a `batch` of windows. Every device runs it whole, and only the encoder's work is split."""

    forward: Forward
    objective: nn.Module
    batch: int

    def _encoded(
        self, variables: Variables, shared: PRNGKeyArray, tokens: bool, chunk: tuple[Array, PRNGKeyArray]
    ) -> tuple[Array, Variables]:
        output, updated = self.forward.training(variables, chunk[0], shared, chunk[1], sow=tokens)
        sown = updated.pop("intermediates", {}).get("encoder", {}).get("tokens", [output.features[:, None]])
        return sown[-1] if tokens else output.features, updated

    def init(self, key: PRNGKeyArray, window: Array) -> Variables:
        """The objective's own variables from a random `key`, for inputs like this `window`."""

        def encode(windows: Array, tokens: bool = False) -> Array:
            chunk = windows, jax.random.split(key, len(windows))
            shape = jax.eval_shape(lambda: self._encoded(self.forward.init(key, window), key, tokens, chunk)[0])
            return jnp.zeros(shape.shape, shape.dtype)

        windows = jnp.broadcast_to(window, (self.batch, *window.shape))
        return _under(OBJECTIVE, self.objective.init(key, encode, windows, key, **mode_of(self.objective, False)))

    def gradient(self, state: State, data: dict[str, Array], batching: Batching) -> Gradient:
        step_key, (rows, _) = state.draw(data["distribution"], self.batch)
        shared, own_key, dropout_key, encoder_key = jax.random.split(step_key, 4)

        @functools.partial(jax.grad, has_aux=True)
        def gradient(trainable: PyTree) -> tuple[Array, tuple[Metrics, Variables]]:
            variables, calls = state.variables(trainable), itertools.count()

            def encode(windows: Array, tokens: bool = False) -> Array:
                nonlocal variables
                keys = jax.random.split(jax.random.fold_in(encoder_key, next(calls)), len(windows))
                encoded = functools.partial(self._encoded, variables, shared, tokens)
                features, updated = batching.gathered(encoded, (windows, keys))
                variables = merged(variables, updated)
                return features

            own = {collection: tree[OBJECTIVE] for collection, tree in variables.items() if OBJECTIVE in tree}
            inputs, mode = (encode, data["x"][rows], own_key), mode_of(self.objective, True)
            stateful = [collection for collection in own if collection != "params"]
            result, updated = self.objective.apply(
                own, *inputs, rngs={"dropout": dropout_key}, mutable=stateful, **mode
            )
            loss, figures = result if isinstance(result, tuple) else (result, {})
            metrics = {name: jnp.mean(value) / batching.parts for name, value in (figures | {"loss": loss}).items()}
            return metrics["loss"], (metrics, merged(variables, _under(OBJECTIVE, updated)) | {"params": {}})

        return gradient(state.trainable.tree)


@dataclasses.dataclass(frozen=True)
class SupervisedLoss:
    """Towards each window's target: its label or its pseudo-label. Zeros leave only the encoder's own loss.

    Args:
        forward: The classifier.
        loss: Of one window's logits and target.
        augment: Applies the `augmentations`.
        augmentations: Their names.
        batch: The windows in a step.
        train: False keeps the encoder in evaluation mode.
    """

    forward: Forward
    loss: ClassLoss
    augment: Augmenter
    augmentations: tuple[str, ...]
    batch: int
    train: bool = True

    def gradient(self, state: State, data: dict[str, Array], batching: Batching) -> Gradient:
        shared, batch = state.draw(data["distribution"], self.batch)

        def metrics(trainable: PyTree, chunk: tuple[Array, PRNGKeyArray]) -> tuple[Metrics, Variables]:
            rows, keys = chunk
            windows = over_chunk(lambda one: self.augment(self.augmentations, one[1], data["x"][one[0]]), chunk)
            output, updated = self.forward.training(state.variables(trainable), windows, shared, keys, self.train)
            targets = data["target"][rows]
            losses = over_chunk(lambda one: self.loss(*one), (output.logits, targets))
            right = output.logits.argmax(1) == targets.argmax(1)
            if output.penalty is None:
                return {"loss": losses, "accuracy": right}, updated
            known = targets.any(1)
            return {"loss": known * losses + output.penalty, "accuracy": (known & right) / data["targeted"]}, updated

        return batching.mean_gradient(metrics, state.trainable.tree, batch)
