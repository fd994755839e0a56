"""The protocol of the row scorers that `rowwise.name` chooses from."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from jaxtyping import Float, PyTree

from mwrjax.components import Registry
from mwrjax.data.cleaning import Steps
from mwrjax.detect.blocks import Scored

SCORERS = Registry("row scorer")


class RowScorer:
    """Gives each step a score from it and earlier steps. Subclass it as a frozen dataclass with `fit` and `score`.

    `steps.values` is steps x channels, evenly spaced and scaled to about 0 to 1. `steps.age` counts the steps since
    the last outage. A scorer that sets `scores_partial_steps` gets NaN for a channel that is down, and goes on scoring.
    """

    scores_partial_steps: ClassVar[bool] = False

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

    def calibrate(
        self, steps: Steps, calibration: slice, *, kinds: Sequence[str], earlier: PyTree
    ) -> tuple[PyTree, Float[np.ndarray, "steps"]]:
        """The state, and scores by a fit that has not seen their steps, which set the threshold.

        Args:
            steps: All healthy steps.
            calibration: By default, a fit to the steps before this block scores it, and the others get NaN.
            kinds: Each channel's, from `mwrjax.data.kinds`.
            earlier: The state of a run that is being adapted to these steps, or None.
        """
        scores = np.full(len(steps.age), np.nan, np.float32)
        scores[calibration] = self.score(self.fit(steps.take(slice(calibration.start))), steps)[0][calibration]
        return self.fit(steps), scores

    def with_threshold(self, state: PyTree, threshold: float) -> PyTree:
        """The `state`, for a scorer that must know the `threshold` above which its score is an alarm."""
        return state

    def start(self, state: PyTree) -> PyTree:
        """From the `state`, the memory at the start of a stream: a tree of arrays, or None."""
        return None

    def stream(self, state: PyTree, memory: PyTree, steps: Steps) -> tuple[PyTree, Scored]:
        """Scores the next `steps` of a stream. Also returns the `memory` for the next call, which a restart keeps.

        By default that is the last `history` steps. A scorer whose `state` moves with the machine overrides this.
        """
        joined, count = steps if memory is None else joined_steps(Steps(*memory), steps), len(steps.age)
        score, blame = self.score(state, joined)
        return joined.take(slice(-self.history - 1, None)), (score[-count:], blame[-count:])

    def expected(
        self, state: PyTree, steps: Steps, suspects: Sequence[int]
    ) -> Float[np.ndarray, "steps suspects"] | None:
        """For the report: what the `state` expects of the channels `suspects` at each of the `steps`."""
        return None

    def trends(self, state: PyTree, memory: PyTree) -> Float[np.ndarray, "channels"] | None:
        """How far each channel has drifted between the `state` and a stream's `memory`; zero if not notably."""
        return None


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
