"""The detectors on the shearer yardstick, SKAB and ASD, beside simple methods and chance.

    python -m benchmarks.anomalies --data=DATA --yardsticks=YARDSTICKS --output=runs/anomalies

Each set is cut into the product's ordinary inputs. Finished runs in the output folder are reused.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags

import mwrjax
from benchmarks import timing
from mwrjax.config.loading import resolved
from mwrjax.data.options import ReadOptions
from mwrjax.detect.evaluation import fault_rows
from mwrjax.detect.metrics import average_precision
from mwrjax.files import read_json, write_csv, write_text
from mwrjax.runs.models import load_detector
from mwrjax.tasks.detection import detect_file
from mwrjax.tasks.inputs import Inputs
from mwrjax.tasks.train import train

_DATA = flags.DEFINE_string("data", None, "The folder with skab/ and asd/.", required=True)
_YARDSTICKS = flags.DEFINE_string("yardsticks", None, "The folder with the simulated shearer_*.csv.", required=True)
_OUTPUT = flags.DEFINE_string("output", "runs/anomalies", "The folder for the runs and the table.")
_METHODS = flags.DEFINE_string("methods", "", "A regular expression that a method's name must match.")
_SETS = flags.DEFINE_list("sets", ["shearer", "SKAB", "ASD"], "The sets to run.")
_PAPER_EPOCHS = flags.DEFINE_integer("paper_epochs", 356, "The epochs of ccla:paper. On a CPU, take far fewer.")

_STRICT = {
    f"alarm.{key}": getattr(resolved("ccla").alarm, key) for key in ("false_rate", "margin")
}  # the bare config's rule
_PAPER_WINDOWS = {"shearer": 200, "SKAB": 8, "ASD": 20}  # 400 rows hold no sequence of 200 x 5
_SMOOTHING = {"shearer": 100, "SKAB": 10, "ASD": 5}  # the simple methods get a setting for each set
_AFTERMATH_ROWS = 1000
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "ccla": ("ccla", {}),
    "ccla, residual only": ("ccla", {"model.name": "none"}),
    "ccla, network only": ("ccla", {"rowwise.name": "none"}),
    "ccla, network only, mean error": ("ccla", {"rowwise.name": "none", "frames.calibrate_cells": False}),
    "ccla, residual only, one span": ("ccla", {"model.name": "none", "rowwise.spans": (32,)}),
    "ccla, residual only, one lag": ("ccla", {"model.name": "none", "rowwise.lags": 1}),
    "ccla, residual only, no cycle": ("ccla", {"model.name": "none", "rowwise.longest_cycle": 0}),
    "ccla, residual only, no persistence": ("ccla", {"model.name": "none", "rowwise.persistence": 0}),
    "ccla, residual only, no squares": ("ccla", {"model.name": "none", "rowwise.squares_from": 0}),
    "Mahalanobis": ("baseline:mahalanobis", _STRICT),
    "PCA": ("baseline:pca", _STRICT),
    "ccla:paper": ("ccla:paper", {}),
}


def entities(name: str, folder: Path) -> Iterator[Inputs]:
    """The healthy rows, test rows and faults of each machine in a set."""
    data, yardsticks = Path(_DATA.value), Path(_YARDSTICKS.value)
    if name == "shearer":
        yield Inputs(
            yardsticks / "shearer_train.csv",
            yardsticks / "shearer_test.csv",
            events=yardsticks / "shearer_test_events.csv",
        )
    for path in sorted(data.glob("skab/[ov]*/*.csv")) if name == "SKAB" else ():
        header, *lines = path.read_text().splitlines()
        train_file, test_file = (folder / f"{path.parent.name}_{path.stem}_{part}.csv" for part in ("train", "test"))
        write_text(train_file, "\n".join([header, *lines[:400]]))
        write_text(test_file, "\n".join([header, *lines[400:]]))
        yield Inputs(train_file, test_file, options=ReadOptions(label_column="anomaly"))
    for path in sorted(data.glob("asd/*.npz")) if name == "ASD" else ():
        stored, events = np.load(path), pd.read_csv(data / "asd/events.csv")
        files = [folder / f"{path.stem}_{part}.csv" for part in ("train", "test", "events")]
        for file, part in zip(files, ("train", "test"), strict=False):
            write_csv(file, {f"c{index}": column for index, column in enumerate(stored[part].T)})
        own = events[events.entity == path.stem]
        write_csv(
            files[2],
            {
                "start_row": own.start_row,
                "stop_row": own.stop_row,
                "channels": [re.sub(r"(\d+)", r"c\1", text) for text in own.channels],
            },
        )
        yield Inputs(*files[:2], events=files[2])


def _figures(scores: list[np.ndarray], alarms: list[np.ndarray], truths: list[np.ndarray]) -> dict[str, Any]:
    """Average precision is a mean over the machines.
    F1 and the false-alarm share pool all rows, as SKAB's own table does."""
    precisions = [average_precision(score, truth) for score, truth in zip(scores, truths, strict=True)]
    alarm, truth = np.concatenate(alarms), np.concatenate(truths)
    return {
        "average precision": round(float(np.mean(precisions)), 3),
        "of every second machine": round(float(np.mean(precisions[1::2])), 3) if len(precisions) > 1 else None,
        "F1": round(float(2 * (alarm & truth).sum() / (alarm.sum() + truth.sum())), 3),
        "healthy rows in alarm": f"{alarm[~truth].mean():.1%}",
    }


def _method_row(
    name: str, method: str, machines: list[Inputs], output: Path
) -> tuple[dict[str, Any], list[np.ndarray]]:
    config, overrides = METHODS[method]
    if config == "ccla:paper":
        overrides = {"frames.window": _PAPER_WINDOWS[name], "train.epochs": _PAPER_EPOCHS.value}
    if config.startswith("baseline"):
        overrides = overrides | {"rowwise.smoothing": _SMOOTHING[name]}
    found, seconds = [], []
    for index, inputs in enumerate(machines):
        folder = output / re.sub(r"\W+", "_", f"{name} {method} {index}")
        if not (folder / "results.json").exists():
            train(resolved(config, overrides), Inputs(inputs.data), folder)
        seconds.append(read_json(folder / "results.json")["seconds"])
        found.append(
            detect_file(load_detector(folder), inputs.test_data, folder / "detected", inputs.events, inputs.options)
        )
    truths, alarms = (
        [fault_rows(each.faults, len(each.score)) for each in found],
        [each.score > each.detector.threshold for each in found],
    )
    faults, first = sum(len(each.faults) for each in found), found[0].summary
    row = _figures([each.score for each in found], alarms, truths) | {
        "faults found": f"{sum(each.summary['faults_found'] for each in found)} of {faults}"
    }
    if first["top_channel_accuracy"] is not None:
        row["top channel right"] = round(sum(each.summary["top_channel_accuracy"] * len(each.faults) for each in found))
    if name == "shearer":
        settled = ~fault_rows(
            [fault._replace(stop=fault.stop + _AFTERMATH_ROWS) for fault in found[0].faults], len(truths[0])
        )
        row |= {
            "false events in 8 h": round(8 * first["false_alarms_per_hour"], 2),
            "settled healthy rows in alarm": f"{alarms[0][settled].mean():.2%}",
        }
    return row | {"longest training s": round(max(seconds))}, truths


def main(_: list[str]) -> None:
    mwrjax.setup()
    output, rows, rng = Path(_OUTPUT.value), [], np.random.default_rng(0)
    for name in _SETS.value:
        machines = list(entities(name, output / "inputs"))
        for method in (method for method in METHODS if re.search(_METHODS.value, method)):
            row, truths = _method_row(name, method, machines, output)
            rows.append({"set": name, "method": method} | row)
            print(rows[-1], flush=True)
        chance = [rng.random(len(truth)) for truth in truths]
        rows.append({"set": name, "method": "random"} | _figures(chance, [score > 0.9 for score in chance], truths))
        rows.append(
            {"set": name, "method": "always alarm"}
            | _figures([0 * score for score in chance], [score >= 0 for score in chance], truths)
        )
    timing.write_results(output, "anomalies", "Anomaly detection", rows)


if __name__ == "__main__":
    app.run(main)
