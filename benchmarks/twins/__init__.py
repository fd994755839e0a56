"""The three networks as a skilled PyTorch user would write them. Each is built from our weights."""

import numpy as np
import torch
from torch import nn


def parameter(array: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.ascontiguousarray(array)))


def linear(kernel: np.ndarray, bias: np.ndarray) -> nn.Linear:
    layer = nn.Linear(*kernel.shape)
    layer.weight, layer.bias = parameter(kernel.T), parameter(bias)
    return layer


def conv2d(kernel: np.ndarray, bias: np.ndarray | None = None, stride: int = 1, padding: int = 0) -> nn.Conv2d:
    layer = nn.Conv2d(kernel.shape[2], kernel.shape[3], kernel.shape[:2], stride, padding, bias=bias is not None)
    layer.weight = parameter(kernel.transpose(3, 2, 0, 1))
    if bias is not None:
        layer.bias = parameter(bias)
    return layer


def mlp(weights: dict) -> nn.Sequential:
    layers = [part for name in sorted(weights) for part in (linear(**weights[name]), nn.GELU("tanh"))]
    return nn.Sequential(*layers[:-1])
