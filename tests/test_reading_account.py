"""Every row of an input is used or accounted for, by every reader and command, and no result replaces a user's file."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.io.wavfile
from hypothesis import given, settings
from hypothesis import strategies as st

from mwrjax import files
from mwrjax.cli.main import run
from mwrjax.data import feeds, telemetry
from mwrjax.data.account import collected_account
from mwrjax.data.datasets import read_sources
from mwrjax.data.options import ReadOptions
from mwrjax.data.recordings import open_recording
from mwrjax.data.windows import account_for_tails, slice_windows
from tests.conftest import command, flags
from tests.test_reading import saved
from tests.test_reading_instruments import lvm, write_tdms, write_uff
from tests.test_reading_telemetry import live_rows, stream

SEEDS = st.integers(0, 2**31)


def machine(rng, count):
    load = np.sin(np.arange(count) / 9)[:, None] * [5, 2, 1] + [100, 40, 60] + rng.normal(0, 0.3, (count, 3))
    return pd.DataFrame(load.round(2), columns=["a", "b", "c"]).assign(time=np.arange(count)).iloc[:, ::-1]


def dirtied(rng, table, disorder=False):
    """The table's text with dirt of every kind, the rows in it besides the header, and whether any data is lost."""
    header, *lines = table.to_csv(index=False).splitlines()
    width, lost = table.shape[1], False
    for place in sorted(rng.choice(np.arange(12, len(lines)), rng.integers(6), replace=False), reverse=True):
        harmless = [header, "," * (width - 1), "# paused", "Operator changed", "Total" + ",1" * (width - 1)]
        harmful = ["," + lines[place].partition(",")[2], "#N/A," + lines[place].partition(",")[2]]
        if disorder:
            harmless.append(lines[place - 1])
            harmful.append(lines[place - 1].rpartition(",")[0] + ",0.123")
        lines.insert(place, dirt := rng.choice(harmless + harmful))
        lost |= dirt in harmful
    titles, cut = ["Shaft 3", "Operator: Li"][: rng.integers(3)], ["9999"] * rng.integers(2)
    return "\n".join([*titles, header, *lines, *cut]), len(titles) + len(lines) + len(cut), lost or bool(cut)


def balance(account):
    """The rows in and the rows used, of the one input."""
    (entry,) = account["inputs"]
    assert entry["rows"] == entry["rows_used"] + sum(entry["rows_left_out"].values())
    return entry["rows"], entry["rows_used"]


@given(seed=SEEDS, live=st.booleans())
def test_a_recordings_rows_and_columns_are_all_accounted_for(tmp_path_factory, seed, live):
    rng = np.random.default_rng(seed)
    table = machine(rng, rng.integers(20, 400))
    text, rows, lost = dirtied(rng, table)
    with pytest.MonkeyPatch.context() as patch, collected_account() as account:
        path = stream(patch, text) if live else saved(tmp_path_factory.mktemp("any"), text)
        samples = open_recording(path, ReadOptions(channel=("b",))).whole()
    np.testing.assert_array_equal(samples[:, 0], table.b)
    assert (balance(account), bool(account["losses"])) == ((rows, len(table)), lost)
    assert [set(account["inputs"][0][f"columns_{key}"]) for key in ("used", "left_out")] == [{"time", "b"}, {"a", "c"}]


@given(seed=SEEDS, live=st.booleans(), long=st.booleans())
@settings(max_examples=60)
def test_telemetrys_rows_are_all_accounted_for(tmp_path_factory, seed, live, long):
    rng = np.random.default_rng(seed)
    table = machine(rng, rng.integers(20, 200))
    text, rows, lost = dirtied(rng, table.melt("time").sort_values("time", kind="stable") if long else table, True)
    with pytest.MonkeyPatch.context() as patch, collected_account() as account:
        path = stream(patch, text) if live else saved(tmp_path_factory.mktemp("any"), text)
        feed, level = feeds.open_feed(path, ReadOptions(), ("a", "b", "c")), np.zeros(3)
        found = live_rows(feed) if live else telemetry.load(feed, level)[0]
    np.testing.assert_array_equal(found.values, table[["a", "b", "c"]].astype("float32"))
    assert (balance(account), bool(account["losses"])) == ((rows, len(table) * (3 if long else 1)), lost)


WRITERS = {
    "a.npy": np.save,
    "a.npz": lambda path, x: np.savez(path, flux=x),
    "a.mat": lambda path, x: scipy.io.savemat(path, {"flux": x}),
    "a.wav": lambda path, x: scipy.io.wavfile.write(path, 2000, x),
    "a.tdms": lambda path, x: write_tdms(path, {}, flux=x),
    "a.uff": write_uff,
    "a.lvm": lambda path, x: path.write_text(lvm("No", pd.DataFrame({"time_s": 0, "flux": x}))),
    "a.parquet": lambda path, x: pd.DataFrame({"flux": x}).to_parquet(path),
    "a.xlsx": lambda path, x: pd.DataFrame({"flux": x}).to_excel(path),
}


@pytest.mark.parametrize("name", WRITERS)
@given(seed=SEEDS)
@settings(max_examples=4)
def test_samples_in_equal_samples_in_windows_plus_the_tail(tmp_path_factory, name, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("any") / name
    WRITERS[name](path, x := rng.normal(size=rng.integers(40, 300)))
    with collected_account() as account:
        windows = slice_windows(sources := read_sources(path, ReadOptions()), 32, 32, None)
        account_for_tails(sources, 32, 32)
    assert balance(account) == (len(x), windows.x.size)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    table = machine(np.random.default_rng(0), 600)
    table.loc[300, "b"] = -9999
    table.to_csv(folder / "healthy.csv", index=False)
    command("train", config="ccla", config__model__name="none", data=folder / "healthy.csv", workdir=folder / "run")
    return folder / "run"


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["detect", "live", "analyze", "train"])
def test_each_command_accounts_for_its_rows_and_ends_with_4_after_a_loss(detector, tmp_path, monkeypatch, name, seed):
    rng = np.random.default_rng(seed)
    text, rows, lost = dirtied(rng, machine(rng, 300), disorder=name != "analyze")
    path, output = stream(monkeypatch, text) if name == "live" else saved(tmp_path, text), tmp_path / "out"
    if name == "train":
        command(name, 4 * lost, config="ccla", config__model__name="none", data=path, workdir=output)
        results = json.loads((output / "results.json").read_text())
        assert balance(results["account"]) == (rows, results["training_rows"])
        return
    words = ["analyze"] if name == "analyze" else ["detect", *flags(workdir=detector)]
    assert run([*words, *flags(input=path, output=output)]) == 4 * lost
    written = pd.read_csv(output / ("denoised.csv" if name == "analyze" else "scores.csv"))
    assert balance(summary_of(output)["account"]) == (rows, len(written))


@given(seed=SEEDS, live=st.booleans())
@settings(max_examples=8)
def test_inspect_accounts_for_its_rows_and_names_a_loss(tmp_path_factory, seed, live):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("any")
    moving, resting = rng.integers(1500, 3000), rng.integers(100, 300)
    steps = np.minimum(np.arange(moving + resting), moving - 1)
    table = pd.DataFrame({"time": np.arange(len(steps)), "distance (mm)": steps, "flux": np.sin(steps / 5)})
    text, rows, lost = dirtied(rng, table.assign(flux=(table.flux + rng.normal(0, 0.1, len(table))).round(3)))
    with pytest.MonkeyPatch.context() as patch:
        command("inspect", 4, input=stream(patch, text) if live else saved(folder, text), output=folder)
    summary = summary_of(folder)
    assert (balance(summary["account"]), summary["to_m"]) == ((rows, moving), pytest.approx(moving / 1000, abs=2e-3))
    assert ("left out" in summary["reason"]) == lost


@pytest.mark.parametrize("seed", range(3))
def test_predict_labels_every_whole_window_and_ends_with_4_after_a_loss(stored, tmp_path, capsys, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"time_s": np.arange(2500) / 2000, "flux_mv": rng.normal(0, 20, 2500).round(1)})
    text, rows, lost = dirtied(rng, table)
    command("predict", 4 * lost, workdir=stored / "ms_informer", input=saved(tmp_path, text), output=tmp_path / "y.csv")
    assert pd.read_csv(tmp_path / "y.csv").start.tolist() == [0, 1024]
    assert f"2,048 of {rows:,} rows are used" in "".join(capsys.readouterr())


@given(seed=SEEDS, ending=st.sampled_from(["tsv", "ts"]))
@settings(max_examples=8)
def test_every_series_of_a_table_is_used(tmp_path_factory, seed, ending):
    rng = np.random.default_rng(seed)
    series = [rng.normal(size=rng.integers(40, 50)).round(3).astype(str) for _ in range(rng.integers(4, 30))]
    if ending == "ts":
        lines = ["@classLabel true 0 1", "@data", *(f"{','.join(x)}:{row % 2}" for row, x in enumerate(series))]
    else:
        lines = ["\t".join([str(row % 2), *x, *["NaN"] * (50 - len(x))]) for row, x in enumerate(series)]
    with collected_account() as account:
        sources = read_sources(saved(tmp_path_factory.mktemp("any"), "\n".join(lines), f"a.{ending}"), ReadOptions())
    assert balance(account) == (len(series), sum(len(source.samples) for source in sources))


def faulty():
    table = machine(np.random.default_rng(1), 300)
    table.loc[200:229, "b"] += 6
    return table


def test_a_sentinel_in_training_does_not_blind_and_unknown_labels_do_not_count(detector, tmp_path):
    labels = np.repeat([0, -999, 1, -999], [150, 50, 30, 70])
    path = saved(tmp_path, faulty().assign(attack=labels).to_csv(index=False))
    command("detect", workdir=detector, input=path, output=tmp_path, label_column="attack")
    summary = summary_of(tmp_path)
    assert [summary[key] for key in ("faulty_rows", "unknown_rows", "faults_found", "false_alarm_rate")] == [
        30,
        120,
        1,
        0,
    ]


@pytest.mark.parametrize(("cell", "rows"), [("", 300), (-9999, 20)])
def test_a_channel_that_is_down_ends_with_4_and_no_alarm(detector, tmp_path, cell, rows):
    table = machine(np.random.default_rng(1), 300).astype({"c": object})
    table.loc[300 - rows :, "c"] = cell
    command("detect", 4, workdir=detector, input=saved(tmp_path, table.to_csv(index=False)), output=tmp_path)
    assert (list(summary_of(tmp_path)["channels_down"]), summary_of(tmp_path)["events"]) == (["c"], 0)
    assert "Incomplete" in (tmp_path / "report.html").read_text()


def test_a_live_stream_goes_on_after_a_bad_row(detector, tmp_path, monkeypatch):
    path = stream(monkeypatch, faulty().to_csv(index=False) + "300,1.2.3,4,5\n301,1,2,3\n")
    command("detect", 4, workdir=detector, input=path, output=tmp_path)
    assert "data row 301" in summary_of(tmp_path)["notices"][0]
    assert pd.read_csv(tmp_path / "scores.csv").row.tolist() == list(range(301))


@pytest.mark.parametrize("output", [".", "out"])
def test_detect_reruns_inside_its_input_folder_and_keeps_the_users_file(detector, tmp_path, output):
    saved(tmp_path, faulty().to_csv(index=False))
    saved(tmp_path, "start_row,stop_row\n200,230\n", f"{output}/events.csv")
    for _ in range(3):
        command("detect", workdir=detector, input=tmp_path, output=tmp_path / output)
        assert summary_of(tmp_path / output)["rows"] == 300
    assert [path.read_text() for path in tmp_path.rglob("earlier/*/*")] == ["start_row,stop_row\n200,230\n"]


NAMES = ("flaws.csv", "report.html", "summary.json")


def write_result(folder, text, keep=False):
    with files.result_folder(folder, NAMES, keep) as staged:
        for name in NAMES:
            (staged / name).write_text(text)


@pytest.mark.parametrize("moves", range(6))
def test_a_kill_never_leaves_one_results_files_beside_anothers(tmp_path, monkeypatch, moves):
    write_result(tmp_path, "first")
    left = iter(range(moves))

    def rename(path, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        os.rename(path, target)  # noqa: PTH104

    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        write_result(tmp_path, "second", keep=True)
    present = [(tmp_path / name).read_text() for name in NAMES if (tmp_path / name).exists()]
    assert len(set(present)) <= 1
    assert (tmp_path / "summary.json").exists() == (len(present) == 3)
    assert sum(path.read_text() == "first" for path in tmp_path.rglob("*") if path.is_file()) == 3


def test_a_rerun_replaces_only_what_it_wrote_and_nobody_edited(tmp_path):
    saved(tmp_path, "mine", "notes.txt")
    for text in ("first", "second"):
        write_result(tmp_path, text)
    assert not (tmp_path / "earlier").exists()
    (tmp_path / "flaws.csv").write_text("filled in")
    write_result(tmp_path, "third")
    assert sorted(path.read_text() for path in tmp_path.glob("earlier/*/*")) == ["filled in", "second", "second"]
    assert [(tmp_path / name).read_text() for name in ("notes.txt", "flaws.csv")] == ["mine", "third"]
