import importlib.util
import json

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from mwrjax.config.loading import SHIPPED, load_config
from mwrjax.reports.sweep import latex, markdown
from mwrjax.studies import running
from mwrjax.studies.statistics import ResultTable, paired_difference
from mwrjax.studies.trials import plan_trials, shard
from mwrjax.tasks.inputs import Inputs
from tests.conftest import command


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("sweeps/*.py")))
@pytest.mark.parametrize("size", ["", ":reduced", ":smoke"])
def test_every_shipped_sweep_resolves_and_shards_cover_it(name, size):
    trials = plan_trials(load_config(name + size), {"seeds": 2}, own_data=False)
    assert len({trial.config for trial in trials}) == len(trials) > 2
    assert sorted(trial.name for index in range(3) for trial in shard(trials, f"{index}/3")) == sorted(
        trial.name for trial in trials
    )


def test_table_4_has_the_papers_protocol_and_drops_the_simulated_sets_for_own_data():
    counts = [len(plan_trials(load_config("ms_informer_table4"), {}, own_data)) for own_data in (False, True)]
    methods = 8 if importlib.util.find_spec("aeon") else 7
    assert counts == [methods * 3 * 3 * 10, methods * 3 * 10]


def test_paired_differences_equal_scipys():
    a, b = np.random.default_rng(0).normal(size=(2, 5))
    mean, half = paired_difference(dict(enumerate(a)), dict(enumerate(b)))
    assert (mean - half, mean + half) == pytest.approx(scipy.stats.ttest_rel(a, b).confidence_interval())


def test_names_stay_text_in_tables():
    table = ResultTable("50%", ["a|b", "$x$"], [[r"\input{x}_1", "<b>1 ± 2"]])
    assert r"\textbackslash{}input\{x\}\_1 & \textless{}b\textgreater{}1 $\pm$ 2 \\" in latex(table)
    assert r"| a\|b | \$x\$ |" in markdown(table)


SWEEP = """
import mwrjax
from mwrjax.config import sizes
from mwrjax.config.defaults import sweep

mwrjax.register_loss("broken", lambda logits, target: 1 / 0)

def get_config():
    axes = {"finetune.loss": ("cross_entropy", "squared_error", "broken")}
    return sweep("", axes, seeds=2, model__width=8, model__layers=0, **sizes.trial("ms_informer:paper", "smoke"))
"""


def test_a_sweep_shares_pretraining_resumes_and_survives_a_failure(tmp_path, refusal, capsys):
    (tmp_path / "mine.py").write_text(SWEEP)
    given = {"config": tmp_path / "mine.py", "workdir": (out := tmp_path / "out")}
    command("sweep", shard="0/3", **given)
    assert pd.read_csv(out / "results.csv").status.tolist() == ["done"] * 2 + ["pending"] * 4
    finished = (out / "cross_entropy__seed0/results.json").stat().st_mtime_ns
    command("sweep", status=1, **given)
    results = pd.read_csv(out / "results.csv")
    assert results.status.tolist() == ["done"] * 4 + ["failed"] * 2
    assert results.error[5] == "ZeroDivisionError: division by zero"
    assert 'mine.py", line 6' in (out / "broken__seed1/error.txt").read_text()
    assert {"finetune.loss", "seed", "test_accuracy"} <= set(results)
    assert (out / "cross_entropy__seed0/results.json").stat().st_mtime_ns == finished
    assert len(list(out.glob("shared/*"))) == 2  # one pre-training for each seed
    assert "Points gained over cross_entropy" in (out / "tables.md").read_text()
    assert "another config" in refusal("sweep", config__finetune__steps=5, **given)
    command("sweep", dry_run=True, shard="0/3", **given)
    assert "2 trials, roughly 0:00:" in capsys.readouterr().out

    together = tmp_path / "together"
    running.run_trials(
        plan_trials(load_config(str(tmp_path / "mine.py")), {}, False)[:2],
        Inputs(),
        together,
        False,
        print,
        together=True,
    )
    alone, joint = (np.load(folder / "cross_entropy__seed1/model.npz") for folder in (out, together))
    assert max(np.abs(alone[name] - joint[name]).max() for name in alone) < 1e-4
    assert json.loads((together / "cross_entropy__seed1/config.json").read_text())["seed"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "figure"), [("cnn1d_table4", "test_accuracy"), ("ccla_second_face", "average_precision")]
)
def test_smoke_sweeps_run(tmp_path, name, figure):
    command("sweep", config=f"{name}:smoke", workdir=tmp_path, config__seeds=1)
    assert pd.read_csv(tmp_path / "results.csv")[figure].between(0, 1).all()
    assert ("Decision surfaces" in (tmp_path / "report.html").read_text()) == (name == "cnn1d_table4")
