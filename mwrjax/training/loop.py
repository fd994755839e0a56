"""The one training loop. It trains several models (members) at once, data-parallel over all devices."""

import contextlib
import dataclasses
import functools
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PyTree, UInt32

from mwrjax import runtime
from mwrjax.components import Count, Size
from mwrjax.data import limits
from mwrjax.messages import UserError
from mwrjax.ops.batching import Batching, Metrics, device_mesh, over_members, replicated, stacked
from mwrjax.ops.modules import Variables
from mwrjax.ops.packing import Packed
from mwrjax.training.optimizers import Optimizer
from mwrjax.training.step import Loss, State, Step

_COPIES = 4  # of the weights in memory: they, their gradient, and Adam's two moments


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    step: Step
    block: int  # steps in one dispatch, after which the hooks run
    identity: str = ""  # a fingerprint of all that decides its result, if runs that have the same may share it


@dataclasses.dataclass(frozen=True, kw_only=True)
class StageConfig:
    """The keys that every stage of training has.

    Args:
        steps: The length of the stage; 0 skips it. None takes `epochs`.
        epochs: The length, where `steps` is None. A detector takes whichever is shorter.
        batch: The examples in a step, over all devices.
        log_every: The steps after which the run logs and validates; 0 is an epoch.
        patience: The validations without a better loss that end the stage; 0 never does. The best weights are kept.
        optimizer: A section of its own.
    """

    steps: Count | None = None
    epochs: Count = 0
    batch: Size = 32
    log_every: Count = 0
    patience: Count = 0
    optimizer: Optimizer

    def epoch_steps(self, rows: int) -> int:
        return -(-rows // self.batch)

    def total_steps(self, rows: int) -> int:
        return self.epochs * self.epoch_steps(rows) if self.steps is None else self.steps

    def stage(
        self, name: str, loss: Loss, steps: int, rows: int, batching: Batching, frozen: tuple[str, ...] = ()
    ) -> Stage:
        """The stage `name`, over a training set of `rows`. See `Step` for `loss`, `steps`, `batching` and `frozen`."""
        step = Step(loss, self.optimizer, self.optimizer.maker(), steps, batching, frozen)
        return Stage(name, step, min(self.log_every or self.epoch_steps(rows), steps))


@dataclasses.dataclass
class Progress:
    """A stage under way. Hooks read it, and may change it."""

    stage: Stage
    state: State
    steps: int  # at which the stage ends
    block: int
    done: int = 0
    records: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # one for each block
    kept: dict[str, PyTree] = dataclasses.field(default_factory=dict)  # hooks' own arrays, which checkpoints include

    @property
    def finished(self) -> bool:
        return self.done >= self.steps


class Hook:
    """Is called by the loop, on the host, in the order in which the hooks are given."""

    @contextlib.contextmanager
    def during(self, progress: Progress) -> Iterator[None]:
        """Encloses a stage. On entry it may put a stored state into `progress`, and on exit the state to return."""
        yield

    def after_block(self, progress: Progress) -> None:
        """The last of `progress.records` is this block's."""


def member_keys(seeds: Sequence[int], stream: str) -> UInt32[np.ndarray, "members 2"]:
    """Streams are told apart by name, so switching one stage off leaves the others' randomness as it was."""
    return np.array([(zlib.crc32(stream.encode()), seed) for seed in seeds], np.uint32)


@functools.lru_cache(maxsize=32)
def _compiled_init(model: Any, shape: tuple[int, ...]) -> Any:
    def init(key: Array) -> Variables:
        variables = model.init(jax.random.wrap_key_data(key, impl="threefry2x32"), jnp.zeros(shape, "float32"))
        return {"params": {}} | variables

    return runtime.jit(init)


def initial_variables(model: Any, shape: tuple[int, ...], seeds: Sequence[int]) -> Variables:
    """What `model.init` gives for an input of this `shape`, stacked over the `seeds`. Too large a model is refused."""
    compiled, keys = _compiled_init(model, shape), member_keys(seeds, "init")
    with jax.default_device(runtime.host_device()):  # it compiles much sooner on a CPU, and is run once
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(compiled.eval_shape(keys[0])))
        what = "Bytes of weights and optimizer state"
        limits.require_at_most(_COPIES * size * len(seeds), limits.LOADED_BYTES, what, "Use a smaller model.")
        return stacked([compiled(key) for key in keys])


@functools.lru_cache(maxsize=32)
def compiled_start(step: Step) -> Callable[..., State]:
    return runtime.jit(jax.vmap(step.start))


@functools.lru_cache(maxsize=32)
def compiled_block(step: Step, length: int, mesh: Mesh) -> Callable[..., tuple[State, Metrics]]:
    """`length` steps of every member: (state, data, members' own data) to the state and each member's metrics.

    Those are means over the steps, but for the rate and the gradient's norm, which are the last step's.
    """

    def summary(state: State, history: Packed, gradient: Packed) -> Metrics:
        finite = jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(state.trainable)))
        means = jax.tree.map(jnp.mean, history.tree)
        return means | {
            "loss": jnp.where(finite, means["loss"], np.nan),
            "rate": state.rate_scale * step.optimizer.learning_rate(step.steps)(state.step - 1),
            "gradient_norm": jnp.sqrt(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(gradient))),
        }

    def of_member(data: dict[str, Array], state: State, own: dict[str, Array]) -> tuple[State, Metrics]:
        def advance(carry: tuple[State, Packed], _: None) -> tuple[tuple[State, Packed], Packed]:
            state, metrics, gradient = step(carry[0], data | own)
            return (state, gradient), metrics

        start = state, jax.tree.map(jnp.zeros_like, state.trainable)
        (state, gradient), history = jax.lax.scan(advance, start, length=length)
        return state, summary(state, history, gradient)

    def block(state: State, data: dict[str, Array], own_data: dict[str, Array]) -> tuple[State, Metrics]:
        return over_members(functools.partial(of_member, data), state, own_data)

    if not (step.batching.whole and runtime.on_cpu()):
        return step.batching.program(block, mesh, donate_argnums=0)

    # Inside a compiled loop, a CPU takes ten times as long over the gradient of an ordinary convolution.
    one = jax.vmap(lambda state, data, own: step(state, data | own), (0, None, 0))
    one, summarise = step.batching.program(one, mesh, donate_argnums=0), runtime.jit(jax.vmap(summary, (0, 1, 0)))

    def step_by_step(state: State, data: dict[str, Array], own_data: dict[str, Array]) -> tuple[State, Metrics]:
        history = []
        for _ in range(length):
            state, metrics, gradient = one(state, data, own_data)
            history.append(jax.device_get(metrics))
        return state, summarise(state, stacked(history), gradient)

    return step_by_step


def train(
    stage: Stage,
    variables: Variables,
    seeds: Sequence[int],
    data: Mapping[str, Any],
    own_data: Mapping[str, Any] | None = None,
    hooks: Sequence[Hook] = (),
    facts: Mapping[str, float] | None = None,
) -> Variables:
    """Runs a stage, and returns the trained variables.

    Args:
        stage: What to run.
        variables: To start from, with a leading axis of members.
        seeds: One for each member.
        data: Arrays that are common to the members.
        own_data: Arrays with a leading axis of members.
        hooks: For validation, logging and checkpoints.
        facts: Further figures for every record.
    """
    mesh, step = device_mesh(), stage.step
    fresh = jax.device_get(compiled_start(step)(variables, member_keys(seeds, stage.name)))
    progress = Progress(stage, fresh, step.steps, stage.block)
    with contextlib.ExitStack() as stack:
        for hook in hooks:
            stack.enter_context(hook.during(progress))
        progress.state, data, own_data = replicated((progress.state, data, runtime.agreed(own_data or {})), mesh)
        while not progress.finished:
            started, length = time.perf_counter(), min(progress.block, progress.steps - progress.done)
            progress.state, metrics = compiled_block(step, length, mesh)(progress.state, data, own_data)
            progress.done += length
            record = {name: float(np.mean(values)) for name, values in jax.device_get(metrics).items()}
            if not np.isfinite(record["loss"]):
                raise UserError(
                    f"The {stage.name} loss is not finite by step {progress.done}; the last good checkpoint is kept. "
                    "Train with a lower optimizer.rate."
                )
            record["seconds"] = time.perf_counter() - started
            progress.records.append({"stage": stage.name, "step": progress.done, **record, **(facts or {})})
            for hook in hooks:
                hook.after_block(progress)
    return jax.device_get(progress.state).variables()
