"""The protocol of the row scorers that `rowwise.name` chooses from."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float, PyTree

from mwrjax.components import Registry
from mwrjax.data.cleaning import Steps
from mwrjax.detect.blocks import Scored

SCORERS = Registry("row scorer")


class RowScorer:
    """Gives each step a score from it and earlier steps. Subclass it as a frozen dataclass with `fit` and `score`.

    `steps.values` is steps x channels, evenly spaced and scaled to about 0 to 1. `steps.age` counts the steps since
    the last outage.
    """

    @property
    def history(self) -> int:
        """How many earlier steps a score depends on."""
        return 0

    def fit(self, steps: Steps) -> PyTree:
        """Learns from healthy `steps`. Returns its state: a dict of arrays, which the run stores."""
        raise NotImplementedError

    def score(self, state: PyTree, steps: Steps) -> Scored:
        """From the `state`, a score for each of the `steps` (zero or more, or NaN) and each channel's blame."""
        raise NotImplementedError

    def sized(self, count: int) -> Self:
        """This scorer, adapted to a training set of `count` steps."""
        return self

    def calibrate(self, steps: Steps, calibration: slice) -> tuple[PyTree, Float[np.ndarray, "steps"]]:
        """The state from all healthy `steps`, and scores by a fit that has not seen them, which set the threshold.

        By default, a fit to the steps before the `calibration` block scores that block, and the others get NaN.
        """
        scores = np.full(len(steps.age), np.nan, np.float32)
        scores[calibration] = self.score(self.fit(steps.take(slice(calibration.start))), steps)[0][calibration]
        return self.fit(steps), scores

    def stream(self, state: PyTree, memory: Any, steps: Steps) -> tuple[Any, Scored]:
        """Scores the next `steps` of a stream. Also returns the `memory` for the next call, which is None at first.

        By default that is the last `history` steps. A scorer whose `state` moves with the machine overrides this.
        """
        joined, count = steps if memory is None else joined_steps(memory, steps), len(steps.age)
        score, blame = self.score(state, joined)
        return joined.take(slice(-self.history - 1, None)), (score[-count:], blame[-count:])


def joined_steps(before: Steps, after: Steps) -> Steps:
    return Steps(*map(np.concatenate, zip(before, after, strict=True)))


def register_scorer(name: str, scorer: type[RowScorer]) -> None:
    """Lets a detector's `rowwise.name` choose a row scorer, whose fields become keys of `rowwise`.

    Args:
        name: Its name in configs.
        scorer: A frozen dataclass that subclasses `RowScorer`.
    """
    SCORERS.add(name, scorer)


@dataclasses.dataclass(frozen=True)
class Absent(RowScorer):
    """Stands for no scorer, or no network."""


register_scorer("none", Absent)
