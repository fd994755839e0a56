"""The classifier's recipe: pre-training, then fine-tuning in rounds of self-training."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from mwrjax.config import Settings
from mwrjax.data.sources import UNLABELLED
from mwrjax.data.windows import Windows
from mwrjax.messages import UserError
from mwrjax.models.classifier import Classifier, build_classifier
from mwrjax.rope.calibration import calibrate
from mwrjax.signal.spectrum import band_levels
from mwrjax.tasks.classify import self_training, spectral
from mwrjax.tasks.classify.conditioning import NetworkInput, background_tones, fit_scale
from mwrjax.tasks.classify.familiarity import fit_familiarity
from mwrjax.tasks.classify.objectives import Contrastive, Supervised
from mwrjax.tasks.classify.parts import Parts
from mwrjax.tasks.classify.self_training import Guesses
from mwrjax.tasks.classify.trained import Forward, TrainedClassifier, predict_chunks
from mwrjax.training import loop
from mwrjax.training.batching import cumulative, padded_rows
from mwrjax.training.inference import map_rows
from mwrjax.training.journal import Journal
from mwrjax.training.run_folder import fingerprint


def member_seeds(config: Settings) -> range:
    """Member i is the model that a run of its own would give with seed + i."""
    return range(config.seed, config.seed + config.members)


def pretrain_stage(config: Settings, model: Classifier, rows: int) -> loop.Stage:
    objective = Contrastive(model, config.pretrain, config.augment, config.precision)
    steps = loop.total_steps(config.pretrain, rows)
    return loop.make_stage("pretrain", objective, config.pretrain, steps, rows, config.cpu_chunk, frozen=("head",))


def finetune_stages(
    config: Settings, model: Classifier, labelled: int, unlabelled: int, more_augmentations: tuple[str, ...] = ()
) -> list[loop.Stage]:
    """`finetune.steps` are shared equally among the first, supervised round and the self-training rounds."""
    settings, steps = config.finetune, loop.total_steps(config.finetune, labelled)
    rounds = min(1 + config.selftrain.rounds if unlabelled else 1, steps)
    augmentations = settings.augmentations + more_augmentations
    objective = Supervised(model, settings, augmentations, config.augment, config.precision)
    frozen = ("projection", "encoder") if settings.freeze_encoder else ("projection",)
    names = ["finetune", *(f"selftrain_{index}" for index in range(1, rounds))][:rounds]
    return [
        loop.make_stage(name, objective, settings, steps // rounds, labelled, config.cpu_chunk, frozen)
        for name in names
    ]


def _with_encoder_of(pretrained: PyTree, params: PyTree) -> PyTree:
    def shapes(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: leaf.shape[1:], tree["encoder"])

    if shapes(pretrained) != shapes(params):
        raise UserError("The --pretrained encoder has other sizes: use its config's model section and channel count.")
    encoder = jax.tree.map(lambda own, other: np.resize(other, own.shape), params["encoder"], pretrained["encoder"])
    return params | {"encoder": encoder}


def _finetune(
    config: Settings,
    model: Classifier,
    params: PyTree,
    train: Windows,
    validation: Windows | None,
    journal: Journal,
    steady: bool,
) -> PyTree:
    """`train` and `validation` hold network inputs."""
    forward, plan = Forward(model, config.precision), config.selftrain
    chunks = predict_chunks(config, train.x.shape[1])
    pool, anchors = self_training.pool_and_anchors(train.y)
    judged, unlabelled = train.take(np.concatenate([pool, anchors])), int(np.count_nonzero(train.y == UNLABELLED))
    opinion, more_augmentations = spectral.advise(judged, model.classes, config) if steady else spectral.Advice()
    stages = finetune_stages(config, model, len(train.y) - unlabelled, unlabelled, more_augmentations)

    def validate(params: PyTree) -> Float[np.ndarray, "members"]:
        assert validation is not None
        logits = map_rows(forward, params, validation.x, *chunks)[0]
        return np.mean(np.logaddexp.reduce(logits, axis=-1) - logits[np.arange(len(logits)), :, validation.y], axis=0)

    def guesses(index: int, params: PyTree) -> Iterator[Guesses | None]:
        """For each member."""
        if index == 0:  # without rounds to come, the pool serves an encoder's own loss
            blank = Guesses(pool, None, min(plan.share, unlabelled / len(train.y)))
            yield from [None if plan.rounds else blank] * config.members
            return
        kept = np.linspace(plan.last_kept, plan.first_kept, len(stages) - 1)[-index]
        logits, embeddings = map_rows(forward, params, judged.x, *chunks)
        for member in range(config.members):
            belief = self_training.softmax(logits[:, member])
            belief = self_training.propagated(belief, embeddings[:, member], judged.y, plan.propagation)
            if opinion is not None:
                belief += config.spectral.trust * (opinion - belief)
            yield self_training.pseudo_labels(pool, belief[: len(pool)], kept, plan.share)

    data, seeds = {"x": padded_rows(train.x)}, member_seeds(config)
    for index, stage in enumerate(stages):
        members = [
            self_training.round_data(train.y, model.classes, config.finetune.balanced, guessed)
            for guessed in guesses(index, params)
        ]
        params = loop.train(stage, params, seeds, data, journal, loop.stacked(members), validation and validate)
    return params


def _scaled_levels(scale: Float[Array, "channels"], window: Float[Array, "length channels"]) -> Float[Array, "levels"]:
    return band_levels(window / scale[None])


def fit_classifier(config: Settings, parts: Parts, journal: Journal, pretrained: PyTree = None) -> TrainedClassifier:
    """`pretrained`, another run's weights, takes the place of pre-training. The test part is never read."""
    train, classes = parts.train, len(parts.signature.classes)
    scale = fit_scale(train.x)
    tones = background_tones(train, scale, config.signal)

    def inputs(windows: Windows) -> Windows:
        return windows._replace(x=map_rows(NetworkInput(tones), scale, windows.x, 8))

    model, seeds, prepared = build_classifier(config, classes), member_seeds(config), inputs(train)
    params = loop.initial_params(model, train.x.shape[1:], seeds)
    if pretrained is not None:
        params = _with_encoder_of(pretrained, params)
    elif (stage := pretrain_stage(config, model, len(train.x))).step.steps:
        data = {"x": padded_rows(prepared.x), "distribution": cumulative(np.ones(len(train.x)))}
        with journal.shared(fingerprint([stage, prepared.x, *jax.tree.leaves(params)])) as own:
            params = loop.train(stage, params, seeds, data, own)
    finetuned = bool(loop.total_steps(config.finetune, 1))
    if finetuned:
        validation = parts.validation and inputs(parts.validation)
        params = _finetune(config, model, params, prepared, validation, journal, steady=tones is None)
    familiarity = fit_familiarity(map_rows(_scaled_levels, scale, train.x, 8), train.y)
    calibration = calibrate(parts.raw_train, classes)
    return TrainedClassifier(config, parts.signature, tones, params, scale, familiarity, calibration, finetuned)
