"""The scikit-learn face: thin over the code that the commands run. Call `mwrjax.setup()` first for their speed."""

import dataclasses
import os
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Float
from ml_collections import ConfigDict
from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from mwrjax.config import Settings
from mwrjax.config.loading import resolved
from mwrjax.data import feeds, limits, tables, telemetry
from mwrjax.data.names import find_name
from mwrjax.data.options import ReadOptions
from mwrjax.data.sources import Source, window_source
from mwrjax.messages import UserError, collected_notices
from mwrjax.signal.features import FEATURE_NAMES
from mwrjax.tasks import transforms
from mwrjax.tasks.classify import run as classify
from mwrjax.tasks.classify.conditioning import cut_windows
from mwrjax.tasks.classify.fitting import fit_classifier
from mwrjax.tasks.classify.parts import make_parts
from mwrjax.tasks.classify.trained import Prediction, load_classifier
from mwrjax.tasks.detect import scoring
from mwrjax.tasks.detect import training as detect
from mwrjax.tasks.detect.detector import fit_detector, load_detector
from mwrjax.training import run_folder
from mwrjax.training.journal import Journal, read_metrics, write_metrics

ArrayLike = Any  # whatever scikit-learn can validate: arrays, lists and DataFrames

_FLOATS = [np.float64, np.float32]


@dataclasses.dataclass(eq=False, repr=False)
class _Run(BaseEstimator):
    """An estimator whose fitted state is a run folder's content."""

    config: str | ConfigDict
    _: dataclasses.KW_ONLY
    overrides: dict[str, Any] | None = None
    random_state: int | None = 0

    def _settings(self, named: dict[str, Any]) -> Settings:
        given = {key: value for key, value in (named | {"seed": self.random_state}).items() if value is not None}
        return resolved(self.config, given | (self.overrides or {}))

    def _keep(
        self, model: Any, assessed: tuple[dict, dict], history: list[dict], fingerprint: str, notices: list[str]
    ) -> Self:
        self.model_, self.history_, self._fingerprint = model, history, fingerprint
        self._results, self._evidence = assessed[0] | {"notices": notices}, assessed[1]
        return self

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a run folder that the commands open."""
        check_is_fitted(self)
        with run_folder.claimed(path := Path(folder), self.model_.config, self._fingerprint):
            self.model_.save(path)
            write_metrics(path, self.history_)
            run_folder.save_results(path, self._results, self._evidence)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _WindowClassifier(ClassifierMixin, TransformerMixin, _Run):
    """`X` is windows x samples, or windows x samples x channels. A label of -1 means unlabelled."""

    steps: int | None = None
    learning_rate: float | None = None
    pretrained: str | None = None

    def _source(self, X: np.ndarray, labels: list[str] | None = None, **facts: Any) -> Source:
        if X.ndim == 2 and X.shape[1] < limits.SHORTEST_WINDOW:  # scikit-learn's own tables are this narrow
            X = np.pad(X, ((0, 0), (0, limits.SHORTEST_WINDOW - X.shape[1])))
        return window_source("X", X, labels, **facts)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        X, y = validate_data(
            self, X, y, validate_separately=({"allow_nd": True, "dtype": _FLOATS}, {"ensure_2d": False, "dtype": None})
        )
        y = column_or_1d(y, warn=True)
        unlabelled = np.isin(y.astype(str), ["-1", "-1.0"])
        check_classification_targets(y[~unlabelled])
        self.classes_ = np.unique(y[~unlabelled])
        if len(self.classes_) == 1:
            raise UserError("y has only one class: label at least two.")
        config = self._settings(
            {"finetune.steps": self.steps, "finetune.optimizer.rate": self.learning_rate, "data.test_share": 0.0}
        )
        names = tuple(self.classes_.astype(str).tolist())
        source = self._source(X, np.where(unlabelled, "", y.astype(str)).tolist(), class_order=names)
        with collected_notices() as notices:
            parts, journal = make_parts([source], [], config), Journal()
        pretrained = load_classifier(Path(self.pretrained)).params if self.pretrained else None
        trained = fit_classifier(config, parts, journal, pretrained)
        self._columns = [find_name(name, parts.signature.classes, "y has no class") for name in names]
        return self._keep(trained, classify.assess(trained, parts), journal.records, parts.fingerprint(), notices)

    def _prediction(self, X: ArrayLike) -> Prediction:
        check_is_fitted(self)
        source = self._source(validate_data(self, X, allow_nd=True, dtype=_FLOATS, reset=False))
        facts = self.model_.signature
        if source.samples.shape[2] != facts.channel_count:
            raise UserError(f"X has {source.samples.shape[2]} channel(s) where {facts.channel_count} are needed.")
        return self.model_.predict(cut_windows([source], self.model_.config.signal, facts.window, 0, None).x)

    def predict_proba(self, X: ArrayLike) -> Float[np.ndarray, "windows classes"]:
        """Nearly uniform for an unfamiliar window."""
        probabilities = self._prediction(X).probabilities[:, self._columns].astype(float)
        self.model_.require_finetuned()
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def transform(self, X: ArrayLike) -> Float[np.ndarray, "windows embedding"]:
        return self._prediction(X).embedding

    def unfamiliar(self, X: ArrayLike) -> np.ndarray:
        """True for each window that is unlike all training data."""
        return self._prediction(X).unfamiliar

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array, tags.transformer_tags.preserves_dtype = True, ["float32"]
        tags.classifier_tags.poor_score = True  # on scikit-learn's tables of a few unordered features
        return tags


@dataclasses.dataclass(eq=False, repr=False)
class MSInformerClassifier(_WindowClassifier):
    """`steps` and `learning_rate` are the fine-tuning's, and `overrides` sets any other config key."""

    config: str | ConfigDict = "ms_informer"


@dataclasses.dataclass(eq=False, repr=False)
class CNN1DClassifier(_WindowClassifier):
    """`steps` and `learning_rate` are the training's, and `overrides` sets any other config key."""

    config: str | ConfigDict = "cnn1d"


@dataclasses.dataclass(eq=False, repr=False)
class CCLADetector(OutlierMixin, _Run):
    """`X` is rows x channels in time order. A DataFrame's channels are matched by name, and its times are used."""

    config: str | ConfigDict = "ccla"
    false_rate: float | None = dataclasses.field(default=None, kw_only=True)

    def _feed(self, X: ArrayLike, trained: tuple[str, ...] = ()) -> telemetry.Feed:
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            if not trained:
                validate_data(self, X, skip_check_array=True)
            frame = X.reset_index(names="timestamp") if isinstance(X.index, pd.DatetimeIndex) else X
            table = tables.arrow_table("X", pa.Table.from_pandas(frame, preserve_index=False))
            return feeds.feed_of("X", lambda: iter([table]), ReadOptions(), trained)
        if trained and not trained[0].isdecimal():
            raise UserError("The detector matches channels by name: pass a DataFrame.")
        values = validate_data(
            self,
            X,
            dtype=float,
            ensure_all_finite="allow-nan",
            ensure_min_features=1 if trained else 2,
            ensure_min_samples=1 if trained else 2,
            reset=not trained,
        )
        return telemetry.array_feed("X", [str(index) for index in range(values.shape[1])], values, "none")

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """On healthy rows."""
        config, journal = self._settings({"alarm.false_rate": self.false_rate}), Journal()
        with collected_notices() as notices:
            rows, reference = telemetry.load(feed := self._feed(X))
        detector, held_out = fit_detector(config, rows, feed.channels, reference, feed.clock != "none", journal)
        self.offset_ = -detector.threshold
        return self._keep(
            detector,
            detect.assess(detector, rows, held_out),
            journal.records,
            run_folder.fingerprint([reference, rows.values]),
            notices,
        )

    def detect(self, X: ArrayLike) -> pd.DataFrame:
        """The table that `mwrjax detect` writes as scores.csv."""
        check_is_fitted(self)
        feed = self._feed(X, self.model_.cleaning.channels)
        return scoring.score_table(self.model_, feed).to_pandas()

    def score_samples(self, X: ArrayLike) -> Float[np.ndarray, "rows"]:
        """Minus the anomaly score. A row without enough history counts as normal; `detect` tells those apart."""
        table = self.detect(X)
        return -table["score"].set_axis(table["row"]).reindex(range(np.asarray(X).shape[0])).fillna(0).to_numpy(float)

    def decision_function(self, X: ArrayLike) -> Float[np.ndarray, "rows"]:
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """-1 for an alarm, and otherwise 1."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def load(folder: str | os.PathLike[str]) -> _Run:
    """The fitted estimator of a run folder. Its `config` is the run's, so a clone trains the same recipe."""
    config = run_folder.read_config(path := Path(folder))
    estimator: Any
    if config.task == "detect":
        model: Any = load_detector(path)
        estimator = CCLADetector(ConfigDict(config.to_dict()), random_state=config.seed)
        estimator.offset_, estimator.n_features_in_ = -model.threshold, len(model.cleaning.channels)
    else:
        model = load_classifier(path)
        kind = CNN1DClassifier if config.model.name == "cnn1d" else MSInformerClassifier
        estimator = kind(ConfigDict(config.to_dict()), random_state=config.seed)
        names = np.array(model.signature.classes)
        labels = names.astype(int) if all(name.isdecimal() and name == str(int(name)) for name in names) else names
        estimator.classes_, estimator._columns = np.sort(labels), np.argsort(labels)
    results, evidence = run_folder.load_results(path)
    return estimator._keep(
        model, (results, evidence), read_metrics(path), run_folder.fingerprint([str(results)]), results["notices"]
    )


class _Stateless(TransformerMixin, BaseEstimator):
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        validate_data(self, X, dtype=_FLOATS)
        return self

    def _checked(self, X: ArrayLike) -> np.ndarray:
        return validate_data(self, X, dtype=_FLOATS, reset=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.transformer_tags.preserves_dtype = False, ["float32"]
        return tags


class WaveletDenoiser(_Stateless):
    """Denoises each row. `output` is "denoised", "residual" or "derivative"."""

    def __init__(self, wavelet: str = "haar", level: int = 12, output: str = "denoised") -> None:
        self.wavelet, self.level, self.output = wavelet, level, output

    def transform(self, X: ArrayLike) -> Float[np.ndarray, "windows samples"]:
        return transforms.denoised(self._checked(X), self.output, self.wavelet, self.level)


class TenFeatures(_Stateless):
    """The 1D-CNN paper's ten features of each row."""

    def __init__(self, rate_hz: float = 1.0) -> None:
        self.rate_hz = rate_hz

    def transform(self, X: ArrayLike) -> Float[np.ndarray, "windows 10"]:
        return transforms.features(self._checked(X), self.rate_hz)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array(FEATURE_NAMES, object)


class MSCM(_Stateless):
    """For each row, the flattened matrices (channels x channels x matrices) of the `window` rows that end in it.

    They are computed at every `hop`-th row and held in between. The first row stands in for those before it.
    """

    def __init__(
        self, window: int = 200, hop: int = 1, matrices: tuple[str, ...] = ("pearson", "spearman", "inner")
    ) -> None:
        self.window, self.hop, self.matrices = window, hop, matrices

    def transform(self, X: ArrayLike) -> Float[np.ndarray, "rows cells"]:
        return transforms.trailing_matrices(self._checked(X), self.window, self.hop, tuple(self.matrices))
