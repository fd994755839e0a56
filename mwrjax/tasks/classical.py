"""Classifiers from scikit-learn and aeon, for comparison. They use only the labelled windows, and store no model."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from mwrjax import runtime
from mwrjax.config import Settings
from mwrjax.data.sources import UNLABELLED
from mwrjax.messages import UserError, choose, collected_notices, import_extra
from mwrjax.signal.features import FEATURE_NAMES
from mwrjax.tasks import transforms
from mwrjax.tasks.classify.metrics import class_figures
from mwrjax.tasks.classify.parts import Parts
from mwrjax.tasks.classify.run import data_facts, read_parts
from mwrjax.tasks.inputs import Inputs
from mwrjax.training import run_folder
from mwrjax.training.journal import FolderJournal

_FOLDS = 10
_GRID = 120


def _estimator(name: str, seed: int) -> Any:
    """The settings of the 1D-CNN paper's section 4.3. It does not give the neighbour count; MATLAB's default is 1."""
    from sklearn import discriminant_analysis, ensemble, naive_bayes, neighbors, pipeline, preprocessing, svm, tree

    if name == "minirocket":
        aeon = import_extra("aeon.classification.convolution_based", "benchmark")
        return aeon.MiniRocketClassifier(random_state=seed, n_jobs=runtime.cores())
    makers: dict[str, Callable[[], Any]] = {
        "naive_bayes": naive_bayes.GaussianNB,
        "svm": lambda: svm.SVC(kernel="rbf", tol=1e-3),
        "knn": lambda: neighbors.KNeighborsClassifier(1, algorithm="brute"),
        "decision_tree": lambda: tree.DecisionTreeClassifier(
            max_leaf_nodes=600, min_samples_split=10, random_state=seed
        ),
        "discriminant": discriminant_analysis.LinearDiscriminantAnalysis,
        "ensemble": lambda: ensemble.BaggingClassifier(n_estimators=100, random_state=seed),
    }
    return pipeline.make_pipeline(preprocessing.StandardScaler(), choose("classical model", name, makers)())


def _inputs(name: str, x: Float[np.ndarray, "windows length channels"]) -> np.ndarray:
    """MiniRocket reads the samples, channels first, and the others read the ten features of each channel."""
    x = x.transpose(0, 2, 1)
    return x if name == "minirocket" else transforms.features(np.concatenate(x)).reshape(len(x), -1).astype(float)


def _decision_surface(estimator: Any, x: Float[np.ndarray, "windows features"], y: np.ndarray) -> dict[str, np.ndarray]:
    """Of the classifier refitted on the two features that best separate the training classes."""
    from sklearn.feature_selection import f_classif

    merit = np.nan_to_num(f_classif(x, y)[0], posinf=0)
    first = merit.argmax()
    pair = [first, np.argmax(merit * (1 - np.nan_to_num(np.corrcoef(x.T)[first], nan=1) ** 2))]
    low, high = np.quantile(x[:, pair], [0.005, 0.995], axis=0)
    grid = np.stack(np.meshgrid(*np.linspace(low, high, _GRID).T), axis=-1).reshape(-1, 2)
    shown = slice(None, None, -(-len(y) // 400))
    return {
        "surface": estimator.fit(x[:, pair], y).predict(grid).reshape(_GRID, _GRID),
        "extent": np.stack([low, high], axis=1).ravel(),
        "axes": np.array([FEATURE_NAMES[index % len(FEATURE_NAMES)] for index in pair]),
        "points": x[shown][:, pair],
        "point_labels": y[shown],
    }


def fit_classical(config: Settings, parts: Parts) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    from sklearn.model_selection import cross_val_score

    if parts.test is None:
        raise UserError(
            "A classical classifier is only for comparison and needs test windows: give more labelled data."
        )
    train, classes, name = parts.train.take(parts.train.y != UNLABELLED), parts.signature.classes, config.model.name
    x, x_test = _inputs(name, train.x), _inputs(name, parts.test.x)
    estimator, started = _estimator(name, config.seed), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):  # the duration is a constant feature
        predicted = estimator.fit(x, train.y).predict(x_test)
        results = class_figures(np.eye(len(classes))[predicted], parts.test.y, classes)
        results["seconds"] = time.perf_counter() - started
        if name == "minirocket":
            return results, {}
        if (folds := min(_FOLDS, np.bincount(train.y).min())) > 1:
            results["cross_validation_accuracy"] = cross_val_score(estimator, x, train.y, cv=folds).mean()
        return results, _decision_surface(estimator, x, train.y)


def train_classical(config: Settings, inputs: Inputs, journal: FolderJournal) -> dict[str, Any]:
    with collected_notices() as notices:
        parts = read_parts(config, inputs)
    with run_folder.claimed(journal.folder, config, parts.fingerprint()):
        results, evidence = fit_classical(config, parts)
        return run_folder.save_results(journal.folder, results | data_facts(parts) | {"notices": notices}, evidence)
