"""The detector's recipe: clean, fit each scorer, and set the threshold on held-out healthy rows."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, PyTree

from mwrjax.data.cleaning import Steps, cleaned, fit_cleaning
from mwrjax.detect.config import DetectorConfig, Rowwise
from mwrjax.detect.cycle import Cycle, find_period
from mwrjax.detect.datasets import Telemetry
from mwrjax.detect.detector import Detector, build_scorer
from mwrjax.detect.network import build_network
from mwrjax.detect.persistence import Persistence
from mwrjax.detect.scorers import RowScorer
from mwrjax.messages import UserError
from mwrjax.training.loop import Hook


def _level(scores: Float[np.ndarray, "steps"], false_rate: float) -> float:
    return max(float(np.nanquantile(scores, 1 - false_rate)), 1e-6)


def _fit_rowwise(
    scorer: RowScorer, settings: Rowwise, steps: Steps, calibration: slice
) -> tuple[dict[str, PyTree], Float[np.ndarray, "steps"], int]:
    """The states of the scorer and of the factors that the data supports, the held-out scores, and the period."""
    states = {}
    states["rowwise"], held_out = scorer.calibrate(steps, calibration)
    if not np.nanmin(held_out, initial=np.inf) >= 0 or np.isnan(held_out).all():
        raise UserError(f"The row scorer {settings.scorer.name} must give healthy rows scores of zero or more.")
    cycle, persistence = Cycle(find_period(steps.values, settings.longest_cycle)), Persistence(settings.persistence)
    if cycle.period and (state := cycle.fit(steps)):
        states["cycle"], held_out = state, held_out * cycle.factor(state, steps)
    if persistence.span and (state := persistence.fit(held_out, steps.age)):
        states["persistence"], held_out = state, held_out * persistence.factor(state, held_out, steps.age)
    return states, held_out, cycle.period if "cycle" in states else 0


def fit(
    config: DetectorConfig, healthy: Telemetry, hooks: Sequence[Hook] = (), start: Detector | None = None
) -> Detector:
    """Trains a detector.

    Args:
        config: The recipe.
        healthy: The rows, which are split in time. Their test part is never read.
        hooks: For the network's loop.
        start: A detector whose network is trained further. All else is fitted anew.
    """
    data, alarm, rows = config.data, config.alarm, healthy.rows
    if len(rows.times) < data.least_rows:
        raise UserError(f"The training data has {len(rows.times)} rows: give at least {data.least_rows} healthy ones.")
    if start and ("network" not in start.states or start.cleaning.channels != healthy.channels):
        raise UserError("--continue_from needs a detector with a network, and data with its channels in their order.")
    cleaning = fit_cleaning(
        rows, healthy.channels, healthy.reference, healthy.timed, data.interval_s, data.staleness_s, data.train_share
    )
    steps = cleaned(rows, cleaning)
    count = len(steps.age)
    if np.count_nonzero(steps.age >= data.least_rows // 10) < data.least_rows / 2:
        raise UserError(
            "Too few rows in a row have a value for every channel: choose channels with --channel, "
            "or raise data.staleness_s."
        )
    train = slice(round(count * data.train_share))
    calibration = slice(round(count * (1 - data.calibration_share)), count)

    states: dict[str, PyTree] = {}
    scores, period = {}, 0
    if rowwise := build_scorer(config.rowwise, count):
        states, scores["rowwise"], period = _fit_rowwise(rowwise, config.rowwise, steps, calibration)
    if network := build_network(config, count):
        earlier = start.states["network"]["params"] if start else None
        states["network"], scores["network"] = network.fit(steps, train, calibration, config, hooks, earlier)
    units = dict.fromkeys(scores, 1.0)
    if rowwise and network:
        units = {name: _level(held_out, alarm.false_rate) for name, held_out in scores.items()}
        units["network"] /= config.frames.weight
    held_out = np.fmax.reduce([scores[name] / units[name] for name in scores])
    held_out = held_out[~np.isnan(held_out)]
    # Few healthy rows show few of the machine's states, so the threshold gets a margin that shrinks as they grow.
    independent = len(held_out) / max((rowwise or network).history, 1)  # type: ignore[union-attr]
    threshold = _level(held_out, alarm.false_rate) * (1 + alarm.margin / independent**0.5)
    return Detector(config, cleaning, count, states, units, threshold, healthy.simulated, period, held_out)
