"""The inspection's parts against known values."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft

from mwrjax.data.along_rope import along_rope
from mwrjax.data.recordings import Piece, Stream
from mwrjax.data.simulate import rope
from mwrjax.messages import UserError
from mwrjax.rope import pulses
from mwrjax.rope.area_loss import area_loss
from mwrjax.rope.comparison import align
from mwrjax.rope.criteria import Rope, choose_rule, sliding_totals, strands_and_wires
from mwrjax.rope.envelope import Envelope
from mwrjax.rope.wires import wire_counts
from mwrjax.signal import quality

ROPE = Rope(diameter_mm=26, lay_length_mm=170, wires=114, strands=6)
LIMITS = [  # rule, reference, its length in metres, and the count that reaches it
    ("iso4309_ordinary", "6d", 0.156, 3),
    ("iso4309_ordinary", "30d", 0.78, 6),
    ("iso4309_lang", "6d", 0.156, 2),
    ("iso4309_lang", "30d", 0.78, 3),
    ("iso4309_multilayer", "6d", 0.156, 6),
    ("iso4309_multilayer", "30d", 0.78, 12),
    ("us_cfr", "lay", 0.17, 6),
    ("china_people", "lay", 0.17, 4),
    ("china_materials", "lay", 0.17, 8),
]


@pytest.mark.parametrize(("rule", "reference", "length", "limit"), LIMITS)
def test_each_limit_is_reached_at_it_and_not_one_below(rule, reference, length, limit):
    def reached(count, span):
        totals = sliding_totals(10 + np.linspace(0, span, count), [1] * count, ROPE, choose_rule(rule, {}, ROPE).limits)
        return next(total.reached_at for total in totals if total.reference == reference)

    assert reached(limit, length) == [(10, pytest.approx(10 + length))]
    assert not reached(limit - 1, length)
    assert not reached(limit, length + 0.001)


@pytest.mark.parametrize(
    ("construction", "lang", "ordinary"),
    [
        ("6x7", (1, 2), (2, 4)),
        ("6×25F", (2, 5), (5, 10)),
        ("8x19S", (2, 5), (5, 10)),
        ("6x36WS", (4, 7), (7, 14)),
        ("35x7", (1, 2), (2, 4)),
    ],
)
def test_iso_limits_follow_the_construction(construction, lang, ordinary):
    strands, wires = strands_and_wires(construction, None)
    limits = [choose_rule(name, {}, Rope(26, None, wires, strands)).limits for name in ("", "iso4309_ordinary")]
    assert [(each["6d"], each["30d"]) for each in limits] == [lang, ordinary]


def test_what_was_not_given_becomes_a_doubt():
    assert strands_and_wires("", 114) == (6, 114)
    unknown = choose_rule("", {}, Rope(26))
    assert (unknown.limits, unknown.strictest) == ({"6d": 2, "30d": 3}, {"6d": 1, "30d": 2})
    assert choose_rule("us_cfr", {}, ROPE).strictest == {"lay": 3}  # over 15% of 19
    thick, given = (choose_rule("china_people", {}, Rope(26, 170, 216, 6, area)) for area in (None, 1.0))
    assert (thick.limits, thick.strictest, given.strictest) == ({"lay": 11}, {"lay": 8}, {"lay": 5})
    with pytest.raises(UserError, match="--lay_length_mm"):
        choose_rule("us_cfr", {}, Rope(26))


def test_wire_counts_come_from_names_or_a_mapping():
    assert wire_counts(["Normal", "7w_10mm", "kink", "2way", "断丝"], "kink=2") == [0, 7, 2, None, None]


def test_passes_align_in_either_direction_despite_a_speed_error():
    earlier = np.sort(np.random.default_rng(0).uniform(0, 300, 20))
    alignment, pairs = align(earlier, np.append(310 - 1.01 * earlier[2:], 7.0), (0, 300), (0, 312))
    assert (alignment.scale, alignment.offset_m) == pytest.approx((-1.01, 310))
    assert sorted(pairs.tolist()) == [[old, old - 2] for old in range(2, 20)]


def test_the_envelope_stays_bounded_and_keeps_peaks():
    envelope, x = Envelope(), np.zeros(1_000_003)
    x[700_001] = 5
    for part in np.array_split(x, 37):
        envelope.add(part)
    assert len(envelope.bins) <= 1 << 15
    assert envelope.bins[:, 1].argmax() == 700_001 // envelope.width


def test_the_simulated_field_follows_the_physics():
    z = np.linspace(-50, 50, 1001)
    axial, radial = rope.leakage(z, gap=0.5, distance=10.0)
    assert axial.max() == pytest.approx(0.5 / 10**3, rel=0.01)  # gap / distance^3, for a short gap
    np.testing.assert_allclose(radial, -radial[::-1], atol=1e-12)
    quiet = dict.fromkeys(("sway", "speed_spread", "gain_spread", "strand_mv", "hum_mv", "drift_mv", "noise_mv"), 0) | {
        "step_mv": 1e-3
    }

    def peak(sensor, speed):
        return np.ptp(
            rope.record(
                np.random.default_rng(0), rope.Rig(sensor, speed_m_s=speed, **quiet), 4000, [(200, [rope.Break(3, 10)])]
            )
        )

    assert (peak("hall", 0.5) / peak("hall", 0.25), peak("coil", 0.5) / peak("coil", 0.25)) == pytest.approx(
        (1, 2), rel=0.02
    )


@pytest.mark.parametrize("radial", [False, True])
@pytest.mark.parametrize(("gap", "distance"), [(2, 10), (30, 20), (60, 25)])
def test_a_few_terms_fit_the_field_of_a_break(gap, distance, radial):
    field = rope.leakage(fft.fftfreq(1024, 1 / 1024), gap, float(distance))[radial]
    fitted = pulses.fit_pulse(fft.rfft(field), np.ones(513), 1024, near=distance)
    assert np.abs(fft.irfft(fitted.spectrum(1024)) - field).max() < 0.03 * np.ptp(field)


def test_spikes_wraps_and_placeholders_are_mended_and_a_steep_flaw_is_not():
    x = np.random.default_rng(0).normal(0, 100, 4000) + 45_000 * np.exp(-(((np.arange(4000) - 2000) / 12) ** 2))
    broken = x.round().astype(np.int64).astype(np.int16).astype(float)
    broken[[500, 900]] = 1500, -9999
    mended, wild = quality.mended(broken)
    assert mended[2000] - mended[:1900].mean() == pytest.approx(45_000, rel=0.03)
    assert np.abs(mended[:1900]).max() < 500
    assert wild.tolist() == [900, 1993, 2006]
    np.testing.assert_array_equal(quality.mended(x)[0], x)


@pytest.mark.parametrize(("zero", "sign", "worn"), [(0, -1, 20), (0, 1, 80), (3, -1, 20), (100, -1, 80)])
def test_area_loss_is_zeroed_on_sound_rope_whichever_way_it_points(zero, sign, worn):
    loss = np.where(np.arange(100) < worn, 12.0, 0)
    np.testing.assert_allclose(area_loss(np.stack([zero + sign * loss] * 2, axis=1), 10).percent, loss)


def stream_of(metres, samples, rows):
    pieces = (Piece(samples[at : at + rows, None], metres[at : at + rows]) for at in range(0, len(metres), rows))
    return Stream("made", (), "", None, True, 1.0, pieces)


@given(st.integers(50, 5000), st.floats(0.3, 3), st.sampled_from([1, -1]), st.sampled_from([1e-6, 2e-3]))
def test_a_ramp_stays_a_ramp_however_its_rows_arrive(rows, pace, direction, resolution):
    true = 7 + direction * 1e-3 * pace * np.arange(5000)
    stretches = list(along_rope(stream_of((true / resolution).round() * resolution, true, rows), 1e-3, None))
    values = np.concatenate([stretch.samples[:, 0] for stretch in stretches])
    assert len(values) == pytest.approx(5000 * pace, abs=6)
    np.testing.assert_allclose(values, 7 + direction * 1e-3 * np.arange(len(values)), atol=3e-3)
    assert not any(stretch.faults for stretch in stretches)


@pytest.mark.parametrize(("wave", "reasons"), [(0, []), (1, ["no position"])])
def test_a_stalled_encoder_takes_bounded_memory_and_is_a_gap_only_if_the_rope_moved(wave, reasons):
    rows, rng = np.arange(1 << 16), np.random.default_rng(0)

    def piece(index):
        signal = (wave if index else 1) * np.sin(rows / 5) + rng.normal(0, 0.1, len(rows))
        return Piece(signal[:, None], 1e-3 * (np.full(len(rows), rows[-1]) if index else rows))

    tracemalloc.start()
    stretches = along_rope(Stream("made", (), "", None, True, 1.0, map(piece, range(100))), 1e-3, None)
    assert [fault.reason for stretch in stretches for fault in stretch.faults] == reasons
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # the rows alone are 100 MB
