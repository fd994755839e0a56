"""What the training loop minimises for a classifier. `data` holds the windows and a distribution to draw them from."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from mwrjax.config import Settings
from mwrjax.messages import choose
from mwrjax.models.building import apply
from mwrjax.models.classifier import Classifier
from mwrjax.models.losses import CLASS_LOSSES, nt_xent
from mwrjax.signal.augment import compose, pairing
from mwrjax.training.batching import draw_rows
from mwrjax.training.step import Keys, Objective


@dataclasses.dataclass(frozen=True)
class Contrastive(Objective):
    """Pre-training: two augmented views of a window should agree with each other, and with no other window."""

    model: Classifier
    settings: Settings
    strengths: Settings
    precision: str

    def draw(self, data: PyTree, key: PRNGKeyArray) -> PyTree:
        rows = draw_rows(key, data["distribution"], self.settings.batch)
        return jnp.repeat(rows, 2), jnp.tile(jnp.arange(2), len(rows))

    def example(self, params: PyTree, data: PyTree, example: PyTree, keys: Keys, step: Int[Array, ""]) -> Array:
        row, view = example
        views = [compose(names, self.strengths.to_dict()) for names in pairing(self.settings.pairing)]
        window = jax.lax.switch(view, views, keys.example, data["x"][row])
        return apply(self.model, params, window, self.precision, keys._asdict()).projection

    @property
    def joint_loss(self) -> Callable[[Array], Array]:
        return functools.partial(nt_xent, temperature=self.settings.temperature)


@dataclasses.dataclass(frozen=True)
class Supervised(Objective):
    """Fine-tuning towards each window's target: its label, a pseudo-label, or zeros for neither."""

    model: Classifier
    settings: Settings
    augmentations: tuple[str, ...]
    strengths: Settings
    precision: str

    def draw(self, data: PyTree, key: PRNGKeyArray) -> PyTree:
        return draw_rows(key, data["distribution"], self.settings.batch)

    def example(self, params: PyTree, data: PyTree, example: PyTree, keys: Keys, step: Int[Array, ""]) -> Array:
        window = compose(self.augmentations, self.strengths.to_dict())(keys.example, data["x"][example])
        output = apply(self.model, params, window, self.precision, keys._asdict())
        loss = choose("finetune.loss", self.settings.loss, CLASS_LOSSES)
        return loss(output.logits, data["target"][example]) + output.penalty
