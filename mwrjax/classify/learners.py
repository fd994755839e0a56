"""Two cheap classifiers of features. Each is a few arrays, and scores new rows with NumPy alone."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from mwrjax.signal.summaries import Features

Labels = Int[np.ndarray, "windows"]
Weights = Float[np.ndarray, "windows"]
Scores = Float[np.ndarray, "windows classes"]  # logits, up to a temperature

_LEAST_VARIANCE = 0.01
_TRIED_SHARE, _MOST_TRIED = 0.1, 400  # of the features, at each split
_UNSEEN_VOTES = 0.02


class Discriminant(NamedTuple):
    """Linear discriminant analysis with equal priors."""

    directions: Float[np.ndarray, "classes features"]
    offsets: Float[np.ndarray, "classes"]

    @classmethod
    def fit(cls, x: Features, y: Labels, weights: Weights, classes: int, shrinkage: float, standardise: bool) -> Self:
        """Rows without weight only help to give the scores a spread of 1, so that one temperature suits every fit."""
        centre, spread = x.mean(0, dtype=float), x.std(0, dtype=float) + 1e-6 if standardise else 1.0
        rows, y, weights = (x[weights > 0] - centre) / spread, y[weights > 0], weights[weights > 0] / weights.sum()
        members = (y == np.arange(classes)[:, None]) * weights
        means = members @ rows / members.sum(1, keepdims=True).clip(1e-30)
        rest = (rows - means[y]) * np.sqrt((1 - shrinkage) * weights)[:, None]
        ridge = shrinkage * (np.sum(rest**2) / (1 - shrinkage) / x.shape[1] + _LEAST_VARIANCE) + 1e-12
        if len(rest) < x.shape[1]:  # Woodbury's identity gives the smaller system
            directions = means - np.linalg.solve(rest @ rest.T + ridge * np.eye(len(rest)), rest @ means.T).T @ rest
        else:
            directions = np.linalg.solve(rest.T @ rest + ridge * np.eye(x.shape[1]), means.T).T
        found = cls(directions / spread, -np.sum(directions * (means / 2 + centre / spread), axis=1))
        size = np.sqrt((x @ found.directions.T + found.offsets).var(1).mean()) or 1.0
        return cls(found.directions / size, found.offsets / size)

    def scores(self, x: Features) -> Scores:
        return np.einsum("wf,cf->wc", x, self.directions) + self.offsets  # BLAS would round by the number of rows


class Forest(NamedTuple):
    """Extremely randomised trees, with all their nodes in one table. A leaf is its own child."""

    roots: Int[np.ndarray, "trees"]
    feature: Int[np.ndarray, "nodes"]
    threshold: Float[np.ndarray, "nodes"]
    children: Int[np.ndarray, "nodes 2"]
    label: Int[np.ndarray, "nodes"]
    classes: Int[np.ndarray, ""]

    @classmethod
    def fit(cls, x: Features, y: Labels, weights: Weights, classes: int, trees: int) -> Self:
        from sklearn.ensemble import ExtraTreesClassifier

        tried, used = int(np.clip(_TRIED_SHARE * x.shape[1], 1, _MOST_TRIED)), weights > 0
        forest = ExtraTreesClassifier(trees, criterion="entropy", max_features=tried, random_state=0).fit(
            np.asfortranarray(x[used]), y[used], weights[used]
        )
        grown = [each.tree_ for each in forest.estimators_]
        sizes = [tree.node_count for tree in grown]
        roots = np.cumsum([0, *sizes[:-1]])
        children = np.concatenate([np.stack([tree.children_left, tree.children_right], axis=1) for tree in grown])
        return cls(
            roots,
            np.concatenate([tree.feature for tree in grown]).clip(0),
            np.concatenate([tree.threshold for tree in grown]),
            np.where(children < 0, np.arange(len(children))[:, None], children + np.repeat(roots, sizes)[:, None]),
            forest.classes_[np.concatenate([tree.value[:, 0].argmax(1) for tree in grown])],
            np.array(classes),
        )

    def scores(self, x: Features) -> Scores:
        rows, before, nodes = np.arange(len(x))[:, None], None, np.tile(self.roots, (len(x), 1))
        while before is None or (nodes != before).any():
            right = x[rows, self.feature[nodes]] > self.threshold[nodes]
            before, nodes = nodes, self.children[nodes, right.view(np.int8)]
        votes = np.bincount((rows * self.classes + self.label[nodes]).ravel(), minlength=len(x) * int(self.classes))
        return np.log(votes.reshape(len(x), -1) / len(self.roots) + _UNSEEN_VOTES)
