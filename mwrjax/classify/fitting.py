"""The classifier's recipe: pre-training, then fine-tuning in rounds of self-training."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from mwrjax.classify import self_training, spectral
from mwrjax.classify.conditioning import NetworkInput, fit_scale, has_events
from mwrjax.classify.config import ClassifierConfig
from mwrjax.classify.familiarity import fit_familiarity
from mwrjax.classify.parts import Parts
from mwrjax.classify.self_training import Guesses
from mwrjax.classify.stages import OBJECTIVE, PretrainingLoss, SupervisedLoss
from mwrjax.classify.trained import Ensemble, TrainedClassifier
from mwrjax.data.fingerprint import fingerprint
from mwrjax.data.sources import UNLABELLED
from mwrjax.data.windows import Windows
from mwrjax.messages import UserError, listed
from mwrjax.ops.batching import Batching, cumulative, member, padded_rows, stacked
from mwrjax.ops.inference import map_rows
from mwrjax.ops.modules import Forward, Variables, merged, part
from mwrjax.rope.calibration import calibrate
from mwrjax.signal.augment import AUGMENTATIONS
from mwrjax.signal.spectrum import band_levels
from mwrjax.training import loop
from mwrjax.training.hooks import EarlyStopping
from mwrjax.training.loop import Hook


class Start(NamedTuple):
    """Another `run` to start from. Either its encoder takes the place of pre-training, or it is trained `further`."""

    run: TrainedClassifier
    further: bool


def pretrain_stage(config: ClassifierConfig, forward: Forward, rows: int) -> loop.Stage:
    """Of the network `forward`, on this many `rows`."""
    settings, batching = config.pretrain, Batching(config.cpu_chunk, forward.batched)
    objective = settings.objective.build(augment=config.augmenter, projection=config.head.projection)
    loss = PretrainingLoss(forward, objective, settings.batch)
    return settings.stage("pretrain", loss, settings.total_steps(rows), rows, batching, frozen=("head",))


def finetune_stages(
    config: ClassifierConfig, forward: Forward, labelled: int, unlabelled: int, augmentations: tuple[str, ...] = ()
) -> list[loop.Stage]:
    """The rounds, for these counts of `labelled` and `unlabelled` windows, with any further `augmentations`."""
    settings, batching = config.finetune, Batching(config.cpu_chunk, forward.batched)
    steps, frozen = settings.total_steps(labelled), ("encoder",) * settings.freeze_encoder
    rounds = min(1 + config.selftrain.rounds if unlabelled else 1, steps)
    augmentations = settings.augmentations + augmentations
    loss = SupervisedLoss(forward, settings.loss.build(), config.augmenter, augmentations, settings.batch, not frozen)
    names = ["finetune", *(f"selftrain_{index}" for index in range(1, rounds))][:rounds]
    return [settings.stage(name, loss, steps // rounds, labelled, batching, frozen) for name in names]


def _pretrain(
    config: ClassifierConfig, forward: Forward, variables: Variables, x: np.ndarray, hooks: Sequence[Hook]
) -> Variables:
    stage, seeds = pretrain_stage(config, forward, len(x)), config.seeds
    decisive = config.model, config.pretrain, config.augment, config.head, config.precision, config.cpu_chunk, seeds
    chosen = config.model, config.pretrain.objective, config.pretrain.optimizer.algorithm
    code = [entry.source for entry in (*(choice.entry for choice in chosen), *AUGMENTATIONS.values())]
    stage = dataclasses.replace(stage, identity=fingerprint([decisive, code, x, *jax.tree.leaves(variables)]))
    variables = merged(variables, loop.initial_variables(stage.step.loss, x.shape[1:], seeds))
    data = {"x": padded_rows(x), "distribution": cumulative(np.ones(len(x)))}
    trained = loop.train(stage, variables, seeds, data, hooks=hooks)
    kept = {name: {key: tree[key] for key in tree if key != OBJECTIVE} for name, tree in trained.items()}
    return {name: tree for name, tree in kept.items() if tree}


def _finetune(
    config: ClassifierConfig,
    forward: Forward,
    variables: Variables,
    train: Windows,
    validation: Windows | None,
    hooks: Sequence[Hook],
    steady: bool,
) -> Variables:
    """`train` and `validation` hold network inputs."""
    ensemble, plan, classes = Ensemble(forward), config.selftrain, forward.module.classes
    chunks = config.predict_chunks(train.x.shape[1])
    pool, anchors = self_training.pool_and_anchors(train.y)
    judged, unlabelled = train.take(np.concatenate([pool, anchors])), int(np.count_nonzero(train.y == UNLABELLED))
    opinion, augmentations = (
        spectral.advise(judged, classes, config.spectral, config.augmenter) if steady else (None, ())
    )
    stages = finetune_stages(config, forward, len(train.y) - unlabelled, unlabelled, augmentations)

    def validate(variables: Variables) -> Float[np.ndarray, "members"]:
        assert validation is not None
        logits = map_rows(ensemble, variables, validation.x, *chunks)[0]
        return np.mean(np.logaddexp.reduce(logits, axis=-1) - logits[np.arange(len(logits)), :, validation.y], axis=0)

    def guesses(index: int, variables: Variables) -> Iterator[Guesses | None]:
        """For each member."""
        if index == 0:  # without rounds to come, the pool serves the encoder's own loss, if it has one
            share = 0 if plan.rounds else min(plan.share, unlabelled / len(train.y))
            serves = share and jax.eval_shape(forward.__call__, member(variables), train.x[0]).penalty is not None
            yield from [Guesses(pool, None, share) if serves else None] * config.members
            return
        kept = np.linspace(plan.last_kept, plan.first_kept, len(stages) - 1)[-index]
        logits, embeddings = map_rows(ensemble, variables, judged.x, *chunks)
        for each in range(config.members):
            belief = self_training.softmax(logits[:, each])
            belief = self_training.propagated(belief, embeddings[:, each], judged.y, plan.propagation)
            if opinion is not None:
                belief += config.spectral.trust * (opinion - belief)
            yield self_training.pseudo_labels(pool, belief[: len(pool)], kept, plan.share)

    data = {"x": padded_rows(train.x)}
    hooks = [EarlyStopping(validate, config.finetune.patience), *hooks] if validation else hooks
    for index, stage in enumerate(stages):
        guessed = list(guesses(index, variables))
        own = stacked([self_training.round_data(train.y, classes, config.finetune.balanced, each) for each in guessed])
        counts = [len(each.rows) if each and index else 0 for each in guessed]
        facts = {"pseudo_labels": float(np.mean(counts))} if len(stages) > 1 else {}
        variables = loop.train(stage, variables, config.seeds, data, own, hooks, facts)
    return variables


def _inherited(variables: Variables, start: Start, parts: Parts) -> Variables:
    names = ["encoder"]
    if start.further and start.run.finetuned:
        names.append("head")
        before, now = vars(start.run.signature), vars(parts.signature)
        if changed := [name for name in ("classes", "channel_count", "rate_hz") if before[name] != now[name]]:
            raise UserError(
                f"The data differs from that of --continue_from in its {listed(changed)}: "
                "use --pretrained, which takes only the encoder."
            )
    for name in names:
        ours, theirs = part(variables, name), part(start.run.variables, name)
        if jax.tree.map(np.shape, member(ours)) != jax.tree.map(np.shape, member(theirs)):
            raise UserError(f"The earlier run's {name} has other sizes: use its model keys, window and channel count.")
        variables = merged(variables, jax.tree.map(lambda own, other: np.resize(other, own.shape), ours, theirs))
    return variables


def _scaled_levels(scale: Float[Array, "channels"], window: Float[Array, "length channels"]) -> Float[Array, "levels"]:
    return band_levels(window / scale[None])


def fit(
    config: ClassifierConfig, parts: Parts, hooks: Sequence[Hook] = (), start: Start | None = None
) -> TrainedClassifier:
    """Trains a classifier.

    Args:
        config: The recipe.
        parts: The windows. The test part is never read.
        hooks: For every stage's loop.
        start: Another run to start from.
    """
    train, classes, signal = parts.train, len(parts.signature.classes), config.signal
    forward = config.forward(classes)
    variables = loop.initial_variables(forward, train.x.shape[1:], config.seeds)
    variables = _inherited(variables, start, parts) if start else variables
    further = start.run if start and start.further else None  # its weights expect its own preprocessing

    scale = further.scale if further else fit_scale(train.x)
    matters = signal.background == "auto" or config.spectral.trust or config.spectral.augmentations
    steady = not (matters and has_events(train, scale, signal.tones))
    tones = signal.tones if signal.background == "remove" or (signal.background == "auto" and not steady) else None
    tones = further.tones if further and further.config.signal == signal else tones

    def inputs(windows: Windows) -> Windows:
        return windows._replace(x=map_rows(NetworkInput(tones), scale, windows.x, 8))

    prepared = inputs(train)
    if config.pretrain.total_steps(len(train.x)) and (not start or (further and not further.finetuned)):
        variables = _pretrain(config, forward, variables, prepared.x, hooks)
    if config.learns_classes:
        validation = parts.validation and inputs(parts.validation)
        variables = _finetune(config, forward, variables, prepared, validation, hooks, steady)
    familiarity = fit_familiarity(map_rows(_scaled_levels, scale, train.x, 8), train.y)
    calibration = calibrate(parts.raw_train, classes)
    finetuned = config.learns_classes or bool(further and further.finetuned)
    return TrainedClassifier(config, parts.signature, tones, variables, scale, familiarity, calibration, finetuned)
