"""Configs with every key at its default. The files in configs/ start from these."""

from typing import Any

from ml_collections import ConfigDict

from mwrjax.components import flattened, parse, settings
from mwrjax.config.tasks import TASKS, nested


def _defaults(task: str, model: dict[str, Any]) -> ConfigDict:
    """Of `model`, only the given keys: those carry over to whichever model has fields of the same names."""
    given = flattened(model, "model.")
    found = settings(parse(TASKS[task], given, stored=True))
    return ConfigDict(nested({each.path: each.value for each in found if each.owner != "model.name"} | given))


def classifier(**model: Any) -> ConfigDict:
    """A neural classifier's config. `model` is the encoder's name and fields."""
    return _defaults("classify", model)


def classical(**model: Any) -> ConfigDict:
    """The config of a classifier from scikit-learn or aeon. `model` is its name."""
    return _defaults("classical", model)


def detector(**model: Any) -> ConfigDict:
    """A detector's config. `model` is the network's name and fields; "none" is no network."""
    return _defaults("detect", model)


def sweep(base: str, axes: dict[str, Any], seeds: int = 3, **overrides: Any) -> ConfigDict:
    """A sweep's config: every combination of the axes' levels, for each seed.

    Args:
        base: The config that each trial starts from, as `--config` takes it. The override "config" chooses another.
        axes: Maps a config key to its values, or a name of your own to named sets of overrides.
        seeds: How many seeds each combination is trained with.
        **overrides: For every trial that has the key, with `__` for the dot: `finetune__steps=100`.
    """
    levels = tuple(
        (axis, name, tuple(changes.items()))
        for axis, values in axes.items()
        for name, changes in (values.items() if isinstance(values, dict) else ((str(v), {axis: v}) for v in values))
    )
    fixed = tuple((key.replace("__", "."), value) for key, value in overrides.items())
    return ConfigDict({"task": "sweep", "base": base, "seeds": seeds, "levels": levels, "overrides": fixed})
