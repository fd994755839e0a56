"""A trained classifier: everything that prediction needs, and how it is stored."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from mwrjax.config import Settings
from mwrjax.data.sources import Source, conformed
from mwrjax.data.windows import Windows
from mwrjax.messages import UserError, notice
from mwrjax.models.building import apply
from mwrjax.models.classifier import Classifier, build_classifier
from mwrjax.signal.spectrum import band_levels
from mwrjax.tasks.classify.conditioning import NetworkInput, cut_windows
from mwrjax.tasks.classify.familiarity import Familiarity
from mwrjax.training import run_folder
from mwrjax.training.batching import over_members
from mwrjax.training.inference import map_rows, on_local_devices

_UNFAMILIAR_TRUST = 0.01  # enough to keep the order of the classes, and no more


@dataclasses.dataclass(frozen=True)
class Signature:
    """What the training data was like."""

    classes: tuple[str, ...]
    window: int
    channel_count: int
    channels: tuple[str, ...] = ()
    unit: str = ""
    rate_hz: float | None = None
    speed_m_s: float | None = None
    simulated: bool = False
    step_m: float | None = None  # of rope for each sample, where a position column gave it


def predict_chunks(config: Settings, window: int) -> tuple[int, int]:
    """The windows that a CPU core, and a GPU, takes at once. Members and long windows share the GPU's memory."""
    return config.cpu_predict_chunk, config.gpu_predict_chunk // (config.members * -(-window // 1024))


@dataclasses.dataclass(frozen=True)
class Forward:
    """Every member's logits and embedding for one network input."""

    model: Classifier
    precision: str

    def __call__(self, params: PyTree, x: Float[Array, "length channels"]) -> tuple[Array, Array]:
        return over_members(lambda member: apply(self.model, member, x, self.precision)[:2], params)


@dataclasses.dataclass(frozen=True)
class Inference:
    forward: Forward
    network_input: NetworkInput

    def __call__(self, weights: PyTree, window: Float[Array, "length channels"]) -> tuple[Array, Array, Array]:
        params, scale, familiarity = weights
        logits, embeddings = self.forward(params, self.network_input(scale, window))
        sound = jnp.any(window != window[:1]) & jnp.isfinite(window).all() & jnp.isfinite(logits).all()
        familiar = sound & familiarity.covers(band_levels(window / scale[None]))
        return jax.nn.softmax(jnp.where(sound, logits, 0)), jnp.where(sound, embeddings.ravel(), 0), ~familiar


class Prediction(NamedTuple):
    by_member: Float[np.ndarray, "windows members classes"]  # the networks' own probabilities
    embedding: Float[np.ndarray, "windows embedding"]
    unfamiliar: Bool[np.ndarray, "windows"]

    @property
    def probabilities(self) -> Float[np.ndarray, "windows classes"]:
        """The members' mean, and nearly uniform for an unfamiliar window."""
        mean = self.by_member.mean(1)
        flattened = _UNFAMILIAR_TRUST * mean + (1 - _UNFAMILIAR_TRUST) / mean.shape[1]
        return np.where(self.unfamiliar[:, None], flattened, mean)


@dataclasses.dataclass(frozen=True)
class TrainedClassifier:
    config: Settings
    signature: Signature
    tones: int | None  # of the background that is taken off each window; None keeps it
    params: PyTree  # with a leading axis of members
    scale: Float[np.ndarray, "channels"]
    familiarity: Familiarity
    calibration: dict[str, np.ndarray]  # what `inspect` counts wires with
    finetuned: bool

    @functools.cached_property
    def inference(self) -> Inference:
        model = build_classifier(self.config, len(self.signature.classes))
        return Inference(Forward(model, self.config.precision), NetworkInput(self.tones))

    @functools.cached_property
    def _device_weights(self) -> PyTree:
        return on_local_devices((self.params, self.scale, self.familiarity))

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # devices cannot be copied

    def cut(self, sources: Sequence[Source], hop: int = 0) -> Windows:
        facts = self.signature
        if any(not (source.rate_hz and facts.rate_hz) for source in sources):
            whose = "the input" if facts.rate_hz else "the training data"
            notice(f"The sample rate of {whose} is unknown, so the input is taken to match the training data.")
        sources = [conformed(source, facts.rate_hz, facts.speed_m_s) for source in sources]
        return cut_windows(sources, self.config.signal, facts.window, hop, None)

    def predict(self, x: Float[np.ndarray, "windows length channels"]) -> Prediction:
        """For windows from `cut`."""
        return Prediction(*map_rows(self.inference, self._device_weights, x, *predict_chunks(self.config, x.shape[1])))

    def require_finetuned(self) -> None:
        if not self.finetuned:
            raise UserError(
                "This run was only pre-trained and knows no classes: fine-tune from it with mwrjax train --pretrained."
            )

    def save(self, folder: Path) -> None:
        facts = dataclasses.asdict(self.signature) | {"tones": self.tones, "finetuned": self.finetuned}
        arrays = {"params": self.params, "scale": self.scale, "calibration": self.calibration}
        run_folder.save_model(folder, facts, arrays | {"familiarity": self.familiarity._asdict()})


def load_classifier(folder: Path) -> TrainedClassifier:
    config, facts, arrays = run_folder.load_model(folder, "classify")
    tones, finetuned = facts.pop("tones"), facts.pop("finetuned")
    signature = Signature(tuple(facts.pop("classes")), channels=tuple(facts.pop("channels")), **facts)
    if "flaw_shapes" in arrays:  # formats 1 and 2
        arrays["calibration"] = {"shapes": arrays.pop("flaw_shapes")}
    familiarity = Familiarity(**arrays.pop("familiarity"))
    return TrainedClassifier(config, signature, tones, familiarity=familiarity, finetuned=finetuned, **arrays)
