"""Self-attention of the MS-Informer paper, section 2.4.1: full (Eq. 8) and ProbSparse (Eq. 12 and 13)."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from mwrjax.messages import unknown

Tokens = Float[Array, "length width"]
KeySample = Int[Array, "sampled"] | Int[Array, "length sampled"] | None  # shared, per query, or all keys

KEEP = "keep"  # marks small values that are dear to compute, for `jax.checkpoint` to store
KEY_SAMPLES = ("shared", "per_query", "exact")
BRANCH_INIT = nn.initializers.variance_scaling(0.3, "fan_in", "truncated_normal")  # a residual branch starts small


class Projection(NamedTuple):
    kernel: Float[Array, "width heads depth"]
    bias: Float[Array, "heads depth"]

    def __call__(self, x: Float[Array, "rows width"]) -> Float[Array, "rows heads depth"]:
        return jnp.einsum("lw,whd->lhd", x, self.kernel) + self.bias[None]


def sparse_count(length: int, factor: int) -> int:
    """How many keys are sampled, and how many queries are active."""
    return max(1, min(factor * math.ceil(math.log(length)), length))


def sparsity(x: Tokens, query: Projection, key: Projection, sample: KeySample) -> Float[Array, "heads length"]:
    """Eq. 12, up to a positive factor: each query's largest score minus its mean score."""
    if sample is not None and sample.ndim == 2:
        scores = jnp.einsum("lhd,lshd->shl", query(x), key(x)[sample])
    else:  # the few keys go through the query kernel, so that the many queries are never formed
        keys = key(x if sample is None else x[sample])
        scores = jnp.einsum("shw,lw->shl", jnp.einsum("shd,whd->shw", keys, query.kernel), x)
        scores += jnp.einsum("shd,hd->sh", keys, query.bias)[..., None]
    scores = scores.astype(jnp.promote_types(x.dtype, jnp.float32))  # top_k of bfloat16 is a full sort
    return scores.max(0) - scores.sum(0) / len(x)


def attend_from(
    active: Int[Array, "heads active"], x: Tokens, query: Projection, key: Projection
) -> Float[Array, "heads active width"]:
    """Eq. 13 before the value kernel: each active query's weighted mean of the tokens.

    The key bias cancels in the softmax, and the key kernel is applied to the queries in place of the tokens.
    """
    queries = jnp.einsum("huw,whd->hud", x[active], query.kernel) + query.bias[:, None]
    probes = jnp.einsum("hud,whd->huw", queries / math.sqrt(queries.shape[-1]), key.kernel)
    scores = x @ probes.reshape(-1, x.shape[-1]).T  # tokens first: a CPU reduces that axis fastest
    weights = jnp.exp(scores - checkpoint_name(jax.lax.stop_gradient(scores.max(0, keepdims=True)), KEEP))
    total, weighted = checkpoint_name((weights.sum(0), weights.T @ x), KEEP)
    return (weighted / total[:, None]).reshape(probes.shape)


class SelfAttention(nn.Module):
    """Returns `x` plus its attention. The residual is added here because few rows differ from the mean."""

    heads: int = 4
    sparse: bool = True
    key_sample: str = "shared"
    factor: int = 5

    @nn.compact
    def __call__(self, x: Tokens, sample: KeySample = None) -> Tokens:
        length, width = x.shape
        query, key, value = (self._projection(name, width) for name in ("query", "key", "value"))
        out_kernel = self.param("out_kernel", BRANCH_INIT, (width, width))
        out_bias = self.param("out_bias", nn.initializers.zeros, (width,))
        if not self.sparse:
            scores = jnp.einsum("qhd,khd->hkq", query(x) / math.sqrt(width // self.heads), key(x))
            context = jnp.einsum("hkq,khd->qhd", jax.nn.softmax(scores, axis=1), value(x))
            return x + context.reshape(length, width) @ out_kernel + out_bias[None]

        count = sparse_count(length, self.factor)
        sample = self._sample(length, count) if sample is None else sample
        measure = sparsity(*jax.lax.stop_gradient((x, query, key)), sample)
        # Without the barrier, XLA merges the slices below into top_k and then sorts every row in full.
        active = checkpoint_name(jax.lax.optimization_barrier(jax.lax.top_k(measure, count)[1]), KEEP)

        mean = x.mean(0, keepdims=True)  # what every lazy query gets
        y = x + (value(mean).reshape(1, width) @ out_kernel + out_bias[None])
        change = jnp.einsum("huw,whd->hud", attend_from(active, x, query, key) - mean[None], value.kernel)
        change = jnp.einsum("hud,hdw->huw", change, out_kernel.reshape(self.heads, -1, width))
        for rows, update in zip(active, change, strict=True):  # unique rows: the same sum on every call, on a GPU too
            y = y.at[rows].add(update, unique_indices=True)
        return y

    def _projection(self, name: str, width: int) -> Projection:
        kernel = self.param(f"{name}_kernel", nn.initializers.lecun_normal(), (width, width))
        bias = self.param(f"{name}_bias", nn.initializers.zeros, (width,))
        return Projection(kernel.reshape(width, self.heads, -1), bias.reshape(self.heads, -1))

    def _sample(self, length: int, count: int) -> KeySample:
        """Fresh keys in training. In evaluation, golden-ratio steps: fixed, even, and in step with no period."""
        if self.key_sample not in KEY_SAMPLES:
            raise unknown("model.key_sample", self.key_sample, KEY_SAMPLES)
        if self.key_sample == "exact":
            return None
        shape = (count,) if self.key_sample == "shared" else (length, count)
        if self.has_rng("shared"):
            return jax.random.randint(self.make_rng("shared"), shape, 0, length)
        steps = np.arange(math.prod(shape)).reshape(shape) * (math.sqrt(5) - 1) / 2
        return jnp.asarray((steps % 1 * length).astype(np.int32))
