import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import mwrjax
from tests.conftest import command
from tests.test_models import coupled, tones

TINY = {
    "pretrain.steps": 0,
    "finetune.batch": 8,
    "selftrain.rounds": 0,
    "signal.background": "keep",
    "finetune.augmentations": (),
}
IN_ORDER = dict.fromkeys(
    ("check_methods_sample_order_invariance", "check_methods_subset_invariance"),
    "a row's result depends on the rows before it",
)
MINUS_ONE = {"check_classifiers_classes": "a label of -1 means unlabelled"}
CHECKED = [
    (
        mwrjax.MSInformerClassifier(
            "ms_informer:smoke", steps=10, overrides=TINY | {"model.layers": 0, "model.halvings": 0}
        ),
        MINUS_ONE,
    ),
    (mwrjax.CNN1DClassifier("cnn1d:smoke", steps=10, overrides=TINY | {"model.widths": (2,)}), MINUS_ONE),
    (
        mwrjax.CCLADetector(
            overrides={"model.name": "none", "data.least_rows": 8, "alarm.margin": 0.0}, false_rate=0.1
        ),
        IN_ORDER,
    ),
    (mwrjax.WaveletDenoiser(), {}),
    (mwrjax.TenFeatures(), {}),
    (mwrjax.MSCM(window=4), IN_ORDER),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "exceptions"), CHECKED, ids=[type(estimator).__name__ for estimator, _ in CHECKED]
)
def test_scikit_learns_checks(estimator, exceptions):
    results = check_estimator(estimator, expected_failed_checks=exceptions, on_fail=None)
    assert {each["check_name"]: str(each["exception"])[:300] for each in results if each["status"] == "failed"} == {}


def test_string_labels_a_search_and_no_second_compilation():
    (x, y), (x_test, y_test) = tones(80, 0), tones(30, 1)
    names = np.array(["slow", "fast"], object)
    labels = np.where(np.arange(80) < 20, names[y], -1)
    classifier = mwrjax.CNN1DClassifier("cnn1d:smoke", steps=60).fit(pd.DataFrame(x[..., 0]), labels)
    assert classifier.classes_.tolist() == ["fast", "slow"]
    assert classifier.score(x_test[..., 0], names[y_test]) >= 0.9
    with jax.no_tracing():
        assert classifier.fit(x[:70, :, 0], labels[:70]).transform(x_test[:11, :, 0]).shape == (11, 16)
    pipeline = make_pipeline(mwrjax.WaveletDenoiser(level=1), mwrjax.TenFeatures(), KNeighborsClassifier(1))
    assert (
        GridSearchCV(pipeline, {"waveletdenoiser__output": ["denoised", "derivative"]}, cv=2)
        .fit(x[..., 0], y)
        .best_score_
        >= 0.9
    )
    assert GridSearchCV(classifier, {"random_state": [0, 1]}, cv=2).fit(x[..., 0], y).best_score_ >= 0.9


def test_a_commands_run_is_an_estimator(stored):
    windows, expected = np.load(stored / "windows.npz")["x"], pd.read_csv(stored / "ms_informer.csv")
    classifier = mwrjax.load(stored / "ms_informer")
    np.testing.assert_allclose(classifier.predict_proba(windows), expected[classifier.classes_], atol=2e-3)
    scores = mwrjax.load(stored / "ccla").detect(pd.read_csv(stored / "telemetry.csv", index_col=0, parse_dates=True))
    np.testing.assert_allclose(scores.score, pd.read_csv(stored / "ccla.csv").score, rtol=2e-3)


@pytest.mark.parametrize("method", ["ms_informer", "ccla"])
def test_a_loaded_runs_clone_has_its_recipe(stored, method):
    loaded = mwrjax.load(stored / method)
    assert clone(loaded)._settings({}) == loaded.model_.config


def test_an_estimator_is_a_commands_run(tmp_path):
    x, y = tones(80, 0)
    classifier = mwrjax.CNN1DClassifier("cnn1d:smoke", steps=60).fit(x[..., 0], 10 - 8 * y)
    classifier.save(tmp_path / "run")
    np.savez(tmp_path / "x.npz", x=x[..., 0])
    command("predict", workdir=tmp_path / "run", input=tmp_path / "x.npz", output=tmp_path / "labels.csv")
    command("report", workdir=tmp_path / "run")
    assert pd.read_csv(tmp_path / "labels.csv").label.tolist() == classifier.predict(x[..., 0]).tolist()
    np.testing.assert_array_equal(
        mwrjax.load(tmp_path / "run").predict_proba(x[..., 0]), classifier.predict_proba(x[..., 0])
    )

    rows = pd.DataFrame(coupled(500, 0), columns=list("dcba"))
    detector = mwrjax.CCLADetector(overrides={"model.name": "none"}).fit(rows)
    detector.save(tmp_path / "detector")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    command("detect", workdir=tmp_path / "detector", input=tmp_path / "rows.csv", output=tmp_path)
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "scores.csv").score[10:], -detector.score_samples(rows[list("abcd")])[10:], rtol=1e-6
    )
