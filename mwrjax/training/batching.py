"""How a function of one example becomes a batch: split over devices, then whole on a GPU or in chunks on a CPU."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from mwrjax import runtime
from mwrjax.models.attention import KEEP

AXIS = "batch"


def device_mesh(local: bool = False) -> Mesh:
    return Mesh(np.array(jax.local_devices() if local else jax.devices()), (AXIS,))


def replicated(tree: PyTree, mesh: Mesh) -> PyTree:
    """A copy on every device. Every host passes the same values."""
    sharding = NamedSharding(mesh, PartitionSpec())
    return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(sharding, np.asarray(leaf)), tree)


def padded_rows(array: np.ndarray, mode: Any = "constant") -> np.ndarray:
    """Rounds the row count up to a bucket, so that data of a similar size reuses the compiled step."""
    bucket = min(1 << max(len(array) - 1, 255).bit_length(), 4096)
    return np.pad(array, [(0, -len(array) % bucket)] + [(0, 0)] * (array.ndim - 1), mode=mode)


def cumulative(weights: Float[np.ndarray, "rows"]) -> Float[np.ndarray, "padded"]:
    """What `draw_rows` draws from."""
    total = np.cumsum(weights, dtype=np.float64)
    return padded_rows((total / total[-1]).astype(np.float32), mode="edge")


def draw_rows(key: PRNGKeyArray, distribution: Float[Array, "rows"], count: int) -> Int[Array, "count"]:
    """One row from each of `count` equal slices of a cumulative distribution: a stratified batch with few repeats."""
    points = (jnp.arange(count) + jax.random.uniform(key, (count,))) / count
    method = "scan" if runtime.on_cpu() else "compare_all"
    return jnp.searchsorted(distribution, jnp.minimum(points, 1 - 1e-7), side="right", method=method)


def row_count(batch: PyTree) -> int:
    return len(jax.tree.leaves(batch)[0])


def _chunks(batch: PyTree, size: int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, size, *leaf.shape[1:]), batch)


def over_chunk(function: Callable[[PyTree], PyTree], chunk: PyTree) -> PyTree:
    """`vmap`, except that a lone example keeps its plain matrix shapes, for which a CPU has the best kernels."""
    if row_count(chunk) > 1:
        return jax.vmap(function)(chunk)
    return jax.tree.map(lambda leaf: leaf[None], function(jax.tree.map(lambda leaf: leaf[0], chunk)))


def _map_chunks(function: Callable[[PyTree], PyTree], batch: PyTree, size: int) -> PyTree:
    if size == row_count(batch):
        return over_chunk(function, batch)
    recomputed = jax.checkpoint(  # recomputing a chunk in cache is faster than fetching its activations from memory
        functools.partial(over_chunk, function),
        policy=jax.checkpoint_policies.save_only_these_names(KEEP),
        prevent_cse=False,
    )
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), jax.lax.map(recomputed, _chunks(batch, size)))


@dataclasses.dataclass(frozen=True)
class Batching:
    """Runs inside `shard_map` or `pmap` over `AXIS`. Every device is given the whole batch and takes its share.

    Both methods return this device's part of the loss and of the gradient: the sums over the devices are the whole.
    """

    cpu_chunk: int = 0  # examples that fit in a core's cache together; 0 is a device's whole share

    def _share(self, batch: PyTree) -> tuple[PyTree, Float[Array, "share"], int]:
        """This device's examples, their weights in the batch's mean (0 for padding), and the chunk size."""
        count = row_count(batch)
        share = -(-count // jax.lax.axis_size(AXIS))
        chunks = -(-share // self.cpu_chunk) if self.cpu_chunk and runtime.on_cpu() else 1
        size = -(-share // chunks)
        rows = jax.lax.axis_index(AXIS) * chunks * size + jnp.arange(chunks * size)
        return jax.tree.map(lambda leaf: leaf[jnp.minimum(rows, count - 1)], batch), (rows < count) / count, size

    def joint_and_gradient(
        self, loss: Callable[[Array], Array], output: Callable[[PyTree, PyTree], Array], params: PyTree, batch: PyTree
    ) -> tuple[Float[Array, ""], PyTree]:
        """For a loss of all examples' outputs. They are gathered first, so the device count does not change it."""
        share, _, size = self._share(batch)

        def of_batch(params: PyTree) -> Array:
            outputs = _map_chunks(functools.partial(output, params), share, size)
            return loss(jax.lax.all_gather(outputs, AXIS, tiled=True)[: row_count(batch)]) / jax.lax.axis_size(AXIS)

        return jax.value_and_grad(of_batch)(params)

    def mean_and_gradient(
        self, loss: Callable[[PyTree, PyTree], Array], params: PyTree, batch: PyTree
    ) -> tuple[Float[Array, ""], PyTree]:
        """For a loss that is a mean over examples. Each chunk is differentiated at once, and nothing is recomputed."""
        share, weights, size = self._share(batch)

        @jax.value_and_grad
        def of_chunk(params: PyTree, chunk: PyTree, weights: Array) -> Array:
            return jnp.sum(weights * over_chunk(functools.partial(loss, params), chunk))

        def accumulate(total: PyTree, chunk: PyTree) -> tuple[PyTree, None]:
            return jax.tree.map(jnp.add, total, of_chunk(params, *chunk)), None

        if size == len(weights):
            return of_chunk(params, share, weights)
        zero = jax.tree.map(jnp.zeros_like, (weights[0], params))
        return jax.lax.scan(accumulate, zero, _chunks((share, weights), size))[0]


def over_members(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Maps over independent models: all at once to fill a GPU, and one after another to stay in a CPU's cache."""
    if runtime.on_cpu() and row_count(arguments) > 1:
        return jax.lax.map(lambda member: function(*member), arguments)
    return over_chunk(lambda member: function(*member), arguments)
