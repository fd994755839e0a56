"""Known values of the networks and losses, and the contract that every model keeps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from scipy.special import expit, logsumexp

from mwrjax import runtime
from mwrjax.classify.fitting import fit as fit_classifier
from mwrjax.classify.objectives import nt_xent
from mwrjax.classify.parts import make_parts
from mwrjax.config.loading import resolved
from mwrjax.data import telemetry
from mwrjax.data.sources import window_source
from mwrjax.data.telemetry import array_feed
from mwrjax.detect.datasets import Telemetry
from mwrjax.detect.detector import Scorer
from mwrjax.detect.fitting import fit as fit_detector
from mwrjax.models.cnn1d import CNN1D
from mwrjax.models.conv_lstm import ConvLSTM
from mwrjax.ops.convolution import conv1d, conv2d, narrow_conv2d
from mwrjax.ops.sequential import one_at_a_time
from mwrjax.training.hooks import History

RNG = np.random.default_rng(0)


def correlate2d(x, kernel):
    """With the extra pad of an even kernel at the end."""
    size = len(kernel)
    padded = np.pad(x, [((size - 1) // 2, size // 2)] * 2 + [(0, 0)])
    return np.concatenate(
        [scipy.signal.correlate(padded, kernel[..., f], "valid", "direct") for f in range(kernel.shape[-1])], -1
    )


def test_the_scanned_conv_lstm_equals_a_plain_float64_loop():
    frames, module = RNG.normal(size=(7, 5, 5, 3)), ConvLSTM(4, sequence=5)
    weights = {
        "input": {"kernel": RNG.normal(size=(2, 2, 3, 16)), "bias": RNG.normal(size=16)},
        "hidden_kernel": RNG.normal(size=(2, 2, 4, 16)),
    }
    with jax.enable_x64():
        ours = np.asarray(runtime.jit(module.apply)({"params": weights}, frames))
    for first in range(3):
        hidden = cell = np.zeros((5, 5, 4))
        for frame in frames[first : first + 5]:
            gates = (
                correlate2d(frame, weights["input"]["kernel"])
                + weights["input"]["bias"]
                + correlate2d(hidden, weights["hidden_kernel"])
            )
            i, f, g, o = np.split(gates, 4, axis=-1)
            cell = expit(f) * cell + expit(i) * np.tanh(g)
            hidden = expit(o) * np.tanh(cell)
        np.testing.assert_allclose(ours[first], hidden, atol=1e-12)


@jax.default_matmul_precision("highest")
@pytest.mark.parametrize(("columns", "kept", "channels"), [(5, 5, 2), (5, 5, 16), (5, 4, 32), (2, 2, 16), (10, 10, 16)])
def test_a_narrow_convolution_equals_scipys_by_either_method(columns, kept, channels):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(11, columns, channels)), rng.normal(size=(3, 3, channels, 4)) / (9 * channels) ** 0.5
    ours = narrow_conv2d(jnp.array(x), jnp.array(kernel), kept)
    np.testing.assert_allclose(ours, correlate2d(x, kernel)[:, :kept], atol=5e-5)


def test_running_examples_in_turn_changes_no_value_or_gradient():
    def layers(weights, x):
        return jnp.tanh(x @ weights)

    def loss_and_gradients(function):
        def loss(weights, batch):
            return (jax.vmap(function, (None, 0))(weights, batch) ** 2).sum()

        return runtime.jit(jax.value_and_grad(loss, (0, 1)))(*np.random.default_rng(0).normal(size=(2, 3, 3)))

    plain, in_turn = (jax.tree.leaves(loss_and_gradients(each)) for each in (layers, one_at_a_time(layers)))
    for expected, ours in zip(plain, in_turn, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@jax.default_matmul_precision("highest")
def test_the_convolutions_equal_independent_ones():
    x, kernel = RNG.normal(size=(11, 5, 2)).astype("float32"), RNG.normal(size=(3, 3, 2, 4)).astype("float32")
    np.testing.assert_allclose(
        conv2d(jnp.array(x[None]), jnp.array(kernel), 2)[0], correlate2d(x, kernel)[::2, ::2], atol=1e-5
    )
    signal, taps = RNG.normal(size=(64, 2)).astype("float32"), RNG.normal(size=(16, 2, 3)).astype("float32")
    expected = jax.lax.conv_general_dilated(signal[None], taps, (4,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))[
        0
    ]
    np.testing.assert_allclose(conv1d(jnp.array(signal), jnp.array(taps), 4), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "inputs"), [({}, 100 * 2 * 32), ({"pool": "max"}, 199 * 4 * 32), ({"input": "features"}, 10 * 5 * 32)]
)
def test_the_cnn_has_the_papers_sizes(options, inputs):
    params = jax.eval_shape(CNN1D(**options).init, jax.random.key(0), jnp.zeros((1000, 1)))["params"]
    assert params["dense_0"]["kernel"].shape == (inputs, 512)


@jax.default_matmul_precision("highest")
def test_nt_xent_equals_equation_16():
    views = RNG.normal(size=(6, 4))
    unit = views / np.linalg.norm(views, axis=1, keepdims=True)
    scores = unit @ unit.T / 0.2
    expected = np.mean([logsumexp(np.delete(scores[i], i)) - scores[i, i ^ 1] for i in range(6)])
    assert nt_xent(jnp.array(views), 0.2) == pytest.approx(expected, rel=1e-5)


def tones(count, seed):
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    phase = np.arange(96) * np.where(labels, 0.9, 0.25)[:, None] + rng.uniform(0, 7, (count, 1))
    return np.sin(phase)[..., None] + 0.2 * rng.normal(size=(count, 96, 2)), labels


SMALL = {
    "pretrain.batch": 8,
    "finetune.batch": 16,
    "finetune.steps": 80,
    "finetune.log_every": 20,
    "data.label_ratio": 0.5,
}
CLASSIFIERS = {
    "ms_informer:smoke": {"precision": "bfloat16", "pretrain.steps": 0},
    "ms_informer:paper": {
        "pretrain.steps": 4,
        "pretrain.log_every": 4,
        "model.width": 16,
        "model.distil": True,
        "finetune.optimizer.rate": 5e-3,
    },
    "cnn1d:smoke": {},
    "cnn1d:paper": {"model.widths": (4, 8), "model.dense": (16,), "signal.denoising": "denoised"},
    **{f"baseline:{name}": {} for name in ("cnn", "lstm", "hcae", "relanet")},
    "baseline:simclr": {"pretrain.steps": 4, "pretrain.log_every": 4},
}


def with_slow_baselines(names):
    return [pytest.param(name, marks=[pytest.mark.slow] * name.startswith("baseline:")) for name in names]


@pytest.mark.parametrize("name", with_slow_baselines(CLASSIFIERS))
def test_a_classifier_learns_and_predicts_each_window_alone(name):
    (x, y), (x_test, y_test) = tones(80, 0), tones(101, 1)
    config = resolved(name, SMALL | CLASSIFIERS[name])
    parts = make_parts(
        [window_source("train", x, list(map(str, y)))], [window_source("test", x_test, list(map(str, y_test)))], config
    )
    trained = fit_classifier(config, parts)
    whole = trained.predict(parts.test).probabilities
    assert (whole.argmax(1) == y_test).mean() >= 0.9
    np.testing.assert_allclose(whole.sum(1), 1, atol=1e-5)
    for size in (1, 7, 32):
        pieces = [trained.predict(parts.test.take(slice(at, at + size))).probabilities for at in range(0, 101, size)]
        np.testing.assert_array_equal(np.concatenate(pieces), whole)
    odd = trained.predict(trained.cut([window_source("odd", np.stack([1000 * x[0], 0 * x[0], np.nan * x[0]]))]))
    first = int(config.signal.z_score)  # a z-score undoes the wrong unit
    assert odd.unfamiliar[first:].all()
    assert odd.probabilities[first:].max() < 0.51


def coupled(rows, seed):
    rng = np.random.default_rng(seed)
    load = np.sin(np.arange(rows) / 3) + 0.3 * rng.normal(size=rows)
    return np.stack([load, -load, 2 * load, np.zeros(rows)], axis=1) + [0.05, 0.05, 0.05, 0] * rng.normal(
        size=(rows, 4)
    )


NETWORK = {
    "train.steps": 60,
    "train.batch": 8,
    "train.log_every": 10,
    "frames.window": 16,
    "train.optimizer.rate": 1e-2,
}
DETECTORS = {
    "ccla:paper": {"model.widths": (4, 4), "train.optimizer.name": "adam", "train.run": 4, "frames.sequence": 3},
    **{
        f"baseline:{name}": {"frames.sequence": 2, "train.run": 4}
        for name in ("cnn_ae", "lstm_ae", "cnn_lstm_ae", "conv_lstm_ae")
    },
    **{f"baseline:{name}": {} for name in ("donut", "cae_m", "amsl", "tranad", "pca", "mahalanobis")},
}


@pytest.mark.parametrize("name", with_slow_baselines(DETECTORS))
def test_a_detector_learns_and_scores_from_past_rows_only(name):
    healthy, history = Telemetry.of(array_feed("train", "abcd", coupled(1500, 0), "none")), History()
    detector, reference = fit_detector(resolved(name, NETWORK | DETECTORS[name]), healthy, [history]), healthy.reference
    assert detector.network is None or history.records[-1]["validation_loss"] < history.records[0]["validation_loss"]

    def scores(values):
        return Scorer(detector)(telemetry.load(array_feed("test", "abcd", values, "none"), reference)[0]).score

    healthy = coupled(600, 1)
    faulty = healthy.copy()
    faulty[400:, 1] *= -3
    before = scores(healthy)
    with jax.no_tracing():
        after = scores(faulty)
    assert np.isfinite(before[100:]).all()
    np.testing.assert_array_equal(after[:400], before[:400])
    assert (after[450:] > detector.threshold).mean() > 0.5  # against a tenth of healthy rows
