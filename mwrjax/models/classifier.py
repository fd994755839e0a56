"""Any encoder with a class head and a projection head."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from mwrjax.config import Settings
from mwrjax.models.baselines.classifiers import CNN, HCAE, StackedLSTM
from mwrjax.models.building import build
from mwrjax.models.cnn1d import CNN1D
from mwrjax.models.ms_informer import MSInformer

ENCODERS: dict[str, type[nn.Module]] = {
    "ms_informer": MSInformer,
    "cnn1d": CNN1D,
    "cnn": CNN,
    "lstm": StackedLSTM,
    "hcae": HCAE,
}


def register_encoder(name: str, encoder: type[nn.Module]) -> None:
    """Lets `model.name` choose a module that maps one window (length x channels) to a vector."""
    ENCODERS[name] = encoder


class Output(NamedTuple):
    logits: Float[Array, "classes"]
    embedding: Float[Array, "embedding"]  # the class head's last hidden layer
    projection: Float[Array, "projection"]
    penalty: Float[Array, ""]  # a loss of the encoder's own


class MLP(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "... features"]) -> tuple[Array, Array]:
        """The output, and the last layer's input before its activation."""
        for index, width in enumerate(self.widths):
            before = x
            x = nn.Dense(width)(nn.gelu(x) if index else x)
        return x, before


class RelationHead(nn.Module):
    """RelaNet's head: a small network scores the window against a learned prototype of each class."""

    classes: int

    @nn.compact
    def __call__(self, x: Float[Array, "features"]) -> tuple[Float[Array, "classes"], Float[Array, "features"]]:
        prototypes = self.param("prototypes", nn.initializers.normal(1.0), (self.classes, len(x)))
        pairs = jnp.concatenate([prototypes * x[None], jnp.abs(prototypes - x[None])], axis=-1)
        return MLP((64, 1))(pairs)[0][:, 0], x


class Classifier(nn.Module):
    """XLA drops whichever head a caller does not read."""

    encoder: nn.Module
    classes: int
    heads: Settings

    @nn.compact
    def __call__(self, window: Float[Array, "length channels"]) -> Output:
        encoded = self.encoder(window)
        features, penalty = encoded if isinstance(encoded, tuple) else (encoded, jnp.zeros(()))
        head = (
            RelationHead(self.classes, name="head")
            if self.heads.relation
            else MLP((*self.heads.hidden, self.classes), name="head")
        )
        return Output(*head(features), MLP(self.heads.projection, name="projection")(features)[0], penalty)


def build_classifier(config: Settings, classes: int) -> Classifier:
    return Classifier(build(ENCODERS, config.model), max(classes, 1), config.head)
