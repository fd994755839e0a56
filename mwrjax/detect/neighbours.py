"""Baselines that assume no shape of the healthy rows: nearest neighbours and an isolation forest."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from mwrjax.data.cleaning import Steps
from mwrjax.detect.projection import Smoothed
from mwrjax.signal.trailing import Rows

_KEPT_ROWS = 2048
_TREES, _TREE_ROWS, _DEPTH = 100, 256, 8


def _standardising(steps: Steps) -> dict[str, np.ndarray]:
    spread = steps.values.std(0, dtype=np.float64)
    return {"mean": steps.values.mean(0, dtype="f8").astype("f4"), "spread": np.where(spread, spread, 1).astype("f4")}


def _mean_depth(rows: np.ndarray) -> np.ndarray:
    """That a tree grown in full on so many `rows` would have."""
    return np.where(rows > 2, 2 * (np.log(np.maximum(rows - 1, 1)) + np.euler_gamma - (rows - 1) / rows), rows - 1)


@dataclasses.dataclass(frozen=True)
class NearestNeighbour(Smoothed):
    """The squared distance of the z-scored row from the nearest of up to 2,048 evenly spread healthy rows."""

    def fit(self, steps: Steps) -> PyTree:
        state, kept = _standardising(steps), steps.values[:: -(-len(steps.age) // _KEPT_ROWS)]
        return state | {"rows": (kept - state["mean"]) / state["spread"]}

    def squares(self, state: PyTree, values: Rows) -> Rows:
        z, rows = (values - state["mean"][None]) / state["spread"][None], state["rows"]
        distances = (rows**2).sum(1)[None] - 2 * jnp.matmul(z, rows.T, precision="highest")
        return (z - rows[distances.argmin(1)]) ** 2


@dataclasses.dataclass(frozen=True)
class IsolationForest(Smoothed):
    """scikit-learn's forest of 100 trees, stored as arrays. It names no channel, so blame goes by the z-scores."""

    def fit(self, steps: Steps) -> PyTree:
        from sklearn import ensemble

        rows = min(_TREE_ROWS, len(steps.age))
        forest = ensemble.IsolationForest(n_estimators=_TREES, max_samples=rows, random_state=0).fit(steps.values)
        tables = np.zeros((5, _TREES, 2 * _TREE_ROWS))
        for index, tree in enumerate(estimator.tree_ for estimator in forest.estimators_):
            nodes, is_leaf = np.arange(tree.node_count), tree.children_left < 0
            depth = (tree.compute_node_depths() - 1 + _mean_depth(tree.n_node_samples)) / _mean_depth(np.array(rows))
            left, right = (np.where(is_leaf, nodes, child) for child in (tree.children_left, tree.children_right))
            tables[:, index, nodes] = left, right, tree.feature.clip(0), tree.threshold, depth
        state = dict(zip(("left", "right", "feature"), tables[:3].astype(np.int32), strict=True))
        return state | dict(zip(("split", "depth"), tables[3:].astype(np.float32), strict=True)) | _standardising(steps)

    def squares(self, state: PyTree, values: Rows) -> Rows:
        trees = jnp.arange(_TREES)[None]

        def descend(_: int, node: jax.Array) -> jax.Array:
            below = jnp.take_along_axis(values, state["feature"][trees, node], axis=1) <= state["split"][trees, node]
            return jnp.where(below, state["left"][trees, node], state["right"][trees, node])

        leaves = jax.lax.fori_loop(0, _DEPTH, descend, jnp.zeros((len(values), _TREES), jnp.int32))
        score = 2 ** -state["depth"][trees, leaves].mean(1, keepdims=True)
        shares = ((values - state["mean"][None]) / state["spread"][None]) ** 2 + 1e-6
        return score**2 * shares / shares.sum(1, keepdims=True)
