"""A sweep's folder: its plan, and its trials' results gathered into one table."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

from mwrjax.config.tasks import FORMAT_VERSION
from mwrjax.data import tables
from mwrjax.data.fingerprint import fingerprint
from mwrjax.files import columns_of, read_json, write_csv, write_json
from mwrjax.messages import UserError
from mwrjax.runs import folder as run_folder
from mwrjax.runs.locks import locked
from mwrjax.studies.running import trial_folder
from mwrjax.studies.trials import Trial
from mwrjax.tasks.inputs import Inputs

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
    for path in (value for value in vars(inputs).values() if isinstance(value, Path)):
        for file in tables.data_files(path) if path.is_dir() else [path]:
            tables.require_file(file)
            with file.open("rb") as content:
                digests.append(hashlib.file_digest(content, "sha256").hexdigest())
    return fingerprint(digests)


def claim(folder: Path, name: str, trials: list[Trial], inputs: Inputs) -> None:
    """Stores the plan. A sweep may gain seeds and levels, but a stored trial's config, code and data may not change."""
    data = _inputs_fingerprint(inputs)
    if (folder / "config.json").exists():
        raise UserError(f"{folder} holds a single run: choose another --workdir.")
    with locked(folder, wait=True):
        if is_sweep(folder) and read_json(folder / _PLAN)["data_fingerprint"] != data:
            raise UserError(f"{folder} holds a sweep on other data: choose another --workdir.")
        for trial in trials:
            if run_folder.has_begun(own := trial_folder(folder, trial)):
                run_folder.require_same_recipe(own, trial.config)
        listing = [
            {"trial": trial.name, "levels": trial.levels, "overrides": trial.overrides, "seed": trial.config.seed}
            for trial in trials
        ]
        plan = {"format_version": FORMAT_VERSION, "name": name, "data_fingerprint": data}
        write_json(folder / _PLAN, plan | {"data": inputs.data and str(inputs.data), "trials": listing})


@dataclasses.dataclass(frozen=True)
class SweepResults:
    name: str
    data: str | None  # None for the simulator
    axes: list[str]
    rows: list[dict[str, Any]]  # one for each trial
    own_metrics: list[str]  # that a plugin registered


def _row(folder: Path, entry: dict[str, Any]) -> dict[str, Any]:
    own = folder / entry["trial"]
    overrides = {key: str(value) for key, value in entry["overrides"].items()}
    levels = entry["levels"]  # they come first, and win where an axis is a config key
    row = {"trial": entry["trial"]} | levels | overrides | levels | {"seed": entry["seed"]}
    if (own / "results.json").exists():
        results = read_json(own / "results.json")
        own_metrics = results.get("own_metrics", [])
        figures = {name: results[name] for name in (*_FIGURES, *own_metrics) if results.get(name) is not None}
        per_class = {f"f1_{name}": each["f1"] for name, each in results.get("per_class", {}).items()}
        return row | {"status": "done", "own_metrics": own_metrics} | figures | per_class
    if (own / "error.txt").exists():
        return row | {"status": "failed", "error": (own / "error.txt").read_text().partition("\n")[0]}
    return row | {"status": "pending"}


def gather(folder: Path) -> SweepResults:
    """Reads every trial, whichever shard ran it, and writes `results.csv`."""
    plan = read_json(folder / _PLAN)
    rows = [_row(folder, entry) for entry in plan["trials"]]
    header = dict.fromkeys(key for row in rows for key in row if key != "own_metrics")
    write_csv(folder / "results.csv", columns_of(rows, header))
    own = dict.fromkeys(name for row in rows for name in row.get("own_metrics", ()))
    return SweepResults(plan["name"], plan["data"], list(plan["trials"][0]["levels"]), rows, list(own))
