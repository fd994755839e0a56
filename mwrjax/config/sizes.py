"""The three sizes of the shipped sweeps: the paper's protocol (""), one that a CPU can finish, and a smoke test."""

from typing import Any

from mwrjax.config.loading import load_config

VARIANTS = ("reduced", "smoke")

_REDUCED: dict[str, dict[str, Any]] = {
    "ms_informer:paper": {
        "pretrain.steps": 1000,
        "pretrain.log_every": 100,
        "finetune.steps": 1000,
        "finetune.log_every": 100,
    },
    "ms_informer": {"finetune.steps": 1600},
    "cnn1d:paper": {"finetune.steps": 600, "finetune.log_every": 50},
    "cnn1d": {"finetune.steps": 1000},
    "ccla:paper": {"train.steps": 200, "train.batch": 64, "train.log_every": 20},
}
_SMOKE_CLASSIFIER = {
    "simulator.windows": 140,
    "data.window": 128,
    "finetune.steps": 4,
    "finetune.batch": 8,
    "finetune.log_every": 4,
}
_SMOKE_PRETRAINING = {"pretrain.steps": 2, "pretrain.batch": 4, "pretrain.log_every": 2}
_SMOKE_DETECTOR = {
    "simulator.rows": 2000,
    "frames.window": 16,
    "train.steps": 2,
    "train.batch": 4,
    "train.run": 2,
    "train.log_every": 2,
}


def trial(config: str, size: str) -> dict[str, Any]:
    """The overrides that choose a shipped config at a size."""
    if size != "smoke":
        return {"config": config} | (_REDUCED.get(config, {}) if size else {})
    shipped = load_config(config)
    if shipped.task == "detect":
        return {"config": config} | _SMOKE_DETECTOR | ({"model.widths": (4, 4)} if "widths" in shipped.model else {})
    return {"config": config} | _SMOKE_CLASSIFIER | (_SMOKE_PRETRAINING if shipped.pretrain.steps else {})


def seeds(size: str, reduced: int = 3) -> int:
    return {"": 10, "reduced": reduced, "smoke": 2}[size]


def rope_sets(size: str) -> tuple[str, ...]:
    return ("c",) if size else ("a", "b", "c")
