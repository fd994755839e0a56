"""The spectrum's second opinion, and the augmentations that come with it."""

import jax
import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from mwrjax import runtime
from mwrjax.classify import spectral
from mwrjax.config.loading import resolved
from mwrjax.data.windows import Windows
from mwrjax.signal import augment
from mwrjax.signal.spectrum import log_spectrum

spectra_of = runtime.jit(jax.vmap(log_spectrum))


def resonances(y):
    """Noise through a resonance that moves with the class."""
    noise = np.random.default_rng(0).normal(size=(len(y), 256))
    peaks = (scipy.signal.iirpeak(0.2 + 0.1 * label, 4) for label in y)
    return np.array([scipy.signal.lfilter(*peak, row) for peak, row in zip(peaks, noise, strict=True)])[..., None]


def with_first_labels(y, k):
    rank = np.array([np.count_nonzero(y[:index] == label) for index, label in enumerate(y)])
    return np.where(rank < k, y, -1)


def test_the_spectrum_equals_scipys():
    x = np.random.default_rng(0).normal(size=(2, 500, 2))
    expected = np.log(scipy.signal.welch(x, nperseg=125, noverlap=94, axis=1)[1] + 1e-4).swapaxes(1, 2)
    np.testing.assert_allclose(spectra_of(x).reshape(2, 2, -1)[..., 1:], expected[..., 1:], atol=1e-3)


def test_the_discriminant_decides_as_scikit_learns(monkeypatch):
    monkeypatch.setattr(spectral, "_SHRINKAGE", 0)
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    x = (rng.normal(size=(300, 5)) + 0.5 * np.eye(5)[y]) @ rng.normal(size=(5, 5))
    expected = LinearDiscriminantAnalysis().fit(x, y).predict(x)
    np.testing.assert_array_equal(spectral._discriminant(x, np.eye(3)[y], x).argmax(1), expected)


@pytest.mark.parametrize("counts", [(100, 100, 100), (360, 20, 20)])
def test_one_label_a_class_finds_every_class_however_uneven(counts):
    y = np.repeat(np.arange(3), counts)
    opinion = spectral.spectral_opinion(np.asarray(spectra_of(resonances(y)), float), with_first_labels(y, 1), 3)
    assert min(np.mean(opinion[y == label].argmax(1) == label) for label in range(3)) >= 0.9


def test_the_spectrum_abstains_where_only_phase_tells_the_classes_apart():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    teeth = scipy.signal.sawtooth(np.arange(256) / 5 + rng.uniform(0, 7, (200, 1)))
    x = teeth * (1 - 2 * y[:, None]) + 0.1 * rng.normal(size=teeth.shape)
    assert spectral.spectral_opinion(np.asarray(spectra_of(x[..., None]), float), with_first_labels(y, 10), 2) is None


@pytest.mark.parametrize(("by_level", "augmented"), [(False, True), (True, False)])
def test_classes_that_differ_only_in_level_are_not_coloured(by_level, augmented):
    y, config = np.arange(300) % 3, resolved("ms_informer")
    x = resonances(0 * y) * 1.25 ** y[:, None, None] if by_level else resonances(2 * y)
    train = Windows(np.float32(x / x.std()), with_first_labels(y, 10), y, y)
    opinion, augmentations = spectral.advise(train, 3, config.spectral, config.augmenter)
    assert np.mean(opinion.argmax(1) == y) > 0.85
    assert augmentations == (config.spectral.augmentations if augmented else ())


@given(st.integers(0, 2**31 - 1))
def test_colouring_and_band_noise_add_no_new_frequency(seed):
    tone = np.sin(2 * np.pi * 8 * np.arange(64, dtype="float32") / 64)[:, None]
    for name in ("colouring", "band_noise"):
        changed = augment.AUGMENTATIONS[name].maker(jax.random.key(seed), jax.numpy.asarray(tone), 0.3)
        assert np.flatnonzero(np.abs(np.fft.rfft(changed[:, 0])) > 1e-3).tolist() == [8]
        assert not np.array_equal(changed, tone)
