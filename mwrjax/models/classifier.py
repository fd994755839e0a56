"""Any encoder with a class head."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from mwrjax.messages import UserError
from mwrjax.ops.modules import any_batch, mode_of


class Output(NamedTuple):
    """What a `Classifier` gives.

    Args:
        logits: One for each class.
        embedding: The class head's last hidden layer.
        features: The encoder's output.
        penalty: A loss of the encoder's own, if it has one.
    """

    logits: Float[Array, "*batch classes"]
    embedding: Float[Array, "*batch embedding"]
    features: Float[Array, "*batch features"]
    penalty: Float[Array, "..."] | None


class MLP(nn.Module):
    """Dense layers of these `widths`, with GELU between them."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "... features"]) -> tuple[Array, Array]:
        """The output, and the last layer's input before its activation."""
        for index, width in enumerate(self.widths):
            before = x
            x = nn.Dense(width)(nn.gelu(x) if index else x)
        return x, before


class RelationHead(nn.Module):
    """RelaNet's head: a small network scores the window against a learned prototype of each of the `classes`."""

    classes: int

    @nn.compact
    @any_batch(ndim=1)
    def __call__(self, x: Float[Array, "features"]) -> tuple[Float[Array, "classes"], Float[Array, "features"]]:
        prototypes = self.param("prototypes", nn.initializers.normal(1.0), (self.classes, len(x)))
        pairs = jnp.concatenate([prototypes * x[None], jnp.abs(prototypes - x[None])], axis=-1)
        return MLP((64, 1))(pairs)[0][:, 0], x


class Classifier(nn.Module):
    """Maps a window (length x channels), or a batch of them, to an `Output`.

    Args:
        encoder: Gives a vector for a window, or that and a loss of its own.
        classes: How many logits there are.
        hidden: The widths of the head's hidden layers.
        relation: RelaNet's head takes the place of those layers.
        batched: The encoder takes a batch, and not one window.
    """

    encoder: nn.Module
    classes: int
    hidden: tuple[int, ...] = ()
    relation: bool = False
    batched: bool = False

    @any_batch(ndim=2)
    def _each(self, window: Float[Array, "length channels"], train: bool) -> Array | tuple[Array, Array]:
        return self.encoder(window, **mode_of(self.encoder, train))

    @nn.compact
    def __call__(self, x: Float[ArrayLike, "*batch length channels"], train: bool = False) -> Output:
        x = jnp.asarray(x)
        batch = x.shape[:-2]
        if self.batched:
            encoded = self.encoder(x.reshape(-1, *x.shape[-2:]), **mode_of(self.encoder, train))
        else:
            encoded = self._each(x, train)
        features, penalty = encoded if isinstance(encoded, tuple) else (encoded, None)
        if features.ndim != 1 + (self.batched or len(batch)):
            raise UserError(f"The encoder gives an array of shape {features.shape}: pool it to a vector for a window.")
        features = features.reshape(*batch, -1)
        head = (
            RelationHead(self.classes, name="head") if self.relation else MLP((*self.hidden, self.classes), name="head")
        )
        logits, embedding = head(features)
        return Output(logits, embedding, features, penalty)
