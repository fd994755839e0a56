"""Every config key, with a neutral default. The files in configs/ start from these."""

from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def _stage(**own: Any) -> dict[str, Any]:
    optimizer = {
        "name": "adam",
        "rate": 1e-3,
        "schedule": "constant",
        "momentum": 0.0,
        "weight_decay": 0.0,
        "clip": 0.0,
        "plateau_patience": 0,
        "plateau_factor": 0.8,
        "plateau_gain": 1e-4,
    }
    stage = {"steps": placeholder(int), "epochs": 0, "batch": 32, "log_every": 0, "patience": 0, "optimizer": optimizer}
    return stage | own


def _run(task: str, model: dict[str, Any]) -> dict[str, Any]:
    return {"task": task, "seed": 0, "precision": "float32", "cpu_chunk": 0, "cpu_predict_chunk": 8, "model": model}


def classifier(**model: Any) -> ConfigDict:
    """`model` is the encoder's name and fields."""
    return ConfigDict(
        _run("classify", model)
        | {
            "members": 1,
            "gpu_predict_chunk": 256,
            "data": {
                "window": 1024,
                "hop": 0,
                "labels_per_class": placeholder(int),
                "label_ratio": 1.0,
                "split": "auto",
                "test_share": 0.2,
                "validation_share": 0.0,
                "rate_hz": placeholder(float),
                "speed_m_s": placeholder(float),
                "broken_wires": "",
                "rest": "quiet",
            },
            "simulator": {
                "set": "c",
                "windows": 6400,
                "rate_hz": 2000.0,
                "seed": 0,
                "recordings": 0,
                "test_lift_off": 1.0,
                "test_speed": 1.0,
            },
            "signal": {
                "background": "keep",
                "tones": 3,
                "denoising": "none",
                "wavelet": "haar",
                "level": 12,
                "z_score": False,
                "record": 8000,
            },
            "augment": {
                "noise": 0.05,
                "translation": 1.0,
                "jitter": 0.07,
                "scaling": 0.06,
                "varying_noise": 0.3,
                "reversal": 0.5,
                "inversion": 0.5,
                "colouring": 0.3,
                "band_noise": 0.3,
            },
            "head": {"hidden": (32,), "projection": (64, 32), "relation": False},
            "pretrain": _stage(pairing="C4", temperature=0.2),
            "finetune": _stage(augmentations=(), loss="cross_entropy", balanced=False, freeze_encoder=False),
            "selftrain": {"rounds": 0, "share": 0.0, "first_kept": 0.3, "last_kept": 0.95, "propagation": 0.0},
            "spectral": {"trust": 0.0, "augmentations": ()},
        }
    )


def detector(**model: Any) -> ConfigDict:
    """`model` is the network's name and fields; "none" is no network."""
    return ConfigDict(
        _run("detect", model)
        | {
            "data": {
                "interval_s": placeholder(float),
                "staleness_s": placeholder(float),
                "least_rows": 100,
                "validation_share": 0.2,
                "calibration_share": 0.2,
            },
            "simulator": {"rows": 100_000, "face": "first", "seed": 0},
            "frames": {
                "matrices": ("pearson", "spearman", "inner"),
                "window": placeholder(int),
                "hop": 0,
                "sequence": 5,
                "calibrate_cells": False,
                "weight": 1.0,
            },
            "rowwise": {
                "name": "none",
                "lags": 10,
                "ridge": 10.0,
                "spans": (2, 8, 32, 64, 128),
                "smoothing": placeholder(int),
                "longest_cycle": 0,
                "persistence": 0,
                "squares_from": 0,
            },
            "alarm": {"false_rate": 0.001, "margin": 0.0, "merge_steps": placeholder(int)},
            "train": _stage(run=8),
        }
    )


def sweep(base: str, axes: dict[str, Any], seeds: int = 3, **overrides: Any) -> ConfigDict:
    """`axes` maps a config key to its values, or a name of one's own to named sets of overrides.

    `overrides` apply to every trial, with `__` for the dot: `finetune__steps=100`.
    """
    levels = tuple(
        (axis, name, tuple(changes.items()))
        for axis, values in axes.items()
        for name, changes in (values.items() if isinstance(values, dict) else ((str(v), {axis: v}) for v in values))
    )
    fixed = tuple((key.replace("__", "."), value) for key, value in overrides.items())
    return ConfigDict({"task": "sweep", "base": base, "seeds": seeds, "levels": levels, "overrides": fixed})
