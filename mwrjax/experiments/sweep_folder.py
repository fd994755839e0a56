"""A sweep's folder: its plan, and its trials' results gathered into one table."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import filelock

from mwrjax.data import tables
from mwrjax.experiments.running import trial_folder
from mwrjax.experiments.trials import Trial
from mwrjax.files import columns_of, read_json, write_csv, write_json
from mwrjax.messages import UserError
from mwrjax.tasks.inputs import Inputs
from mwrjax.training import run_folder

_PLAN = "sweep.json"
_FIGURES = (
    "test_accuracy",
    "macro_f1",
    "calibration_error",
    "cross_validation_accuracy",
    "average_precision",
    "f1",
    "recall",
    "false_alarm_rate",
    "false_alarms_per_hour",
    "top_channel_accuracy",
    "seconds",
)


def is_sweep(folder: Path) -> bool:
    return (folder / _PLAN).exists()


def _inputs_fingerprint(inputs: Inputs) -> str:
    digests: list[object] = [dataclasses.astuple(inputs.options)]
    for path in filter(None, (inputs.data, inputs.test_data, inputs.flaws, inputs.events, inputs.pretrained)):
        for file in tables.data_files(path) if path.is_dir() else [path]:
            tables.require_file(file)
            with file.open("rb") as content:
                digests.append(hashlib.file_digest(content, "sha256").hexdigest())
    return run_folder.fingerprint(digests)


def claim(folder: Path, name: str, trials: list[Trial], inputs: Inputs) -> None:
    """Stores the plan. A sweep may gain seeds and levels, but a stored trial's config and data may not change."""
    data = _inputs_fingerprint(inputs)
    if (folder / "config.json").exists():
        raise UserError(f"{folder} holds a single run: choose another --workdir.")
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):
        if is_sweep(folder) and read_json(folder / _PLAN)["data_fingerprint"] != data:
            raise UserError(f"{folder} holds a sweep on other data: choose another --workdir.")
        for trial in trials:
            if ((own := trial_folder(folder, trial)) / "config.json").exists():
                run_folder.require_same_config(own, trial.config)
        listing = [
            {"trial": trial.name, "levels": trial.levels, "overrides": trial.overrides, "seed": trial.config.seed}
            for trial in trials
        ]
        plan = {"format_version": run_folder.FORMAT_VERSION, "name": name, "data_fingerprint": data}
        write_json(folder / _PLAN, plan | {"data": inputs.data and str(inputs.data), "trials": listing})


@dataclasses.dataclass(frozen=True)
class SweepResults:
    name: str
    data: str | None  # None for the simulator
    axes: list[str]
    rows: list[dict[str, Any]]  # one for each trial


def _row(folder: Path, entry: dict[str, Any]) -> dict[str, Any]:
    own = folder / entry["trial"]
    overrides = {key: str(value) for key, value in entry["overrides"].items()}
    levels = entry["levels"]  # they come first, and win where an axis is a config key
    row = {"trial": entry["trial"]} | levels | overrides | levels | {"seed": entry["seed"]}
    if (own / "results.json").exists():
        results = read_json(own / "results.json")
        figures = {name: results[name] for name in _FIGURES if results.get(name) is not None}
        per_class = {f"f1_{name}": each["f1"] for name, each in results.get("per_class", {}).items()}
        return row | {"status": "done"} | figures | per_class
    if (own / "error.txt").exists():
        return row | {"status": "failed", "error": (own / "error.txt").read_text().strip()}
    return row | {"status": "pending"}


def gather(folder: Path) -> SweepResults:
    """Reads every trial, whichever shard ran it, and writes `results.csv`."""
    plan = read_json(folder / _PLAN)
    rows = [_row(folder, entry) for entry in plan["trials"]]
    write_csv(folder / "results.csv", columns_of(rows, dict.fromkeys(key for row in rows for key in row)))
    return SweepResults(plan["name"], plan["data"], list(plan["trials"][0]["levels"]), rows)
