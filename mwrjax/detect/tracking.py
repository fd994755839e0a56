"""Scoring steps block by block against a reference that follows the machine slowly, and holds still in an alarm."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from mwrjax import runtime
from mwrjax.detect.residual import NAMING_STEPS, shifted
from mwrjax.signal.trailing import Rows, delayed, trailing_means

MODE_BITS = 3
SWITCHING = 1 << MODE_BITS  # the mode of the steps just after a status has changed
INSTANT, LEVEL = 4, 16  # the steps over which the present, and a level, are averaged
SHORTEST_SPREAD_SPAN = 8
_SPREAD_FLOOR = 0.05  # keeps the log finite for a stuck channel
_LASTING = 0.9  # with this share of a block in alarm, all of it and of the next block counts as in alarm
_LARGEST_PULL = 3.0  # of one step on the reference, in standard deviations


class Block(NamedTuple):
    """These three tuples hold host arrays between calls."""

    z: Any  # steps x channels: standardised, with unknown values estimated
    unknown: Any  # steps x channels
    age: Any  # steps


class Track(NamedTuple):
    """What a block leaves to the next."""

    before: Block
    deviation: Any  # views x steps x channels
    excess: Any  # steps x channels: of the squared innovation over its usual size
    reference: Any  # views x channels
    alarmed: Any


class Figures(NamedTuple):
    """What calibration measures on healthy steps."""

    mode: Any  # steps
    deviation: Any  # steps x views x channels
    statistics: Any  # steps x statistics x channels


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")


@dataclasses.dataclass(frozen=True)
class Tracker:
    lags: int
    squares: bool
    spans: tuple[int, ...]
    drift_steps: int

    @property
    def length(self) -> int:
        """Of a block. Nothing reaches further back than the block before."""
        return max(128, *self.spans, self.lags + NAMING_STEPS)

    @property
    def spread_spans(self) -> tuple[int, ...]:
        return tuple(span for span in self.spans if span >= SHORTEST_SPREAD_SPAN)

    def _residuals(self, state: PyTree, z: Rows) -> Float[Array, "views rows channels"]:
        """Of the second of two blocks."""
        rows = [z[self.length - lag : len(z) - lag] for lag in range(self.lags + 1)]
        inputs = jnp.concatenate([*rows, *([rows[1] ** 2] if self.squares else [])], axis=1)
        innovation = _product(inputs, state["weights"][:-1]) + state["weights"][-1:]
        return jnp.stack([innovation, _product(rows[0] - state["centre"][None], state["whitening"])])

    def _trust(self, state: PyTree, both: Block) -> Float[Array, "views rows channels"]:
        """From 1 down to 0: how little of a residual may come from the error of estimated values."""
        unknown = both.unknown.astype(jnp.float32)
        reach = 1 << self.lags.bit_length()
        lately = trailing_means(unknown, both.age, [reach])[0][self.length :] > 0
        lost = jnp.stack([lately.astype(jnp.float32), unknown[self.length :]])
        return (1 - lost) * jax.lax.rsqrt(1 + _product(lost, state["exposure"]))

    def _mode(self, state: PyTree, both: Block) -> Int[Array, "rows"]:
        bits = (_product(both.z, state["status"]) > state["status_edge"][None]).astype(jnp.int32)
        code = (bits << jnp.arange(MODE_BITS)[None]).sum(1, keepdims=True).astype(jnp.float32)
        switched = (code != delayed(code, both.age, 1)).astype(jnp.float32)
        lately = trailing_means(switched, both.age, [1 << self.lags.bit_length()])[0] > 0
        return jnp.where(lately, SWITCHING, code)[self.length :, 0].astype(jnp.int32)

    def _statistics(self, deviation: Array, excess: Rows, age: Array) -> list[Rows]:
        """The innovation's mean for each span, its log variance for the longer ones, and the levels' mean."""
        means = dict(zip(self.spans, trailing_means(deviation[0], age, self.spans), strict=True))
        powers = trailing_means(excess, age, self.spread_spans) if self.spread_spans else []
        variances = (power + 1 - means[span] ** 2 for span, power in zip(self.spread_spans, powers, strict=True))
        spreads = [jnp.log(jnp.maximum(variance[self.length :], 0) + _SPREAD_FLOOR) for variance in variances]
        (level,) = trailing_means(deviation[1], age, [LEVEL])
        return [*(mean[self.length :] for mean in means.values()), *spreads, level[self.length :]]

    def _judge(self, state: PyTree, statistics: list[Rows], deviation: Array, age: Array) -> tuple[Array, Rows]:
        """A weighted geometric mean of how far off the two views are, each lately and at this instant.

        The weights were chosen on the sets of docs/anomalies.md. The constants keep a quiet part from vetoing the rest.
        """
        *squares, level = (
            ((value - centre[None]) / scale[None]) ** 2
            for value, centre, scale in zip(statistics, state["usual"], state["scale"], strict=True)
        )
        spreads = dict(zip(self.spread_spans, squares[len(self.spans) :], strict=True))
        logs = (
            jnp.log1p(jnp.maximum(mean, spreads.get(span, 0))) for span, mean in zip(self.spans, squares, strict=False)
        )
        evidence = functools.reduce(jnp.add, logs) / len(self.spans)
        innovation, instant = (
            trailing_means(view**2 * state["instant"][None], age, [INSTANT])[0][self.length :] for view in deviation
        )
        blame = jnp.expm1(evidence)
        weighted = (
            (6, blame.max(1) + 0.5),  # the worst channel
            (2, jnp.expm1(evidence.mean(1)) + 0.02),  # how many are off
            (8, innovation.mean(1) + 0.1),
            (3, level.mean(1) + 0.05),
            (4, instant.mean(1) + 0.05),
        )
        logarithm = sum(weight * jnp.log(square) for weight, square in weighted) / sum(pair[0] for pair in weighted)
        return jnp.exp(logarithm / 2), blame + level / 4

    def _named(self, state: PyTree, blame: Rows, both: Block, deviation: Array) -> Rows:
        """A frozen or shifted channel can upset its neighbours' prediction more than its own, so it is named first."""
        changed = ((both.z != delayed(both.z, both.age, 1)) | both.unknown).astype(jnp.float32)
        moved, mean = (trailing_means(x, both.age, [NAMING_STEPS])[0][self.length :] for x in (changed, deviation[0]))
        named = 2 * (moved == 0) * state["restless"][None] + shifted(mean @ state["unmixing"], state["shifts"])
        return (blame + named * blame.max(1, keepdims=True)) * ~both.unknown[self.length :]

    def advance(self, state: PyTree, track: Track, block: Block) -> tuple[Track, tuple[Array, Rows], Figures]:
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), track.before, block)
        ready, mode = block.age >= self.lags, self._mode(state, both)
        trust = jax.lax.cond(both.unknown.any(), self._trust, lambda *_: jnp.ones_like(track.deviation), state, both)
        trust *= ready[None, :, None]
        drift = _product(state["whitening"], track.reference[1]) / jnp.diag(state["precision"])
        z = both.z + both.unknown * drift[None]  # an estimate keeps the drift that the reference has learned
        residual = (self._residuals(state, z) - track.reference[:, None]) / state["size"][:, None]
        new = residual * trust / state["mode_size"][:, mode]
        deviation = jnp.concatenate([track.deviation, new], axis=1)
        excess = jnp.concatenate([track.excess, new[0] ** 2 - trust[0] ** 2])
        statistics = self._statistics(deviation, excess, both.age)
        score, blame = self._judge(state, statistics, deviation, both.age)
        score = jnp.where(ready & ~block.unknown.all(1), score, jnp.nan)

        # A step in alarm moves only what is still at its reference, so that a lasting fault stays one.
        alarms = score > state["threshold"]
        alarmed, off = alarms.mean() > _LASTING, jnp.abs(new.mean(1)) > state["wander"]
        held = (alarms | alarmed | track.alarmed)[None, :, None] & off[:, None]
        pull = jnp.where(held, 0, residual.clip(-_LARGEST_PULL, _LARGEST_PULL) * trust**2).mean(1)
        rate = min(self.length / self.drift_steps, 1) if self.drift_steps else 0
        reference = track.reference + rate * pull * state["size"]
        figures = Figures(mode, new.swapaxes(0, 1), jnp.stack(statistics, axis=1))
        scored = score, self._named(state, blame, both, deviation)
        return Track(block, new, excess[self.length :], reference, alarmed), scored, figures


@functools.cache
def compiled(tracker: Tracker) -> Callable[..., tuple[Track, PyTree]]:
    """Takes the state, a track, blocks, and how many of them are whole. The track moves past the whole ones only."""

    def run(state: PyTree, track: Track, blocks: Block, whole: Array) -> tuple[Track, PyTree]:
        def step(track: Track, indexed: tuple[Array, Block]) -> tuple[Track, PyTree]:
            moved, scored, figures = tracker.advance(state, track, indexed[1])
            kept = jax.tree.map(functools.partial(jnp.where, indexed[0] < whole), moved, track)
            return kept, (scored, figures)

        return jax.lax.scan(step, track, (jnp.arange(len(blocks.age)), blocks))

    return runtime.jit(run, same_bits=True)
