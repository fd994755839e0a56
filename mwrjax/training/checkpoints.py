"""Orbax checkpoints of host arrays, which open on any device count. They serve only to resume training."""

import contextlib
import logging
import shutil
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from mwrjax.messages import notice

_KEPT = 2  # the older one takes over if the newer is damaged


@contextlib.contextmanager
def _checkpointer() -> Iterator[Any]:
    import orbax.checkpoint as ocp  # slow to import, and prediction does not need it

    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
    orbax_log = logging.getLogger("absl")  # it logs tracebacks of errors that it also raises
    was_disabled, orbax_log.disabled = orbax_log.disabled, True
    try:
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield checkpointer
    finally:
        orbax_log.disabled = was_disabled


def _pack(leaves: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """One array of bytes: orbax's cost goes by the number of arrays, and a small model has hundreds."""
    content = np.concatenate([np.ascontiguousarray(leaf).reshape(-1).view(np.uint8) for leaf in leaves])
    return {"content": content, "crc32": np.array([zlib.crc32(content.data)], np.uint32)}


def _unpack(stored: dict[str, np.ndarray], like: Sequence[np.ndarray]) -> list[np.ndarray]:
    content, ends = stored["content"], np.cumsum([leaf.nbytes for leaf in like])
    if zlib.crc32(content.data) != stored["crc32"][0] or len(content) != ends[-1]:
        raise ValueError("wrong checksum or size")
    parts = np.split(content, ends[:-1])
    return [part.copy().view(leaf.dtype).reshape(leaf.shape) for part, leaf in zip(parts, like, strict=True)]


def _steps(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdigit())


def save(folder: Path, step: int, state: PyTree) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    packed = _pack(jax.device_get(jax.tree.leaves(state)))
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save((folder / str(step)).absolute(), packed, force=True)
    except ValueError as error:  # how tensorstore reports a full disk
        reason = "the disk is full" if "RESOURCE_EXHAUSTED" in str(error) else str(error)[:200]
        raise OSError(f"Could not write a checkpoint in {folder}: {reason}") from None
    kept = {str(earlier) for earlier in [earlier for earlier in _steps(folder) if earlier <= step][-_KEPT:]}
    for path in folder.iterdir():
        if path.name not in kept:
            shutil.rmtree(path)


def restore(folder: Path, fresh: PyTree) -> tuple[int, PyTree]:
    """The latest sound checkpoint and its step, or 0 and `fresh`."""
    like, structure = jax.tree.flatten(fresh)
    for step in reversed(_steps(folder)):
        try:
            with _checkpointer() as checkpointer:
                stored = checkpointer.restore((folder / str(step)).absolute())
            return step, jax.tree.unflatten(structure, _unpack(stored, like))
        except Exception:  # damage shows as many kinds of error, from several libraries
            notice(f"The checkpoint {folder / str(step)} is damaged: training repeats the steps since the one before.")
    return 0, fresh
