import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from mwrjax.tasks.inspect.comparison import align
from mwrjax.tasks.inspect.criteria import Rope, choose_rule, sliding_totals
from mwrjax.tasks.inspect.survey import Envelope

from mwrjax.data.simulate import rope
from mwrjax.messages import UserError
from mwrjax.rope.wires import wire_counts
from tests.conftest import command, flags

ROPE = Rope(diameter_mm=26, lay_length_mm=170)
LIMITS = [  # rule, reference, its length in metres, and the count that reaches it
    ("iso4309_ordinary", "6d", 0.156, 3),
    ("iso4309_ordinary", "30d", 0.78, 6),
    ("iso4309_lang", "6d", 0.156, 2),
    ("iso4309_lang", "30d", 0.78, 3),
    ("iso4309_multilayer", "6d", 0.156, 6),
    ("iso4309_multilayer", "30d", 0.78, 12),
    ("us_cfr", "lay", 0.17, 6),
    ("china_people", "lay", 0.17, 6),
    ("china_materials", "lay", 0.17, 12),
]


@pytest.mark.parametrize(("rule", "reference", "length", "limit"), LIMITS)
def test_each_limit_is_reached_at_it_and_not_one_below(rule, reference, length, limit):
    def reached(count, span):
        totals = sliding_totals(10 + np.linspace(0, span, count), [1] * count, ROPE, choose_rule(rule, {}, ROPE))
        return next(total.reached_at for total in totals if total.reference == reference)

    assert reached(limit, length) == [(10, pytest.approx(10 + length))]
    assert not reached(limit - 1, length)
    assert not reached(limit, length + 0.001)


def test_exceeding_and_reaching_5_percent_differ():
    hundred = Rope(26, 170, wires=100)
    assert [choose_rule(name, {}, hundred).limits["lay"] for name in ("us_cfr", "china_people")] == [6, 5]
    assert choose_rule("", {}, Rope(26)).limits == {"6d": 2, "30d": 3}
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
    assert len(envelope.bins) <= 1 << 16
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


FLAWS = {
    0.05: "11w_10mm",
    2.0: "11w_10mm",
    2.13: "19w_9mm",
    7.424: "3w_10mm",
    9.0: "19w_5mm",
    11.0: "3w_10mm",
    15.95: "19w_13mm",
}


def a_pass(flaws=FLAWS, speed=0.5, length_m=16):
    placed = [(1000 * position, rope.FLAW_SETS["c"][label]) for position, label in flaws.items()]
    signal = rope.record(
        np.random.default_rng(5), rope.Rig(speed_m_s=speed), round(length_m / speed * 2000), placed, steady=True
    )
    return pd.DataFrame({"time_s": np.arange(len(signal)) / 2000, "flux_mv": signal})


@pytest.fixture(scope="module")
def run(stored):
    return stored / "ms_informer"


@pytest.fixture
def inspect(run, tmp_path):
    def summary(table, status, name="out", workdir=run, **more):
        table.to_csv(tmp_path / "pass.csv", index=False)
        given = {key: value for key, value in ({"speed_m_s": 0.5} | more).items() if value}
        command(
            "inspect",
            status,
            workdir=workdir,
            input=tmp_path / "pass.csv",
            output=tmp_path / name,
            diameter_mm=26,
            **given,
        )
        return json.loads((tmp_path / name / "summary.json").read_text())

    return summary


def assert_found(summary, flaws=FLAWS):
    assert [flaw["label"] for flaw in summary["flaws"]] == list(flaws.values())
    np.testing.assert_allclose([flaw["position_m"] for flaw in summary["flaws"]], list(flaws), atol=0.005)


@pytest.mark.parametrize("speed", [0.5, 0.3, 0.8])
def test_flaws_at_the_ends_in_pairs_and_on_a_segments_edge_are_each_found_once(inspect, tmp_path, speed):
    summary = inspect(a_pass(speed=speed), 3, speed_m_s=speed)
    assert_found(summary)
    assert (summary["verdict"], summary["totals"][0]["worst"]) == ("criterion reached", 30)
    assert list(pd.read_csv(tmp_path / "out/flaws.csv")) == ["position_m", "label", "broken_wires", "confidence"]


def test_an_encoder_column_gives_the_position_and_shows_a_standstill(inspect):
    moving = a_pass().assign(encoder=lambda table: (table.time_s * 500).astype(int)).drop(columns="time_s")
    stopped = pd.concat(
        [
            moving[:20_000],
            moving.iloc[[20_000] * 3000].assign(flux_mv=np.random.default_rng(0).normal(2500, 20, 3000)),
            moving[20_000:],
        ]
    )
    summary = inspect(stopped, 3, speed_m_s=None, metres_per_count=0.001)
    assert_found(summary)
    assert [(span["reason"], round(span["from_m"], 1)) for span in summary["unjudged"]] == [("standstill", 5.0)]


def test_a_healthy_rope_exits_with_0_and_what_cannot_be_judged_never_counts_as_clean(inspect):
    healthy = a_pass({})
    summary = inspect(healthy, 0)
    assert "3w_10mm" in summary["reason"]
    healthy.loc[8000:8399, "flux_mv"] = 0
    assert inspect(healthy, 4)["unjudged"] == [{"from_m": 1.992, "to_m": 2.108, "reason": "dropout"}]
    clipped = inspect(a_pass({9.0: "19w_13mm"}).clip(upper=2750), 3)
    assert [(span["reason"], round(span["from_m"], 1)) for span in clipped["unjudged"]] == [("clipping", 9.0)]
    in_volts = inspect(a_pass().assign(flux_mv=lambda table: table.flux_mv / 1000), 4)
    assert in_volts["unjudged_m"] == pytest.approx(16)


def test_own_limits_and_unknown_counts(inspect, run, tmp_path):
    assert inspect(a_pass(), 0, limit_6d=31)["verdict"] == "not reached by the flaws found"
    renamed = tmp_path / "renamed"
    renamed.mkdir()
    for name in ("config.json", "model.json", "model.npz"):
        (renamed / name).write_bytes((run / name).read_bytes().replace(b'"7w_10mm"', b'"</script>kink"'))
    summary = inspect(a_pass({2.0: "7w_10mm"}), 4, workdir=renamed)
    assert (summary["verdict"], summary["flaws"][0]["broken_wires"]) == ("no verdict", None)
    assert "</script>kink" not in (tmp_path / "out/report.html").read_text()
    assert (
        inspect(a_pass({2.0: "7w_10mm"}), 3, workdir=renamed, broken_wires="</script>kink=7")["totals"][0]["worst"] == 7
    )


def test_new_and_grown_flaws_against_a_pass_in_the_other_direction(inspect, tmp_path):
    inspect(a_pass(), 3, "earlier")
    later = {round(16 - position, 3): label for position, label in (FLAWS | {11.0: "11w_10mm", 5.0: "7w_10mm"}).items()}
    baseline = inspect(a_pass(later), 3, baseline=tmp_path / "earlier")["baseline"]
    assert baseline["scale"] == pytest.approx(-1, abs=1e-3)
    assert [(round(change["position_m"], 2), change["change"]) for change in baseline["changes"]] == [
        (5.0, "grown"),
        (11.0, "new"),
    ]


def test_a_live_stream_gives_the_files_flaws(inspect, run, tmp_path):
    expected = inspect(a_pass(speed=0.4), 3, speed_m_s=0.4)
    given = flags(workdir=run, input="-", output=tmp_path / "live", speed_m_s=0.4, diameter_mm=26)
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    result = subprocess.run(
        [sys.executable, "-m", "mwrjax", "inspect", *given], input=(tmp_path / "pass.csv").read_bytes(), env=environment
    )
    assert result.returncode == 3
    assert json.loads((tmp_path / "live/summary.json").read_text())["flaws"] == expected["flaws"]


def test_training_from_a_pass_and_a_table_that_misses_a_flaw(inspect, tmp_path):
    known = {2.0 * index + 1: ("7w_10mm", "19w_13mm")[index % 2] for index in range(20)}
    a_pass(known | {20.0: "7w_10mm"}, length_m=42).to_csv(tmp_path / "train.csv", index=False)
    pd.DataFrame({"position_m": list(known), "label": known.values()}).to_csv(tmp_path / "known.csv", index=False)
    small = {"config__pretrain__steps": 0, "config__finetune__steps": 300, "config__data__speed_m_s": 0.5}
    command(
        "train",
        config="ms_informer:smoke",
        data=tmp_path / "train.csv",
        flaws=tmp_path / "known.csv",
        workdir=tmp_path / "run",
        **small,
    )
    flaws = {3.0: "19w_13mm", 8.0: "7w_10mm"}
    assert_found(inspect(a_pass(flaws), 3, workdir=tmp_path / "run"), flaws)
    assert list(pd.read_csv(tmp_path / "out/to_label.csv"))[:2] == ["position_m", "label"]
