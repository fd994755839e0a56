"""Few-label accuracy of the bare configs beside MiniRocket, and the ablation of each ingredient.

    python -m benchmarks.accuracy --data=DATA --yardsticks=YARDSTICKS --output=runs/accuracy

Finished runs in the output folder are reused. On a GPU the seeds of a run are trained together.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import mwrjax
from benchmarks import timing
from mwrjax import runtime
from mwrjax.config.loading import resolved
from mwrjax.files import read_json, write_arrays
from mwrjax.studies.statistics import mean_and_spread
from mwrjax.tasks.inputs import Inputs
from mwrjax.tasks.train import train

_DATA = flags.DEFINE_string("data", None, "The folder with cwru/ and ford_b/.", required=True)
_YARDSTICKS = flags.DEFINE_string("yardsticks", None, "The folder with the simulated rope_*.npz.", required=True)
_OUTPUT = flags.DEFINE_string("output", "runs/accuracy", "The folder for the runs and the table.")
_RECIPES = flags.DEFINE_string("recipes", "", "A regular expression that a recipe's name must match.")
_SETS = flags.DEFINE_string("sets", "", "A regular expression that a set's name must match.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "The number of seeds.")
_STEPS = flags.DEFINE_integer("steps", None, "Fine-tuning steps in place of each recipe's own, for a cheaper ablation.")

RECIPES: dict[str, tuple[str, dict[str, Any]]] = {
    "ms_informer": ("ms_informer", {}),
    "MiniRocket": ("baseline:minirocket", {}),
    "cnn1d": ("cnn1d", {}),
    "no unlabelled data": ("ms_informer", {"selftrain.rounds": 0}),
    "no spectral opinion": ("ms_informer", {"spectral.trust": 0.0}),
    "no spectral augmentations": ("ms_informer", {"spectral.augmentations": ()}),
    "no propagation": ("ms_informer", {"selftrain.propagation": 0.0}),
    "background kept": ("ms_informer", {"signal.background": "keep"}),
    "background always removed": ("ms_informer", {"signal.background": "remove"}),
    "no augmentation": ("ms_informer", {"finetune.augmentations": (), "spectral.augmentations": ()}),
    "no attention layers": ("ms_informer", {"model.layers": 0}),
    "with pre-training": ("ms_informer", {"pretrain.steps": 1000}),
    "bfloat16": ("ms_informer", {"precision": "bfloat16"}),
}


def _mostly_one_class(source: Path, target: Path, common: int, k: int) -> Path:
    """The first k windows of each class, and then a pool of which 90% is the class `common`."""
    stored = dict(np.load(source))
    y = stored["y"]
    labelled = np.concatenate([np.flatnonzero(y == label)[:k] for label in np.unique(y)])
    rest = np.setdiff1d(np.arange(len(y)), labelled)
    many = rest[y[rest] == common]
    rows = np.concatenate([labelled, many, rest[y[rest] != common][: len(many) // 9]])
    write_arrays(target, stored | {"x": stored["x"][rows], "y": y[rows]})
    return target


def data_sets(data: Path, yardsticks: Path, output: Path) -> dict[str, tuple[Inputs, int | None]]:
    def rope(name: str, common: int | None = None) -> Inputs:
        source = yardsticks / f"rope_{name}_train.npz"
        train_file = source if common is None else _mostly_one_class(source, output / f"uneven_{name}.npz", common, 27)
        return Inputs(train_file, yardsticks / f"rope_{name}_test.npz")

    cwru = Inputs(data / "cwru/manifest.csv")
    return {
        "rope a, k=27": (rope("a"), 27),
        "rope b, k=27": (rope("b"), 27),
        "rope c, k=27": (rope("c"), 27),
        "rope c, k=82": (rope("c"), 82),
        "FordB, k=18": (Inputs(data / "ford_b/train.npz", data / "ford_b/test.npz"), 18),
        "CWRU, k=1": (cwru, 1),
        "uneven a, k=27": (rope("a", common=3), 27),
        "uneven c, k=27": (rope("c", common=0), 27),
        "CWRU, all labels": (cwru, None),
    }


def _results(folder: Path, config: str, overrides: dict[str, Any], inputs: Inputs) -> dict[str, Any]:
    if not (folder / "results.json").exists():
        train(resolved(config, overrides), inputs, folder)
    return read_json(folder / "results.json")


def main(_: list[str]) -> None:
    mwrjax.setup()
    output, rows = Path(_OUTPUT.value), []
    sets = data_sets(Path(_DATA.value), Path(_YARDSTICKS.value), output)
    for recipe in (name for name in RECIPES if re.search(_RECIPES.value, name)):
        for name in (name for name in sets if re.search(_SETS.value, name)):
            (config, overrides), (inputs, k) = RECIPES[recipe], sets[name]
            overrides = overrides | ({"finetune.steps": _STEPS.value} if _STEPS.value else {})
            together = not runtime.on_cpu() and "baseline" not in config
            plans = [{"members": _SEEDS.value}] if together else [{"seed": seed} for seed in range(_SEEDS.value)]
            folders = (
                output / re.sub(r"\W+", "_", f"{recipe} {name} {_STEPS.value or ''} {index}")
                for index in range(len(plans))
            )
            runs = [
                _results(folder, config, overrides | plan | {"data.labels_per_class": k}, inputs)
                for folder, plan in zip(folders, plans, strict=True)
            ]
            row = {
                "recipe": recipe,
                "set": name,
                "accuracy %": mean_and_spread(
                    [a for run in runs for a in run.get("member_accuracies", [run["test_accuracy"]])]
                ),
            }
            if not together:  # these figures would be the ensemble's
                row["worst class %"] = mean_and_spread(
                    [min(each["recall"] for each in run["per_class"].values()) for run in runs]
                )
                row |= {
                    "calibration error": max(run["calibration_error"] for run in runs),
                    "longest run s": round(max(run["seconds"] for run in runs)),
                }
            print(row, flush=True)
            rows.append(row)
    timing.write_results(output, "accuracy", f"Test accuracy, {_SEEDS.value} seeds", rows)


if __name__ == "__main__":
    app.run(main)
