"""The one training loop. It trains several models (members) at once, data-parallel over all devices."""

import dataclasses
import functools
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int, PyTree, UInt32

from mwrjax import runtime
from mwrjax.config import Settings
from mwrjax.messages import UserError
from mwrjax.training.batching import AXIS, Batching, device_mesh, over_members, replicated
from mwrjax.training.journal import Journal
from mwrjax.training.step import Objective, State, Step

Validator = Callable[[PyTree], Float[np.ndarray, "members"]]


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    step: Step
    block: int  # steps in one dispatch; each block is logged and validated
    patience: int = 0  # validations without a better loss that end the stage; 0 never does


def make_stage(
    name: str,
    objective: Objective,
    settings: Settings,
    steps: int,
    rows: int,
    cpu_chunk: int,
    frozen: tuple[str, ...] = (),
) -> Stage:
    """A stage from its config section. Without `log_every`, a block is one epoch over `rows`."""
    block = min(settings.log_every or epoch_steps(settings, rows), steps)
    step = Step(objective, settings.optimizer, steps, Batching(cpu_chunk), frozen)
    return Stage(name, step, block, settings.patience)


def epoch_steps(settings: Settings, rows: int) -> int:
    return -(-rows // settings.batch)


def total_steps(settings: Settings, rows: int) -> int:
    return settings.epochs * epoch_steps(settings, rows) if settings.steps is None else settings.steps


class Standing(NamedTuple):
    """How validation has gone so far, for each member."""

    best_params: PyTree
    best_loss: Float[np.ndarray, "members"]
    since_best: Int[np.ndarray, "members"]
    plateau_loss: Float[np.ndarray, "members"]
    since_gain: Int[np.ndarray, "members"]

    def stopped(self, patience: int) -> np.ndarray:
        return (self.since_best >= patience) & (patience > 0)


def member_keys(seeds: Sequence[int], stream: str) -> UInt32[np.ndarray, "members 2"]:
    """Streams are told apart by name, so switching one stage off leaves the others' randomness as it was."""
    return np.array([(zlib.crc32(stream.encode()), seed) for seed in seeds], np.uint32)


def stacked(members: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *members)


def member(tree: PyTree, index: int | slice = 0) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


@functools.lru_cache(maxsize=32)
def _compiled_init(module: nn.Module, shape: tuple[int, ...]) -> Callable[..., PyTree]:
    def init(key: Array) -> PyTree:
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
        return module.init(key, jnp.zeros(shape, "float32"))["params"]

    return runtime.jit(init)


def initial_params(module: nn.Module, example_shape: tuple[int, ...], seeds: Sequence[int]) -> PyTree:
    with jax.default_device(jax.local_devices(backend="cpu")[0]):  # it compiles much sooner there, and is run once
        members = [_compiled_init(module, example_shape)(key) for key in member_keys(seeds, "init")]
    return stacked(members)


@functools.lru_cache(maxsize=32)
def compiled_start(step: Step) -> Callable[..., State]:
    return runtime.jit(jax.vmap(step.start))


@functools.lru_cache(maxsize=32)
def compiled_block(step: Step, length: int, mesh: Mesh) -> Callable[..., tuple[State, Float[Array, "members"]]]:
    """`length` steps of every member in one dispatch: (state, data, members' own data) to (state, mean loss)."""

    def block(state: State, data: dict[str, Array], own_data: dict[str, Array]) -> tuple[State, Array]:
        def of_member(state: State, own: dict[str, Array]) -> tuple[State, Array]:
            state, losses = jax.lax.scan(lambda state, _: step(state, data | own), state, length=length)
            weights = sum(leaf.sum() for leaf in jax.tree.leaves(state.trainable))
            return state, jnp.where(jnp.isfinite(weights), losses.mean(), np.nan)

        return over_members(of_member, state, own_data)

    whole = PartitionSpec()
    sharded = jax.shard_map(block, mesh=mesh, in_specs=whole, out_specs=whole, axis_names={AXIS}, check_vma=False)
    return runtime.jit(sharded, donate_argnums=0)


def _judge(standing: Standing, params: PyTree, loss: np.ndarray, stage: Stage) -> tuple[Standing, np.ndarray]:
    """Keeps the best weights. Also returns the factor on each member's learning rate."""
    settings = stage.step.optimizer
    better = (loss < standing.best_loss) & ~standing.stopped(stage.patience)
    gained = loss < standing.plateau_loss - settings.plateau_gain
    since_gain = np.where(gained, 0, standing.since_gain + 1)
    plateau = (since_gain >= settings.plateau_patience) & (settings.plateau_patience > 0)
    standing = Standing(
        jax.tree.map(lambda new, old: np.where(better, new.T, old.T).T, params, standing.best_params),
        np.where(better, loss, standing.best_loss),
        np.where(better, 0, standing.since_best + 1),
        np.where(gained, loss, standing.plateau_loss),
        np.where(plateau, 0, since_gain),
    )
    return standing, np.where(plateau, settings.plateau_factor, 1).astype(np.float32)


def train(
    stage: Stage,
    params: PyTree,
    seeds: Sequence[int],
    data: dict[str, Any],
    journal: Journal,
    own_data: dict[str, Any] | None = None,
    validate: Validator | None = None,
) -> PyTree:
    """Runs or resumes a stage. Returns the weights that validated best or, without validation, the last ones.

    `params` and `own_data` have a leading axis of members; `data` is common to them.
    """
    mesh, (steps, block) = device_mesh(), journal.planned(stage.step.steps, stage.block)
    never, zero = np.full(len(seeds), np.inf), np.zeros(len(seeds), np.int64)
    fresh = jax.device_get(compiled_start(stage.step)(params, member_keys(seeds, stage.name)))
    unjudged = Standing(params if validate else {}, never, zero, never, zero)
    state, standing = journal.resume(stage.name, (fresh, unjudged))
    done = int(state.step[0])
    state, data, own_data = replicated((state, data, own_data or {}), mesh)

    with journal.progress(stage.name, done, steps) as bar:
        while done < steps and not standing.stopped(stage.patience).all():
            started, length = time.perf_counter(), min(block, steps - done)
            state, loss = compiled_block(stage.step, length, mesh)(state, data, own_data)
            record: dict[str, Any] = {"loss": np.asarray(loss), "seconds": time.perf_counter() - started}
            done += length
            if not np.isfinite(record["loss"]).all():
                raise UserError(
                    f"The {stage.name} loss is not finite by step {done}; the last good checkpoint is kept. "
                    "Train into a new --workdir with a lower optimizer.rate."
                )
            if validate:
                current = jax.tree.map(np.array, state).params
                record["validation_loss"] = losses = validate(current)
                standing, factor = _judge(standing, current, losses, stage)
                state = state._replace(rate_scale=replicated(np.asarray(state.rate_scale) * factor, mesh))
            last = done == steps or standing.stopped(stage.patience).all()
            journal.record(stage.name, done, record, (state, standing), last)
            bar.set_postfix(loss=f"{np.mean(record['loss']):.4f}", refresh=False)
            bar.update(length)
    return standing.best_params if validate else jax.device_get(state).params
