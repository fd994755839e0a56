"""The wall time and peak memory of whole commands, start-up and reading included, at the usual size and far above it.

    python -m benchmarks.commands --data=DATA --yardsticks=YARDSTICKS --output=runs/commands

It writes about 6 GB of input into the output folder.
"""

import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags

from benchmarks import timing
from mwrjax.files import csv_bytes, read_json
from mwrjax.runs.logs import read_metrics

_DATA = flags.DEFINE_string("data", None, "The folder with cwru/ and formats/.", required=True)
_YARDSTICKS = flags.DEFINE_string("yardsticks", None, "The folder with the simulated yardsticks.", required=True)
_OUTPUT = flags.DEFINE_string("output", "runs/commands", "The folder for the inputs, the runs and the table.")
_ONLY = flags.DEFINE_string(
    "only", "", "A regular expression that a row's name must match. Later rows need earlier runs."
)

Row = tuple[str, Callable[[], str], Callable[[], str] | None]  # a name, the arguments, and what came of them


def _repeated(source: Path, rows: int, interval_s: float) -> Path:
    """The table's signals over and over, with a time column that runs on."""
    target = Path(_OUTPUT.value) / f"{source.stem}_{rows}.csv"
    if not target.exists():
        table = pd.read_csv(source, engine="pyarrow").iloc[:, 1:]
        with target.open("wb") as file:
            for start in range(0, rows, len(table)):
                times = np.arange(start, min(start + len(table), rows)) / (1 / interval_s)
                file.write(
                    csv_bytes(
                        {"time_s": times} | {name: table[name].to_numpy()[: len(times)] for name in table},
                        header=not start,
                    )
                )
    return target


# A child's peak memory starts from its parent's, so a small process stands in between.
_LAUNCHER = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - started, usage.ru_maxrss // 1024, os.waitstatus_to_exitcode(status))
"""


def _measured(arguments: str) -> dict[str, Any]:
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "mwrjax", *arguments.split()]
    seconds, megabytes, status = subprocess.check_output(command, text=True).split()
    if int(status) not in (0, 3):
        raise RuntimeError(f"mwrjax {arguments} exited with {status}")
    return {"seconds": round(float(seconds), 2), "peak MB": int(megabytes)}


def _flaws_found(folder: Path, truth_file: Path) -> str:
    found, truth = pd.read_csv(folder / "flaws.csv"), pd.read_csv(truth_file)
    errors = np.abs(found.position_m.to_numpy() - truth.position_m.to_numpy()[:, None])
    nearest, hit = errors.argmin(1), errors.min(1) <= 0.01
    right = (found.label.to_numpy()[nearest] == truth.label)[hit].mean()
    false, worst_mm = len(found) - len(set(nearest[hit])), 1000 * errors.min(1)[hit].max()
    return f"{hit.sum()} of {len(truth)} found, {false} false, within {worst_mm:.1f} mm, {right:.0%} in the right class"


def main(_: list[str]) -> None:
    data, yard, out = Path(_DATA.value), Path(_YARDSTICKS.value), Path(_OUTPUT.value)
    out.mkdir(parents=True, exist_ok=True)
    cwru, rope_pass, healthy = f"--data={data}/cwru/manifest.csv", yard / "rope_pass.csv", yard / "shearer_train.csv"
    inspect, detect = (
        f"inspect --workdir={out}/rope --speed_m_s=0.5 --diameter_mm=26 --output={out}/inspected",
        f"detect --workdir={out}/shearer --output={out}/detected",
    )
    mat = f"predict --workdir={out}/cwru --input={data}/formats/IR007_3.mat --channel=DE --output={out}/labels.csv"

    def accuracy(run: str) -> Callable[[], str]:
        return lambda: f"test accuracy {read_json(out / run / 'results.json')['test_accuracy']:.1%}"

    def pace(run: str) -> Callable[[], str]:
        """From the second block of steps, the first that compiles nothing."""
        return lambda: f"{1e3 * (second := read_metrics(out / run)[1])['seconds'] / (second['step'] / 2):.1f} ms a step"

    def short_training(config: str, stage: str, block: int, more: str = "") -> Row:
        run, steps = config.replace(":", "_"), f"--config.{stage}.steps={2 * block} --config.{stage}.log_every={block}"
        arguments = f"train --config={config} --workdir={out}/{run} {steps} {more}"
        return f"train {config}, {2 * block} steps", lambda: arguments, pace(run)

    plan: list[Row] = [
        ("train --help", lambda: "train --help", None),
        (
            "train ms_informer, CWRU, 5 labels a class",
            lambda: f"train --config=ms_informer {cwru} --config.data.labels_per_class=5 --workdir={out}/cwru",
            accuracy("cwru"),
        ),
        (
            "predict, a CWRU file, first call",
            lambda: mat,
            lambda: f"{(pd.read_csv(out / 'labels.csv').label == 'IR007').mean():.0%} right",
        ),
        ("predict, a CWRU file, second call", lambda: mat, None),
        (
            "train cnn1d, CWRU, all labels",
            lambda: f"train --config=cnn1d {cwru} --workdir={out}/cnn1d",
            accuracy("cnn1d"),
        ),
        short_training("ms_informer:paper", "pretrain", 20, "--config.finetune.steps=0"),
        short_training("ms_informer", "finetune", 200),
        short_training("cnn1d:paper", "finetune", 30),
        short_training("ccla:paper", "train", 4),
        (
            "train ms_informer, rope c, all labels",
            lambda: (
                f"train --config=ms_informer --data={yard}/rope_c_train.npz --test_data={yard}/rope_c_test.npz "
                f"--workdir={out}/rope"
            ),
            accuracy("rope"),
        ),
        (
            "inspect, 300 m, first call",
            lambda: f"{inspect} --input={rope_pass}",
            lambda: _flaws_found(out / "inspected", yard / "rope_pass_flaws.csv"),
        ),
        ("inspect, 300 m, second call", lambda: f"{inspect} --input={rope_pass}", None),
        ("inspect, 30 km", lambda: f"{inspect} --input={_repeated(rope_pass, 120_000_000, 5e-4)}", None),
        (
            "predict, 3 km",
            lambda: (
                f"predict --workdir={out}/rope --input={_repeated(rope_pass, 12_000_000, 5e-4)} "
                f"--output={out}/labels.csv"
            ),
            None,
        ),
        ("analyze, 10 minutes", lambda: f"analyze --input={rope_pass} --output={out}/analysed", None),
        (
            "analyze, 1 hour",
            lambda: f"analyze --input={_repeated(rope_pass, 7_200_000, 5e-4)} --output={out}/analysed",
            lambda: f"report of {(out / 'analysed/report.html').stat().st_size / 1e6:.1f} MB",
        ),
        (
            "train ccla, 2 million rows",
            lambda: f"train --config=ccla --data={_repeated(healthy, 2_000_000, 1)} --workdir={out}/shearer",
            None,
        ),
        ("detect, 2 million rows", lambda: f"{detect} --input={_repeated(healthy, 2_000_000, 1)}", None),
        ("detect, 20 million rows", lambda: f"{detect} --input={_repeated(healthy, 20_000_000, 1)}", None),
    ]
    rows = []
    for name, arguments, outcome in plan:
        if re.search(_ONLY.value, name):
            rows.append({"command": name} | _measured(arguments()) | {"result": outcome and outcome()})
            print(rows[-1], flush=True)
    timing.write_results(out, "commands", "Whole commands", rows)


if __name__ == "__main__":
    app.run(main)
