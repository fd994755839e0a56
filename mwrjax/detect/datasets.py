"""What a detector trains on, and the data sets that `dataset` chooses from for a training without --data."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from mwrjax.components import Count, Registry, Rule, between
from mwrjax.data import telemetry
from mwrjax.data.fingerprint import fingerprint
from mwrjax.data.simulate import shearer
from mwrjax.data.telemetry import Feed, Rows
from mwrjax.messages import choose, notice

DATASETS = Registry("detector's data set")
MOST_SIMULATED_ROWS = 5_000_000

_SIMULATED_FAULTS = 12


class TestRows(NamedTuple):
    feed: Feed
    rows: Rows
    faults: Sequence[Any] | None  # None where they are not known


@dataclasses.dataclass(frozen=True)
class Telemetry:
    """Healthy `rows` of these `channels`, about their `reference` levels, and perhaps a `test`."""

    rows: Rows
    channels: tuple[str, ...]
    reference: np.ndarray
    timed: bool
    simulated: bool = False
    test: TestRows | None = None
    units: tuple[str, ...] = ()
    dated: bool = False

    @classmethod
    def of(cls, feed: Feed) -> "Telemetry":
        """Loads a `feed`, without the rows that it does not label as healthy."""
        rows, reference = telemetry.load(feed)
        return cls(
            rows, tuple(feed.channels), reference, feed.clock != "none", units=feed.units, dated=feed.clock == "dates"
        )

    def without(self, unhealthy: np.ndarray) -> "Telemetry":
        """With an outage in place of the rows that are marked `unhealthy`."""
        if not unhealthy.any():
            return self
        values = np.where(unhealthy[:, None], np.float32(telemetry.BAD), self.rows.values)
        return dataclasses.replace(self, rows=self.rows._replace(values=values))

    def fingerprint(self) -> str:
        return fingerprint([self.channels, self.reference, self.rows.times, self.rows.values])


@dataclasses.dataclass(frozen=True)
class ShearerSimulator:
    """A simulated coal shearer: healthy rows to train on, and as many with 12 faults to test on.

    Args:
        rows: In each of the two parts.
        face: The first or second mining face.
        seed: Of the simulated rows.
    """

    rows: Annotated[int, between(1, MOST_SIMULATED_ROWS)] = 100_000
    face: Annotated[str, Rule("a face", lambda name: choose("face", name, shearer.FACES))] = "first"
    seed: Count = 0

    def __call__(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], list[tuple[int, int, str]]]:
        notice(f"No --data was given: the data is simulated (a shearer on the {self.face} face).")
        test, faults = shearer.simulate_shearer(self.rows, _SIMULATED_FAULTS, self.seed + 1, self.face)
        healthy = shearer.simulate_shearer(self.rows, 0, self.seed, self.face)[0]
        return healthy, test, [(fault.start_row, fault.stop_row, fault.channel) for fault in faults]


DATASETS.add("simulator", ShearerSimulator, simulated=True)
