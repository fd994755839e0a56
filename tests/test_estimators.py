import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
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
    "spectral.augmentations": (),
    "teachers.names": ("peaks", "spectrum"),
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


def test_partly_labelled_windows_are_scored_searched_and_seeded():
    x, y = tones(80, 0)
    labels = np.where(np.arange(80) < 40, np.array(["slow", "fast"])[y], "-1")
    classifier = mwrjax.CNN1DClassifier("cnn1d:smoke", steps=60)
    assert cross_val_score(classifier, x[..., 0], labels, cv=2).min() >= 0.9
    search = GridSearchCV(classifier, {"finetune__balanced": [True], "seed": [1]}, cv=2).fit(x[..., 0], labels)
    assert search.best_estimator_.model_.config.seed == search.best_estimator_.get_params()["seed"] == 1
    with pytest.raises(ValueError, match=r"did you mean finetune\.batch"):
        classifier.set_params(finetune__bach=3)
    assert len({classifier.set_params(random_state=None)._settings({}).seed for _ in range(3)}) == 3


def test_the_order_of_samples_and_channels_is_never_a_silent_guess(caplog):
    x, y = tones(80, 0)
    classifier = mwrjax.CNN1DClassifier("cnn1d:smoke", steps=60).fit(x[..., 0], y)
    expected = classifier.predict_proba(x[..., 0])
    np.testing.assert_array_equal(classifier.predict_proba(x[:, None, :, 0]), expected)
    assert classifier._in_order(x.swapaxes(1, 2)).shape == x.shape
    assert "2 channels x 96 samples" in caplog.text
    with pytest.raises(ValueError, match="channels_first"):
        classifier.fit(np.zeros((80, 16, 20)), y)
    shapes = [
        classifier.set_params(channels_first=first)._in_order(np.zeros((5, 16, 20))).shape for first in (False, True)
    ]
    assert shapes == [(5, 16, 20), (5, 20, 16)]


def test_rows_in_an_outage_are_less_normal_than_healthy_ones():
    detector, rows = mwrjax.CCLADetector(overrides={"model.name": "none"}).fit(coupled(500, 0)), coupled(400, 1)
    rows[200:300] = np.nan
    scores = detector.score_samples(rows)
    assert scores[250:300].max() < scores[:200].min()
    assert (detector.predict(rows)[250:300] == 1).all()


def test_every_transformer_can_give_a_data_frame(stored):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 8)), columns=list("abcdefgh"))
    frames = [each.set_output(transform="pandas").fit_transform(x) for each, _ in CHECKED[3:] for each in [clone(each)]]
    assert [frame.columns[1] for frame in frames] == [
        "b",
        mwrjax.TenFeatures().get_feature_names_out()[1],
        "spearman(a,a)",
    ]
    loaded = mwrjax.load(stored / "cnn1d").set_output(transform="pandas")
    assert loaded.transform(np.load(stored / "windows.npz")["x"]).columns[0] == "embedding0"


def test_a_loaded_run_gives_its_module_weights_and_preprocessing(stored):
    windows, classifier = np.load(stored / "windows.npz")["x"], mwrjax.load(stored / "ms_informer")
    module, variables = classifier.flax()
    logits, familiar = (
        jax.jit(module.apply)(variables, classifier.preprocess(windows)).logits,
        ~classifier.unfamiliar(windows),
    )
    expected = pd.DataFrame(classifier.predict_proba(windows), columns=classifier.classes_)[classifier.logit_classes_]
    np.testing.assert_allclose(np.asarray(jax.nn.softmax(logits))[familiar], expected[familiar], atol=1e-4)

    detector = mwrjax.load(stored / "ccla")
    frames = detector.preprocess(pd.read_csv(stored / "telemetry.csv", index_col=0, parse_dates=True))
    module, variables = detector.flax()
    sown = jax.eval_shape(lambda: module.apply(variables, frames, mutable="intermediates"))[1]["intermediates"]
    assert [state.shape for state in sown["lstm_0"]["hidden"]] == [(len(frames) - 1, *frames.shape[1:3], 4)] * 2
