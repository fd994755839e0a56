"""Applying a function of one row to any number of host rows, on all of this host's devices."""

import dataclasses
import functools
import inspect
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int, PyTree

from mwrjax import runtime
from mwrjax.training.batching import AXIS, device_mesh, over_chunk, row_count

RowFunction = Callable[[PyTree, PyTree], PyTree]  # of the constants and one row

_CPU_BLOCK_BYTES = 1 << 19  # of rows for each device in one call
_CALLS_IN_FLIGHT = 4  # fetching a little late keeps the devices busy and their memory bounded


def on_local_devices(tree: PyTree) -> PyTree:
    """A copy on each of this host's devices. A tree that is there already costs nothing."""
    if all(isinstance(leaf, jax.Array) and leaf.committed for leaf in jax.tree.leaves(tree)):
        return tree
    return jax.device_put(tree, NamedSharding(device_mesh(local=True), PartitionSpec()))


@functools.lru_cache(maxsize=64)
def _compiled(function: RowFunction, chunk: int, mesh: Mesh) -> Callable[..., PyTree]:
    """Each device works through its first `chunks` chunks. That count is data, so a new input size compiles nothing."""
    of_chunk = jax.jit(lambda constants, rows: over_chunk(functools.partial(function, constants), rows))

    def on_device(constants: PyTree, chunks: Int[Array, ""], rows: PyTree) -> PyTree:
        def outputs_of(index: Array | int) -> PyTree:
            return of_chunk(
                constants, jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, index * chunk, chunk), rows)
            )

        def store(index: Array, outputs: PyTree) -> PyTree:
            update = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=index * chunk, axis=0)
            return jax.tree.map(update, outputs, outputs_of(index))

        if row_count(rows) == chunk:
            return outputs_of(0)
        shapes = jax.eval_shape(outputs_of, 0)
        return jax.lax.fori_loop(
            0, chunks, store, jax.tree.map(lambda s: jnp.zeros((row_count(rows), *s.shape[1:]), s.dtype), shapes)
        )

    whole, split = PartitionSpec(), PartitionSpec(AXIS)
    return runtime.jit(
        jax.shard_map(on_device, mesh=mesh, in_specs=(whole, whole, split), out_specs=split, check_vma=False)
    )


@dataclasses.dataclass(frozen=True)
class _Method:
    """A bound method that equals another when their objects are equal. Python's own need the very same object."""

    function: Callable[..., PyTree]
    owner: object

    def __call__(self, constants: PyTree, row: PyTree) -> PyTree:
        return self.function(self.owner, constants, row)


def map_rows(function: RowFunction, constants: PyTree, rows: PyTree, cpu_chunk: int, gpu_chunk: int = 256) -> PyTree:
    """`function` must be hashable. Returns host arrays.

    Rows always pass in chunks of one size, so a row's result does not depend on what else is in the input.
    """
    mesh, count, constants = device_mesh(local=True), row_count(rows), on_local_devices(constants)
    chunk = share = cpu_chunk if runtime.on_cpu() else gpu_chunk
    if runtime.on_cpu():
        share *= int(
            np.clip(_CPU_BLOCK_BYTES // (chunk * sum(leaf[0].nbytes for leaf in jax.tree.leaves(rows))), 1, 128)
        )
    if inspect.ismethod(function):
        function = _Method(function.__func__, function.__self__)
    compiled, block = _compiled(function, chunk, mesh), share * mesh.size

    def launch(start: int) -> tuple[PyTree, slice | np.ndarray]:
        """The outputs, and where this block's rows are in them. A last, short block is spread over the devices."""
        if (left := count - start) >= block:
            return compiled(
                constants, share // chunk, jax.tree.map(lambda leaf: leaf[start : start + block], rows)
            ), slice(None)
        chunks = -(-left // (chunk * mesh.size))
        places = np.arange(left) // (chunks * chunk) * share + np.arange(left) % (chunks * chunk)
        sources = np.full(block, start)
        sources[places] = np.arange(start, count)
        return compiled(constants, chunks, jax.tree.map(lambda leaf: leaf[sources], rows)), places

    def fetch(outputs: PyTree, places: slice | np.ndarray) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[places], jax.device_get(outputs))

    finished, running = [], []
    for start in range(0, count, block):
        running.append(launch(start))
        if len(running) > _CALLS_IN_FLIGHT:
            finished.append(fetch(*running.pop(0)))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *finished, *(fetch(*call) for call in running))
