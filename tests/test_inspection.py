"""`inspect` with a stored run of several flaw classes, on passes that are clocked by time."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from mwrjax.data.simulate import rope
from tests.conftest import ROOT, command, flags

LENIENT = {"rule": "iso4309_multilayer", "wires": 114, "gain": 1}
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
    assert list(pd.read_csv(tmp_path / "out/flaws.csv")) == [
        "position_m",
        "label",
        "broken_wires",
        "confidence",
        "peak_to_peak",
        "least_wires",
        "most_wires",
        "basis",
    ]


def test_an_encoder_column_gives_the_position_and_shows_a_standstill(inspect):
    moving = a_pass().assign(encoder=lambda table: (table.time_s * 500).astype(int)).drop(columns="time_s")
    stopped = pd.concat(
        [
            moving[:20_000],
            moving.iloc[[20_000] * 3000].assign(flux_mv=np.random.default_rng(0).normal(2500, 20, 3000)),
            moving[20_000:],
        ]
    )
    summary = inspect(stopped, 3, speed_m_s=None, metres_per_count=0.001, **LENIENT)
    assert_found(summary)
    assert [(span["reason"], round(span["from_m"], 1)) for span in summary["unjudged"]] == [("standstill", 5.0)]


def test_a_healthy_rope_exits_with_0_only_under_limits_that_the_model_can_see(inspect):
    healthy = a_pass({})
    assert "fewer than 3 wires" in inspect(healthy, 4)["reason"]
    assert "3w_10mm" in inspect(healthy, 0, **LENIENT)["reason"]
    healthy.loc[8000:8399, "flux_mv"] = 0
    assert inspect(healthy, 4, **LENIENT)["unjudged"] == [{"from_m": 1.992, "to_m": 2.108, "reason": "dropout"}]


def test_clipping_gives_a_lower_bound_and_a_wrong_unit_gives_nothing(inspect):
    clipped = inspect(a_pass({9.0: "19w_13mm"}).clip(upper=2750), 3)
    assert ("clipping", 9.0) in [(span["reason"], round(span["from_m"], 1)) for span in clipped["unjudged"]]
    in_volts = a_pass().assign(flux_mv=lambda table: table.flux_mv / 1000)
    assert inspect(in_volts, 4)["unjudged_m"] == pytest.approx(16)
    assert_found(inspect(in_volts.rename(columns={"flux_mv": "flux (V)"}), 3))


def test_own_limits_and_unknown_counts(inspect, run, tmp_path):
    one = a_pass({2.0: "7w_10mm"})
    assert inspect(one, 0, limit_6d=20, gain=1)["verdict"] == "not reached by the flaws found"
    assert "--gain" in inspect(one, 4, limit_6d=20)["reason"]  # this run is too old to hold its strand wave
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


def test_new_and_grown_flaws_against_a_released_record_in_the_other_direction(inspect):
    later = {round(16 - position, 3): label for position, label in (FLAWS | {11.0: "11w_10mm", 5.0: "7w_10mm"}).items()}
    baseline = inspect(a_pass(later), 3, baseline=ROOT / "tests/stored_records/format_1")["baseline"]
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
