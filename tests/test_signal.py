import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import pywt
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from mwrjax import runtime
from mwrjax.ops import transforms
from mwrjax.signal import augment, quality
from mwrjax.signal.background import background
from mwrjax.signal.correlation import mscm
from mwrjax.signal.features import FEATURE_NAMES
from mwrjax.signal.trailing import trailing_means

seeds = st.integers(0, 2**31 - 1)


def pywt_denoised(x, wavelet="haar", level=12):
    approximation, *details = pywt.wavedec(x, wavelet, level=min(level, pywt.dwt_max_level(len(x), wavelet)))
    sigma = np.median(np.abs(details[-1])) / 0.6745
    if sigma == 0:
        return x
    for index, detail in enumerate(details):
        f, k = np.sort((detail / sigma) ** 2), np.arange(1, len(detail) + 1)
        risk = (len(f) - 2 * k + np.cumsum(f) + (len(f) - k) * f) / len(f)
        details[index] = np.sign(detail) * np.maximum(np.abs(detail) - sigma * np.sqrt(f[risk.argmin()]), 0)
    return pywt.waverec([approximation, *details], wavelet)[: len(x)]


def awkward(length):
    t, noise = np.linspace(0, 1, length), np.random.default_rng(length).normal(size=(2, length))
    bump = np.exp(-(((t - 0.4) / 0.02) ** 2))
    return np.stack([bump + 0.1 * noise[0], noise[1], 0 * t, 0 * t + 3.3, np.floor(5 * t)])


@pytest.mark.parametrize(("length", "wavelet"), [(1000, "haar"), (37, "haar"), (333, "db4")])
def test_denoising_equals_pywavelets(length, wavelet):
    x = awkward(length)
    expected = np.array([pywt_denoised(row, wavelet) for row in x])
    np.testing.assert_allclose(transforms.denoised(x, "denoised", wavelet), expected, atol=1e-5)
    if length == 37:
        np.testing.assert_allclose(transforms.denoised(x, "residual"), x - expected, atol=1e-5)
        np.testing.assert_allclose(transforms.denoised(x, "derivative")[:, 1:], np.diff(expected), atol=1e-5)


@pytest.mark.parametrize("offset", [0, 2000])
def test_features_equal_scipy(offset):
    x = awkward(333) + offset
    for row, ours in zip(x, transforms.features(x, rate_hz=100), strict=True):
        flat, size = np.ptp(row) == 0, np.abs(row[row != 0])
        centred = row - row.mean()
        lag = 0 if flat else np.argmax(np.correlate(centred, centred, "full")[332:] < centred @ centred / np.e)
        shape = [0, 0] if flat else [scipy.stats.skew(row), scipy.stats.kurtosis(row, fisher=False)]
        ranges = [
            20 * np.log10(size.max() / size.min()) if size.size else 0,
            0 if flat else 20 * np.log10(size.max() / row.std()),
        ]
        expected = [row.max(), row.min(), row.mean(), np.sqrt(np.mean(row**2)), *shape, *ranges, 3.33, lag / 100]
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)


def test_the_crest_factor_of_the_papers_table_1():
    x = np.zeros((1, 3782))
    x[0, :2] = 1, -1  # z-scored, these peaks are 43.485
    assert transforms.features(x)[0, FEATURE_NAMES.index("crest_factor_db")] == pytest.approx(32.767, abs=1e-3)


MSCM = runtime.jit(mscm)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("rows", "channels"), [(200, 20), (7, 3), (800, 4), (30, 100)])
@given(seed=seeds)
def test_matrices_equal_scipy_with_ties_flat_channels_and_offsets(rows, channels, seed):
    x = np.random.default_rng(seed).normal(size=(rows, channels)).astype("float32")
    x[:, 0], x[:, 1], x[:, 2] = x[:, 0].round(), 0.1, x[:, 2] + 1e5
    ours, exact = np.asarray(MSCM(x)), x.astype(float)
    np.testing.assert_allclose(ours[..., 0], np.nan_to_num(np.corrcoef((exact - exact[0]).T)), atol=1e-5)
    np.testing.assert_allclose(
        ours[..., 1], np.nan_to_num(np.corrcoef(scipy.stats.rankdata(exact, axis=0).T)), atol=1e-5
    )
    size = np.sqrt(np.mean(exact**2, axis=0)) + 1e-9
    np.testing.assert_allclose(
        ours[..., 2] / np.outer(size, size), exact.T @ exact / rows / np.outer(size, size), atol=1e-5
    )


@given(seed=seeds, outage=st.integers(1, 39))
def test_trailing_means_stop_at_an_outage(seed, outage):
    x, age = np.random.default_rng(seed).normal(size=(40, 2)), np.r_[np.arange(outage), np.arange(40 - outage)]
    (ours,) = trailing_means(jnp.array(x), jnp.array(age), [8])
    np.testing.assert_allclose(ours, [x[t - min(age[t], 7) : t + 1].sum(0) / 8 for t in range(40)], atol=1e-5)


STRENGTHS = {"noise": 0.05, "translation": 1.0, "jitter": 0.07, "scaling": 0.06}


@pytest.mark.parametrize("name", augment.PAIRINGS)
@given(seed=seeds)
def test_views_differ_between_rows_and_keep_channels_apart(name, seed):
    x = jnp.tile(jnp.stack([jnp.linspace(1, 2, 64), jnp.linspace(-2, -1, 64)], axis=1), (4, 1, 1))
    for names in augment.views_of(name):
        views = np.asarray(
            jax.vmap(functools.partial(augment.Augmenter.of([*STRENGTHS.items()]), names))(
                jax.random.split(jax.random.key(seed), 4), x
            )
        )
        assert len(np.unique(views.reshape(4, -1), axis=0)) == 4
        assert views[..., 0].min() > 0 > views[..., 1].max()


@given(seed=seeds)
def test_translation_is_a_circular_shift_and_noise_has_its_strength(seed):
    key, x = jax.random.key(seed), jnp.arange(4000.0)[:, None]
    shifted = np.asarray(augment.translation(key, x, 1.0))
    np.testing.assert_array_equal(shifted, np.roll(x, -int(shifted[0, 0]), axis=0))
    assert np.std(augment.noise(key, 0 * x, 0.05)) == pytest.approx(0.05, rel=0.06)


BACKGROUND = runtime.jit(lambda x: background(x, 3))


@given(seed=seeds)
def test_taking_the_background_off_keeps_a_flaws_height(seed):
    rng, t = np.random.default_rng(seed), np.arange(1024)
    flaw = 3 * np.exp(-(((t - rng.uniform(150, 870)) / 15) ** 2))
    x = flaw + np.sin(t / rng.uniform(14, 20) + rng.uniform(0, 7)) + 0.5 * np.sin(t / 6.4) + t / 1000
    assert np.abs(x - BACKGROUND(x) - flaw).max() < 0.45  # the strand wave alone would leave 1


def test_clipping_and_dropouts_are_told_apart():
    x = np.minimum(np.sin(np.arange(2000) / 40) + np.random.default_rng(0).normal(0, 0.01, 2000), 0.9)
    x[1000:1100], x[1500:1510], x[1700] = -50, np.nan, np.nan
    assert quality.runs(quality.dropouts(x)).tolist() == [[1000, 1100], [1500, 1510]]
    assert quality.clipping(x)[55:70].all()
    assert not quality.clipping(x)[1000:1100].any()
