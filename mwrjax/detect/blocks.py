"""Running a function of the recent past over any number of steps."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from mwrjax.data.cleaning import Steps
from mwrjax.ops.inference import map_rows
from mwrjax.signal.trailing import Rows

Age = Int[Array, "rows"]
Scored = tuple[Float[np.ndarray, "steps"], Float[np.ndarray, "steps channels"]]  # the score, and each channel's blame

_BLOCK = 2048


def over_steps(
    function: Callable[[PyTree, tuple[Rows, Age]], PyTree], state: PyTree, steps: Steps, history: int
) -> PyTree:
    """Applies a function of the last `history` steps to every step, in overlapping blocks of one size."""
    count = len(steps.age)
    rows = np.arange(-(-count // _BLOCK))[:, None] * _BLOCK + np.arange(-history, _BLOCK)
    blocks = (
        steps.values.take(rows, axis=0, mode="clip"),
        np.minimum(steps.age.take(rows, mode="clip"), rows.clip(0)).astype(np.int32),
    )
    outputs = map_rows(function, state, blocks, cpu_chunk=1, gpu_chunk=64)
    return tuple(output[:, history:].reshape(-1, *output.shape[2:])[:count] for output in outputs)
