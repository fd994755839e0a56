import base64
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from mwrjax.cli.flags import COMMANDS
from mwrjax.cli.main import run
from mwrjax.components import values_of
from mwrjax.config.loading import resolved
from mwrjax.runs import folder as run_folder
from tests.conftest import NETWORK_ALONE, ROOT, command, flags

NAMES = ["<script>alert(1)</script>", "=cmd()", "$x^$", "断丝"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    command("simulate rope", output=folder, windows=210, window=256, length_m=2, flaws=1)
    for name in ("train.npz", "test.npz"):
        stored = dict(np.load(folder / name))
        np.savez(folder / name, **stored | {"classes": [*NAMES, *stored["classes"][4:]]})
    given = {"data": folder / "train.npz", "test_data": folder / "test.npz", "config__data__labels_per_class": 8}
    command("train", config="ms_informer:smoke", workdir=folder / "run", tensorboard=True, **given)
    return folder


def test_train_writes_a_whole_run_whose_figures_equal_scikit_learns(folder, tmp_path):
    command("predict", workdir=folder / "run", input=folder / "test.npz", output=tmp_path / "labels.csv")
    table, truth = pd.read_csv(tmp_path / "labels.csv"), np.load(folder / "test.npz")["y"]
    assert list(table)[:7] == ["source", "start", "label", "confidence", "unfamiliar", NAMES[0], "'=cmd()"]
    predicted, results = table.iloc[:, 5:].to_numpy().argmax(1), json.loads((folder / "run/results.json").read_text())
    assert results["test_accuracy"] == metrics.accuracy_score(truth, predicted)
    macro = metrics.precision_recall_fscore_support(truth, predicted, average="macro", zero_division=0)[:3]
    assert [results[f"macro_{name}"] for name in ("precision", "recall", "f1")] == pytest.approx(macro)
    assert results["confusion_matrix"] == metrics.confusion_matrix(truth, predicted).tolist()
    assert {json.loads(line)["stage"] for line in (folder / "run/metrics.jsonl").open()} == {
        "pretrain",
        "finetune",
        "selftrain_1",
    }
    assert list(folder.glob("run/tensorboard/*"))


def test_names_stay_text_in_the_report(folder):
    (folder / "run/report.html").unlink()
    command("report", workdir=folder / "run")
    page = (folder / "run/report.html").read_text()
    pictures = "".join(base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)"', page))
    for text in (page, pictures):
        assert "<script>" not in text
        assert all(name in text for name in ("&lt;script&gt;", "$x^$", "断丝"))
    assert "http" not in page


def test_a_moved_run_predicts_the_same_in_a_new_process_on_one_device(folder, tmp_path):
    moved = shutil.copytree(folder / "run", tmp_path / "moved")
    command("predict", workdir=folder / "run", input=folder / "pass.csv", output=tmp_path / "here.csv")
    arguments = [
        sys.executable,
        "-m",
        "mwrjax",
        "predict",
        *flags(workdir=moved, input=folder / "pass.csv", output=tmp_path / "there.csv"),
    ]
    subprocess.run(arguments, check=True, env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"})
    assert (tmp_path / "here.csv").read_text() == (tmp_path / "there.csv").read_text()
    assert pd.read_csv(tmp_path / "here.csv").start.tolist() == list(range(0, 8000 - 255, 256))


def test_an_encoder_is_pretrained_once_and_reused_with_other_classes(folder, tmp_path, refusal):
    command(
        "train",
        config="ms_informer:smoke",
        data=folder / "pass.csv",
        workdir=tmp_path / "a",
        config__finetune__steps=0,
        config__data__window=256,
    )
    assert "only pre-trained" in refusal(
        "predict", workdir=tmp_path / "a", input=folder / "pass.csv", output=tmp_path / "a.csv"
    )
    frozen = {"config__finetune__freeze_encoder": True, "pretrained": tmp_path / "a"}
    command("train", config="ms_informer:smoke", data=folder / "train.npz", workdir=tmp_path / "b", **frozen)
    before, after = (np.load(tmp_path / name / "model.npz") for name in "ab")
    encoder = [name for name in before if name.startswith("params/encoder")]
    assert encoder
    assert all(np.array_equal(before[name], after[name]) for name in encoder)


def test_mistakes_get_one_line_and_status_2(folder, tmp_path, refusal):
    train, predict = (
        {"config": "ms_informer:smoke", "workdir": tmp_path / "run"},
        {"workdir": folder / "run", "output": tmp_path / "a.csv"},
    )
    np.save(tmp_path / "short.npy", np.arange(50.0))
    np.save(tmp_path / "two.npy", np.random.default_rng(0).normal(size=(2000, 2)))
    np.savez(tmp_path / "one.npz", x=np.random.default_rng(0).normal(size=(20, 64)), y=np.zeros(20))
    assert "does not exist" in refusal("train", data=tmp_path / "absent.csv", **train)
    assert "did you mean finetune.steps?" in refusal("train", config__finetune__step=3, **train)
    assert "is a section" in refusal("train", config__data=3, config__data__hop=1, **train)
    assert "must be a whole number" in refusal("train", config__seed="x", **train)
    assert "must be from 1 to" in refusal("train", config__finetune__batch=0, **train)
    assert "only the class" in refusal("train", data=tmp_path / "one.npz", **train)
    assert "Unknown variant" in refusal("train", config="ms_informer:papre", workdir=tmp_path / "run")
    assert "needs --workdir" in refusal("train", config="ms_informer")
    assert "did you mean --input?" in refusal("predict", inptu="a", **predict)
    assert "fewer than one window" in refusal("predict", input=tmp_path / "short.npy", **predict)
    assert "2 channel(s)" in refusal("predict", input=tmp_path / "two.npy", **predict)
    assert "would be replaced" in refusal(
        "predict", workdir=folder / "run", input=folder / "pass.csv", output=folder / "pass.csv"
    )
    assert "already holds" in refusal("simulate rope", output=folder)
    assert not (tmp_path / "run").exists()


def test_a_misspelled_choice_does_not_spoil_the_run_folder(folder, tmp_path, refusal):
    train = {
        "config": "ms_informer:smoke",
        "workdir": tmp_path,
        "data": folder / "train.npz",
        "config__pretrain__steps": 0,
    }
    assert "did you mean probsparse?" in refusal("train", config__model__attention="probspars", **train)
    assert not (tmp_path / "config.json").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_the_flags_and_an_example(name, capsys):
    assert run([*name.split(), "--help"]) == 0
    printed = capsys.readouterr().out
    assert f"mwrjax {name} --" in printed
    assert all(f"--{flag.name}" in printed for flag in COMMANDS[name].flags)


def test_help_imports_nothing_heavy():
    code = "import sys; from mwrjax.cli.main import run; run(['train', '--help']); "
    code += "sys.exit(len({'jax', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_analyze_points_out_hum_the_strand_wave_clipping_and_dropouts(tmp_path):
    t = np.arange(20_001) / 2000
    clean = 2000 + 30 * np.sin(2 * np.pi * 18 * t) + 12 * np.sin(2 * np.pi * 50 * t)
    flux = np.minimum(clean + np.random.default_rng(0).normal(0, 5, len(t)), 2040)
    flux[4000:4100] = np.nan
    pd.DataFrame({"time_s": t, "flux_mv": flux}).to_csv(tmp_path / "in.csv", index=False)
    command("analyze", input=tmp_path / "in.csv", output=tmp_path, speed_m_s=0.5)
    page = (tmp_path / "report.html").read_text()
    assert re.search(r"Mains hum at 50 Hz, with an amplitude of about 1[12]", page)
    assert re.search(r"18\.\d Hz, one period in 27\.\d mm", page)
    assert "Dropouts in 1 place(s) and 100 samples, first at 2.000 s" in page
    assert "Clipping in" in page
    denoised, features = pd.read_csv(tmp_path / "denoised.csv"), pd.read_csv(tmp_path / "features.csv")
    assert np.nanstd(denoised.flux_mv - clean) < 0.9 * np.nanstd(flux - clean)
    assert features.start.tolist() == [0, 8000, 12_001]
    assert features.rms[1] == pytest.approx(np.sqrt(np.mean(flux[8000:16_000] ** 2)))


def test_a_training_can_be_profiled(tmp_path):
    given = {"config__simulator__windows": 48, "config__finetune__steps": 2} | NETWORK_ALONE
    command("train", config="cnn1d:smoke", workdir=tmp_path / "run", profile=tmp_path / "trace", **given)
    assert list(tmp_path.glob("trace/**/*.xplane.pb"))


@pytest.mark.slow
def test_a_measured_mat_file_is_labelled_from_its_drive_end_channel(shared, tmp_path, refusal):
    given = {"config__pretrain__steps": 0, "config__selftrain__rounds": 0, "config__finetune__steps": 500}
    given |= NETWORK_ALONE
    command(
        "train", config="ms_informer:smoke", data=shared / "data/cwru/manifest.csv", workdir=tmp_path / "run", **given
    )
    predict = {"workdir": tmp_path / "run", "input": shared / "data/formats/IR007_3.mat", "output": tmp_path / "a.csv"}
    assert "--channel" in refusal("predict", **predict)
    command("predict", channel="DE", **predict)
    assert (pd.read_csv(tmp_path / "a.csv").label == "IR007").mean() > 0.9


@pytest.mark.parametrize(
    "config", sorted(ROOT.glob("tests/stored_runs/*/*/config.json")), ids=lambda path: "/".join(path.parts[-3:-1])
)
def test_a_stored_run_opens_whole_and_gives_the_same_results(config, tmp_path):
    stored, method = config.parents[1], config.parent.name
    workdir = shutil.copytree(stored / method, tmp_path / "run")
    command("report", workdir=workdir)
    if method == "ccla":
        command("detect", workdir=workdir, input=stored / "telemetry.csv", output=tmp_path)
    else:
        command("predict", workdir=workdir, input=stored / "windows.npz", output=tmp_path / "scores.csv")
    expected = pd.read_csv(stored / f"{method}.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "scores.csv")[list(expected)], expected, atol=2e-3, rtol=2e-3)


def test_a_newer_format_is_refused(stored, tmp_path, refusal):
    workdir = shutil.copytree(stored / "cnn1d", tmp_path / "run")
    (workdir / "config.json").write_text(
        (workdir / "config.json").read_text().replace('"format_version": 1', '"format_version": 99')
    )
    assert "upgrade" in refusal("report", workdir=workdir)


EARLIER_CHOICES = {"ccla": {"model.name": "ccla", "rowwise.name": "residual"}}


def test_a_format_1_config_gains_the_keys_that_are_newer_than_it(stored):
    for method in ("ms_informer", "cnn1d", "ccla"):
        migrated, paper = run_folder.read_config(stored / method), resolved(method, EARLIER_CHOICES.get(method))
        assert values_of(migrated).keys() == values_of(paper).keys()
