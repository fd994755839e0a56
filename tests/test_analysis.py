"""`analyze` reports only what is there, and against the rope's own positions."""

import base64
import re

import numpy as np
import pandas as pd
import pytest

from tests.conftest import command


def analyzed(folder, **columns):
    pd.DataFrame(columns).to_csv(folder / "in.csv", index=False)
    command("analyze", input=folder / "in.csv", output=folder)
    return (folder / "report.html").read_text()


@pytest.mark.parametrize("flux", [np.full(8000, 0.1), np.sin(np.arange(8000) * np.pi / 4), np.arange(8000) % 2 * 0.3])
def test_rounding_is_no_strand_wave(tmp_path, flux):
    assert "steady wave" not in analyzed(tmp_path, time=np.arange(8000) / 2000, flux=flux)


def test_a_distance_column_gives_the_axis_and_the_strands_period(tmp_path):
    distance = 120_000 - np.arange(8000) * 0.5
    flux = np.sin(2 * np.pi * distance / 32) + np.random.default_rng(0).normal(0, 0.2, 8000)
    page = analyzed(tmp_path, distance_mm=distance, flux=flux)
    assert "one period in 32.0 mm" in page
    trace = base64.b64decode(re.search(r"base64,([^\"]+)", page)[1]).decode()
    assert "position, m" in trace
    assert ">118<" in trace
    np.testing.assert_allclose(pd.read_csv(tmp_path / "denoised.csv").position_m, distance / 1000)


def test_a_wavelet_that_would_amplify_noise_is_refused(tmp_path, refusal):
    assert "not orthonormal" in refusal("analyze", input=tmp_path / "in.csv", output=tmp_path, wavelet="rbio3.1")
