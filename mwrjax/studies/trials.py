"""From a sweep's config to its trials."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from mwrjax.components import Size, typed
from mwrjax.config.loading import applied, load_config, unknown_key
from mwrjax.messages import UserError, notice


@dataclasses.dataclass(frozen=True)
class Trial:
    levels: dict[str, str]  # by axis
    overrides: dict[str, Any]  # what the levels set; "config" chooses another base
    config: Any

    @property
    def cell(self) -> str:
        """A folder name for the levels. Trials of one cell differ only in their seed."""
        return "__".join(re.sub(r"[^\w.+-]+", "-", level).strip("-") for level in self.levels.values()) or "base"

    @property
    def name(self) -> str:
        return f"{self.cell}__seed{self.config.seed}"


def plan_trials(sweep: ConfigDict, flags: Mapping[str, Any], own_data: bool) -> list[Trial]:
    """Every combination of levels, for each seed. `flags` set `seeds` and `base`, or else every trial's keys."""
    if sweep.task != "sweep":
        raise UserError(
            "This config describes one run: use mwrjax train, or wrap it with mwrjax.config.defaults.sweep."
        )
    seeds = typed("config.seeds", flags.get("seeds", sweep.seeds), Size)
    everywhere = {key: value for key, value in flags.items() if key not in ("seeds", "base")}
    axes: dict[str, dict[str, dict[str, Any]]] = {}
    for axis, level, changes in sweep.levels:
        axes.setdefault(axis, {})[level] = dict(changes)
    for axis, levels in list(axes.items()):
        keys = {key for changes in levels.values() for key in changes}
        if own_data and keys and all(key.startswith("simulator.") for key in keys):
            notice(f"The axis {axis} varies only the simulator, so it is dropped for --data.")
            del axes[axis]
        elif clash := sorted(keys & set(everywhere)):
            notice(f"The flag for {clash[0]} also overrules what the axis {axis} sets.")

    bases: dict[str, ConfigDict] = {}
    unread: dict[str, Any] = {}  # for each key that some trial lacks, such a config
    trials, read = [], set()
    for chosen in itertools.product(*(levels.items() for levels in axes.values())):
        overrides = {key: value for _, changes in chosen for key, value in changes.items()}
        changes = dict(sweep.overrides) | overrides | everywhere
        base = changes.pop("config", sweep.base)
        base = flags["base"] if "base" in flags and "config" not in overrides else base
        bases[base] = bases.get(base) or load_config(base)
        first, lacking = applied(bases[base], changes)
        read |= changes.keys() - set(lacking)
        unread |= dict.fromkeys(lacking, first)
        names = dict(zip(axes, (level for level, _ in chosen), strict=True))
        trials += [Trial(names, overrides, dataclasses.replace(first, seed=first.seed + more)) for more in range(seeds)]
    for key, config in unread.items():
        if key not in read:
            raise unknown_key(key, config)
        notice(f"Only some of the trials have the key {key}, and the others run without it.")
    if len({trial.name.casefold() for trial in trials}) < len(trials):
        raise UserError("Two levels of an axis would share a folder name: name them more differently.")
    return trials


def cells(trials: list[Trial]) -> list[list[Trial]]:
    return [list(group) for _, group in itertools.groupby(trials, lambda trial: trial.cell)]


def shard(trials: list[Trial], spec: str) -> list[Trial]:
    """ "I/N", with I from 0: every N-th cell, so that a cell's seeds stay together."""
    match = re.fullmatch(r"(\d+)/(\d+)", spec)
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"--shard={spec} is not I/N with I from 0 to N - 1: write it as in --shard=0/4.")
    return [trial for cell in cells(trials)[int(match[1]) :: int(match[2])] for trial in cell]
