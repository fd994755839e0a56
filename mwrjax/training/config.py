"""The config keys that every run has."""

import dataclasses
from typing import Literal

from mwrjax.components import Count, Size


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The root of every task's config.

    Args:
        task: classify, classical or detect. It decides which keys there are.
        seed: Of the weights, batches and augmentations. The split does not depend on it.
    """

    task: str = ""
    seed: Count = 0

    def check(self) -> None:
        """Refuses values that are wrong only together, by building the components."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(RunConfig):
    """Of a run that trains a network.

    Args:
        precision: float32, or bfloat16 to compute in with float32 weights.
        cpu_chunk: The examples that a CPU core trains on at once; 0 is its whole share.
        cpu_predict_chunk: The examples that a CPU core predicts at once.
    """

    precision: Literal["float32", "bfloat16"] = "float32"
    cpu_chunk: Count = 0
    cpu_predict_chunk: Size = 8
