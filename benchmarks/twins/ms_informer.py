"""MS-Informer in PyTorch: channels last, `Linear` layers, one shared key sample and fused attention."""

import math

import numpy as np
import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.twins import linear, mlp, parameter


def _patches(x: Tensor, taps: int, stride: int) -> Tensor:
    before, tokens = max(taps - stride, 0) // 2, -(-x.shape[1] // stride)
    x = functional.pad(x, (0, 0, before, (tokens - 1) * stride + taps - x.shape[1] - before))
    return x.unfold(1, taps, stride).transpose(2, 3).flatten(2)


class Stem(nn.Module):
    def __init__(self, weights: dict, model: ConfigDict) -> None:
        super().__init__()
        self.weights = nn.ParameterDict({name: parameter(array) for name, array in weights.items()})
        self.kernels, self.stride = model.kernels, model.stride

    def forward(self, x: Tensor) -> Tensor:
        kernels, longest, weights = [], max(self.kernels), self.weights
        for branch, taps in enumerate(self.kernels):
            if f"kernel_{branch}" in weights:
                kernel = weights[f"kernel_{branch}"]
            else:
                kernel = weights[f"depthwise_{branch}"][:, :, None] * weights[f"pointwise_{branch}"]
            kernels.append(functional.pad(kernel, (0, 0, 0, 0, (longest - taps) // 2, (longest - taps + 1) // 2)))
        return functional.linear(
            _patches(x, longest, self.stride), torch.cat(kernels, -1).flatten(0, 1).T, weights["bias"]
        ).relu()


class Layer(nn.Module):
    """With `algebra`, ProbSparse never forms all queries, keys and values, just as ours does not."""

    def __init__(self, weights: dict, model: ConfigDict, algebra: bool) -> None:
        super().__init__()
        attention, names = weights["attention"], ("query", "key", "value")
        self.qkv = linear(
            *(np.concatenate([attention[f"{name}_{part}"] for name in names], -1) for part in ("kernel", "bias"))
        )
        self.out = linear(attention["out_kernel"], attention["out_bias"])
        self.ffn = nn.Sequential(linear(**weights["ffn1"]), nn.ReLU(inplace=True), linear(**weights["ffn2"]))
        self.norm1, self.norm2 = nn.LayerNorm(model.width), nn.LayerNorm(model.width)
        for norm, name in ((self.norm1, "norm1"), (self.norm2, "norm2")):
            norm.weight, norm.bias = parameter(weights[name]["scale"]), parameter(weights[name]["bias"])
        self.heads, self.factor, self.sparse, self.algebra = (
            model.heads,
            model.factor,
            model.attention != "full",
            algebra,
        )

    def _sample(self, length: int, device: torch.device) -> Tensor:
        count = min(self.factor * math.ceil(math.log(length)), length)
        if self.training:
            return torch.randint(length, (count,), device=device)
        return (torch.arange(count, device=device, dtype=torch.float64) * ((math.sqrt(5) - 1) / 2) % 1 * length).long()

    def _projected(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        q, k, v = self.qkv(x).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        if not self.sparse:
            return x + self.out(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape))
        with torch.no_grad():
            sample = self._sample(length, x.device)
            scores = k[:, :, sample] @ q.transpose(2, 3)
            active = (scores.amax(2) - scores.sum(2) / length).topk(len(sample), sorted=False).indices
            active = active[..., None].expand(-1, -1, -1, width // self.heads)
        attended = functional.scaled_dot_product_attention(q.gather(2, active), k, v)
        context = (
            v.mean(2)
            .to(attended.dtype)[:, None]
            .expand(-1, length, -1, -1)
            .scatter(1, active.transpose(1, 2), attended.transpose(1, 2))
        )
        return x + self.out(context.reshape(x.shape))

    def _unprojected(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        (wq, wk, wv), (bq, bk, bv) = (
            self.qkv.weight.view(3, self.heads, -1, width),
            self.qkv.bias.view(3, self.heads, -1),
        )
        with torch.no_grad():
            sample = self._sample(length, x.device)
            keys = torch.einsum("bsw,hdw->bshd", x[:, sample], wk) + bk
            scores = (torch.einsum("bshd,hdw->bshw", keys, wq).flatten(1, 2) @ x.transpose(1, 2)).view(
                batch, -1, self.heads, length
            )
            scores += (keys * bq).sum(-1, keepdim=True)
            active = (
                (scores.amax(1) - scores.sum(1) / length)
                .topk(len(sample), sorted=False)
                .indices.view(batch, -1, 1)
                .expand(-1, -1, width)
            )
        queries = (
            torch.einsum("bhuw,hdw->bhud", x.gather(1, active).view(batch, self.heads, -1, width), wq) + bq[:, None]
        )
        probes = torch.einsum("bhud,hdw->bhuw", queries, wk).flatten(1, 2)
        mean = x.mean(1, keepdim=True)
        attended = functional.scaled_dot_product_attention(
            probes[:, None], x[:, None], x[:, None], scale=wq.shape[1] ** -0.5
        )[:, 0]
        change = torch.einsum("bhuw,hdw->bhud", (attended - mean).view(batch, self.heads, -1, width), wv)
        change = torch.einsum("bhud,whd->bhuw", change, self.out.weight.view(width, self.heads, -1)).flatten(1, 2)
        y = x + self.out(functional.linear(mean, wv.flatten(0, 1), bv.flatten()))
        return y.scatter_add(1, active, change.to(y.dtype))

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm1(self._unprojected(x) if self.algebra and self.sparse else self._projected(x))
        return self.norm2(x + self.ffn(x))


class MSInformer(nn.Module):
    def __init__(self, params: dict, config: ConfigDict, algebra: bool = False) -> None:
        super().__init__()
        encoder, model = params["encoder"], config.model
        self.stem = Stem(encoder["stem"], model)
        self.fuse = linear(**encoder["fuse"]) if "fuse" in encoder else nn.Identity()
        halvings = (encoder[f"halve_{index}"] for index in range(model.halvings))
        self.halvings = nn.ModuleList(
            linear(each["kernel"].reshape(-1, model.width), each["bias"]) for each in halvings
        )
        self.layers = nn.Sequential(
            *(Layer(encoder[f"layer_{index}"], model, algebra) for index in range(model.layers))
        )
        self.head, self.projection, self.with_max = (
            mlp(params["head"]),
            mlp(params["objective"]["projection"]) if "objective" in params else None,
            model.pooling == "mean_max",
        )

    def encode(self, x: Tensor) -> Tensor:
        x = self.fuse(self.stem(x))
        for halving in self.halvings:
            x = halving(_patches(x, 4, 2)).relu()
        x = self.layers(x)
        return torch.cat([x.mean(1), x.amax(1)], -1) if self.with_max else x.mean(1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encode(x))


def translated(x: Tensor) -> Tensor:
    batch, length, _ = x.shape
    rows = (torch.arange(length, device=x.device) + torch.randint(length, (batch, 1), device=x.device)) % length
    return x.gather(1, rows[..., None].expand_as(x))


def scaled(x: Tensor, strength: float) -> Tensor:
    return x * (1 + strength * torch.randn_like(x[:, :1, :1]))


def contrastive_loss(model: MSInformer, x: Tensor, strengths: dict[str, float], temperature: float) -> Tensor:
    """NT-Xent on the paper's pairing C4."""
    first = translated(x + strengths["noise"] * torch.randn_like(x))
    second = scaled(x + strengths["jitter"] * torch.randn_like(x), strengths["scaling"])
    unit = functional.normalize(model.projection(model.encode(torch.cat([first, second]))).float())
    similarity = (unit @ unit.T / temperature).masked_fill(
        torch.eye(len(unit), device=x.device, dtype=torch.bool), -torch.inf
    )
    return functional.cross_entropy(similarity, torch.arange(len(unit), device=x.device).roll(len(x)))


def augmented(x: Tensor, strengths: dict[str, float]) -> Tensor:
    """The bare config's augmentations."""
    return scaled(translated(x), strengths["scaling"]) + 2 * strengths["varying_noise"] * torch.rand_like(
        x[:, :1, :1]
    ) * torch.randn_like(x)
