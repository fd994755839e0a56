"""A trained detector: its cleaning, its scorers and its threshold, and how it scores rows as they come."""

import dataclasses
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, PyTree

from mwrjax.config import Settings
from mwrjax.data.cleaning import Cleaner, Cleaning, Steps, cleaned, fit_cleaning
from mwrjax.data.telemetry import Rows
from mwrjax.messages import UserError
from mwrjax.tasks.detect.blocks import Scored, over_steps
from mwrjax.tasks.detect.cycle import Cycle, find_period
from mwrjax.tasks.detect.network import Network, build_network
from mwrjax.tasks.detect.persistence import Persistence
from mwrjax.tasks.detect.projection import Projection
from mwrjax.tasks.detect.residual import Residual
from mwrjax.training import run_folder
from mwrjax.training.inference import on_local_devices
from mwrjax.training.journal import Journal

_CLEANING_ARRAYS = ("staleness", "reference", "low", "span")


def build_rowwise(settings: Settings, steps: int) -> Residual | Projection | None:
    """The cheap scorer that updates at every step. A span must fit several times into the training `steps`."""
    if settings.name == "none":
        return None
    if settings.name != "residual":
        return Projection(settings.name, settings.smoothing or int(np.clip(steps**0.5 / 5, 5, 100)))
    spans = tuple(span for span in settings.spans if span <= steps // 6) or (min(settings.spans),)
    squares = 0 < settings.squares_from <= steps
    return Residual(min(settings.lags, max(steps // 40, 1)), settings.ridge, spans, squares)


@dataclasses.dataclass(frozen=True)
class Detector:
    config: Settings
    cleaning: Cleaning
    training_steps: int  # the scorers are sized by it
    states: dict[str, PyTree]  # of "rowwise", "cycle", "persistence" and "network", where in use
    units: dict[str, float]  # each scorer's score is divided by its unit before the largest is taken
    threshold: float
    simulated: bool = False
    period: int = 0  # of the machine's cycle, in steps; 0 is none

    @property
    def rowwise(self) -> Residual | Projection | None:
        return build_rowwise(self.config.rowwise, self.training_steps)

    @property
    def network(self) -> Network | None:
        return build_network(self.config, self.training_steps)

    @property
    def cycle(self) -> Cycle | None:
        return Cycle(self.period) if self.period else None

    @property
    def persistence(self) -> Persistence | None:
        return Persistence(self.config.rowwise.persistence) if "persistence" in self.states else None

    @property
    def history(self) -> int:
        """The steps that a score depends on."""
        longest = max(scorer.history for scorer in (self.rowwise, self.cycle, self.network) if scorer)
        return longest + (self.persistence.span if self.persistence else 0)

    @property
    def merge_steps(self) -> int:
        """Alarms closer together than this are one event."""
        rowwise, network = self.rowwise, self.network
        memory = max(rowwise.history if rowwise else 0, network.framing.hop if network else 0)
        return memory if self.config.alarm.merge_steps is None else self.config.alarm.merge_steps

    @functools.cached_property
    def _device_states(self) -> dict[str, PyTree]:
        return on_local_devices(self.states)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # devices cannot be copied

    def score(self, steps: Steps) -> Scored:
        """Blame is each channel's share, and comes from the scorer that gave the score."""
        rowwise, network, parts = self.rowwise, self.network, {}
        if rowwise:
            score, blame = over_steps(rowwise, self._device_states["rowwise"], steps, rowwise.history)
            if self.cycle:
                score = score * self.cycle.factor(self.states["cycle"], steps)
            if self.persistence:
                score = score * self.persistence.factor(self.states["persistence"], score, steps.age)
            parts["rowwise"] = score, blame
        if network:
            parts["network"] = network.score(self._device_states["network"], steps)
        (score, blame), *others = (
            (score / np.float32(self.units[name]), blame) for name, (score, blame) in parts.items()
        )
        for other_score, other_blame in others:
            higher = ~(other_score <= score) & ~np.isnan(other_score)
            score[higher], blame[higher] = other_score[higher], other_blame[higher]
        return score, blame

    def save(self, folder: Path) -> None:
        cleaning = dataclasses.asdict(self.cleaning)
        arrays = self.states | {"cleaning": {name: cleaning.pop(name) for name in _CLEANING_ARRAYS}}
        facts = {name: getattr(self, name) for name in ("training_steps", "units", "threshold", "simulated", "period")}
        run_folder.save_model(folder, facts | {"cleaning": cleaning}, arrays)


def load_detector(folder: Path) -> Detector:
    config, facts, arrays = run_folder.load_model(folder, "detect")
    cleaning = facts.pop("cleaning") | arrays.pop("cleaning")
    return Detector(config, Cleaning(tuple(cleaning.pop("channels")), **cleaning), states=arrays, **facts)


def _level(scores: Float[np.ndarray, "steps"], false_rate: float) -> float:
    return max(float(np.nanquantile(scores, 1 - false_rate)), 1e-6)


def _fit_rowwise(
    scorer: Residual | Projection, settings: Settings, steps: Steps, calibration: slice
) -> tuple[dict[str, PyTree], Float[np.ndarray, "steps"], int]:
    """The states of the scorer and of the factors that the data supports, the held-out scores, and the period."""
    states = {}
    states["rowwise"], held_out = scorer.fit(steps, calibration)
    cycle, persistence = Cycle(find_period(steps.values, settings.longest_cycle)), Persistence(settings.persistence)
    if cycle.period and (state := cycle.fit(steps)):
        states["cycle"], held_out = state, held_out * cycle.factor(state, steps)
    if persistence.span and (state := persistence.fit(held_out, steps.age)):
        states["persistence"], held_out = state, held_out * persistence.factor(state, held_out, steps.age)
    return states, held_out, cycle.period if "cycle" in states else 0


def fit_detector(
    config: Settings, rows: Rows, channels: tuple[str, ...], reference: np.ndarray, timed: bool, journal: Journal
) -> tuple[Detector, Float[np.ndarray, "steps"]]:
    """From healthy rows, split in time. Also returns the held-out scores that set the threshold."""
    data, alarm = config.data, config.alarm
    train_share = 1 - data.validation_share - data.calibration_share
    if train_share <= 0 or config.model.name == config.rowwise.name == "none":
        raise UserError("The config leaves nothing to train: check model.name, rowwise.name and the two data shares.")
    if len(rows.times) < data.least_rows:
        raise UserError(f"The training data has {len(rows.times)} rows: give at least {data.least_rows} healthy ones.")
    cleaning = fit_cleaning(rows, channels, reference, timed, data.interval_s, data.staleness_s, train_share)
    steps = cleaned(rows, cleaning)
    count = len(steps.age)
    if np.count_nonzero(steps.age >= data.least_rows // 10) < data.least_rows / 2:
        raise UserError(
            "Too few rows in a row have a value for every channel: choose channels with --channel, "
            "or raise data.staleness_s."
        )
    train, calibration = slice(round(count * train_share)), slice(round(count * (1 - data.calibration_share)), count)

    states: dict[str, PyTree] = {}
    scores, period = {}, 0
    if rowwise := build_rowwise(config.rowwise, count):
        states, scores["rowwise"], period = _fit_rowwise(rowwise, config.rowwise, steps, calibration)
    if network := build_network(config, count):
        states["network"], scores["network"] = network.fit(steps, train, calibration, journal)
    units = dict.fromkeys(scores, 1.0)
    if rowwise and network:
        units = {name: _level(held_out, alarm.false_rate) for name, held_out in scores.items()}
        units["network"] /= config.frames.weight
    held_out = np.fmax.reduce([scores[name] / units[name] for name in scores])
    # Few healthy rows show few of the machine's moods, so the threshold gets a margin that shrinks as they grow.
    looks = np.count_nonzero(~np.isnan(held_out)) / (rowwise or network).history  # type: ignore[union-attr]
    threshold = _level(held_out, alarm.false_rate) * (1 + alarm.margin / looks**0.5)
    return Detector(config, cleaning, count, states, units, threshold, period=period), held_out


class Scores(NamedTuple):
    score: Float[np.ndarray, "rows"]  # NaN in an outage, and until there is enough history
    blame: Float[np.ndarray, "rows channels"]


class Scorer:
    """Scores sorted rows in any number of calls. How they are divided does not change a score."""

    def __init__(self, detector: Detector) -> None:
        self.detector, self.cleaner = detector, Cleaner(detector.cleaning)
        channels = len(detector.cleaning.channels)
        self.recent = Steps(np.zeros((1, channels), np.float32), np.zeros(1, np.int32))

    def __call__(self, rows: Rows) -> Scores:
        new, seen = self.cleaner(rows)
        steps, before = Steps(*map(np.concatenate, zip(self.recent, new, strict=True))), len(self.recent.age)
        score, blame = self.detector.score(steps)
        self.recent = steps.take(slice(-self.detector.history - 1, None))
        at = before - 1 + np.maximum(seen, 0)
        return Scores(np.where(seen >= 0, score[at], np.nan), blame[at])
