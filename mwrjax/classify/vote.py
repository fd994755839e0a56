"""How the teachers and the network are calibrated and weighed, and how they label a window together."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from mwrjax.classify.learners import Labels, Scores
from mwrjax.classify.self_training import Probabilities, softmax
from mwrjax.classify.teachers import Seat, Views, Voter
from mwrjax.signal.summaries import Features

_SHARPNESSES = np.geomspace(0.02, 200, 61)
_LEAST_SKILL = 0.005
_LEAST_WEIGHT = 0.05
_TELLING_LEVELS = 0.1  # the spread of the windows' means, in units of the spread within a window
_LEVEL_REACH = 3  # times the furthest level in training
_BLOCK = 1024


def _class_balance(truth: Labels) -> Float[np.ndarray, "windows"]:
    weights = 1 / np.bincount(truth)[truth]
    return weights / weights.sum()


def balanced_accuracy(scores: Scores, truth: Labels) -> float:
    return float(_class_balance(truth) @ (scores.argmax(1) == truth))


def brier(probabilities: Probabilities, truth: Labels, errors: float = 0) -> float:
    """The squared error, with all classes counting equally, plus this many standard `errors`.

    It includes one more miss than was seen, so that a few windows prove nothing.
    """
    losses, balance = ((probabilities - np.eye(probabilities.shape[1])[truth]) ** 2).sum(1), _class_balance(truth)
    mean = balance @ losses
    return float(mean + errors * np.linalg.norm(balance * (losses - mean)) + 1 / len(truth))


def sharpness(scores: Scores, truth: Labels) -> float:
    """The factor that calibrates held-out `scores`. As in Platt's method, n windows justify no more than n + 1 to 1."""
    doubt, classes, balance = 1 / (len(truth) + 2), scores.shape[1], _class_balance(truth)
    targets = (1 - doubt) * np.eye(classes)[truth] + doubt / classes
    losses = [balance @ ((softmax(factor * scores) - targets) ** 2).sum(1) for factor in _SHARPNESSES]
    return float(_SHARPNESSES[np.argmin(losses)])


def weights_of(losses: Sequence[float], classes: int) -> Float[np.ndarray, "voters"]:
    """As (the loss of guessing - loss) / loss^2. A fitted mixture would follow the noise of a few labels."""
    weights = (1 - 1 / classes - np.asarray(losses)).clip(_LEAST_SKILL) / np.square(losses)
    weights[weights < _LEAST_WEIGHT * weights.sum()] = 0
    return weights / weights.sum()


def _logits(probabilities: Probabilities) -> Scores:
    return np.log(probabilities + 1e-6)


class Pooling(NamedTuple):
    """A weighted mean of calibrated probabilities, calibrated once more."""

    sharpnesses: Float[np.ndarray, "voters"]
    weights: Float[np.ndarray, "voters"]
    sharpness: Float[np.ndarray, ""]

    @classmethod
    def fit(cls, scores: Sequence[Scores], truth: Labels) -> Self:
        """On each voter's held-out `scores`."""
        factors = np.array([sharpness(each, truth) for each in scores])
        losses = [brier(softmax(factor * each), truth) for factor, each in zip(factors, scores, strict=True)]
        mean = cls(factors, weights_of(losses, scores[0].shape[1]), np.array(1.0))
        return mean._replace(sharpness=np.array(sharpness(_logits(mean.pooled(scores)), truth)))

    def pooled(self, scores: Sequence[Scores], heard: np.ndarray | bool = True) -> Probabilities:
        """Of the voters that are `heard` (voters x windows x 1)."""
        each = softmax(self.sharpnesses[:, None, None] * np.stack(scores))
        return softmax(self.sharpness * _logits((self.weights[:, None, None] * heard * each).sum(0)))


class Levels(NamedTuple):
    """Scales the windows' means. Where a channel's hardly vary they become zero, so that an offset is harmless."""

    centre: Float[np.ndarray, "channels"]
    gain: Float[np.ndarray, "channels"]
    reach: Float[np.ndarray, "channels"]

    @classmethod
    def fit(cls, level: Features, scale: Float[np.ndarray, "channels"]) -> Self:
        centre, gain = level.mean(0), (level.std(0) > _TELLING_LEVELS * scale) / scale
        return cls(centre, gain, _LEVEL_REACH * np.abs((level - centre) * gain).max(0))

    def scaled(self, level: Features) -> Features:
        return ((level - self.centre) * self.gain).astype(np.float32)


class Vote(NamedTuple):
    """The teachers that stay in the prediction, and each member network's place beside them."""

    voters: tuple[Voter, ...]
    pooling: Pooling
    levels: Levels
    network_weight: Float[np.ndarray, "members"]
    network_sharpness: Float[np.ndarray, "members"]

    def reads(self, view: str) -> bool:
        return any(voter.seat.view == view for voter in self.voters)

    def weights(self) -> dict[Seat, float]:
        shares = (1 - self.network_weight.mean()) * self.pooling.weights
        return {voter.seat: float(share) for voter, share in zip(self.voters, shares, strict=True)}

    def decide(
        self, logits: Float[np.ndarray, "windows members classes"], views: Views
    ) -> tuple[Float[np.ndarray, "windows members classes"], Bool[np.ndarray, "windows"]]:
        """The probabilities, and where most of the weight abstains.

        A teacher that reads levels abstains from a window whose level is far from all in training.
        """
        blocks = [views.take(slice(start, start + _BLOCK)) for start in range(0, len(logits), _BLOCK)]
        with np.errstate(all="ignore"):  # a window may have missing samples
            scores = [np.concatenate([voter.scores(block) for block in blocks]) for voter in self.voters]
            in_reach = (np.abs(views.level) <= self.levels.reach).all(1)
            heard = np.array([in_reach | (not voter.seat.reads_level) for voter in self.voters])[..., None]
            heard &= np.isfinite(scores).all(2, keepdims=True)
            teachers = self.pooling.pooled([np.where(np.isfinite(each), each, 0) for each in scores], heard)
        own = self.network_weight[:, None]
        theirs = (1 - own) * (self.pooling.weights[:, None, None] * heard).sum(0)[:, None]
        total = own * softmax(self.network_sharpness[:, None] * logits) + theirs * teachers[:, None] + 1e-30
        present = total.sum(2, keepdims=True)
        return (total / present).astype(np.float32), present.mean((1, 2)) < 0.5

    def arrays(self) -> dict[str, Any]:
        voters = {
            f"{index} {voter.seat.name} {voter.seat.view}": {"drawn": voter.drawn, "learner": voter.learner._asdict()}
            for index, voter in enumerate(self.voters)
        }
        return self._asdict() | {"voters": voters, "pooling": self.pooling._asdict(), "levels": self.levels._asdict()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        voters = []
        for key, own in sorted(arrays["voters"].items(), key=lambda item: int(item[0].split()[0])):
            seat = Seat(*key.split()[1:])
            voters.append(Voter(seat, own.get("drawn", {}), seat.teacher.learner(**own["learner"])))
        built = {"pooling": Pooling(**arrays["pooling"]), "levels": Levels(**arrays["levels"])}
        return cls(**{**arrays, **built, "voters": tuple(voters)})
