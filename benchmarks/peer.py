"""The ways to run a PyTorch twin: eager or compiled, and on a GPU each also as a CUDA graph."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.cases import Case, Workload
from mwrjax.training.optimizers import Optimizer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True  # as JAX does by default
torch.backends.cudnn.benchmark = True


def _optimizer(module: nn.Module, settings: Optimizer) -> torch.optim.Optimizer:
    if settings.algorithm.name == "sgd":
        return torch.optim.SGD(module.parameters(), settings.rate, **dict(settings.algorithm.settings), fused=True)
    return torch.optim.AdamW(
        module.parameters(), settings.rate, weight_decay=settings.weight_decay, fused=True, capturable=DEVICE == "cuda"
    )


def _graphed(call: Callable[[], Tensor]) -> Callable[[], Tensor]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = call()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def _unit(case: Case, work: Workload, algebra: bool, compiled: bool) -> tuple[Callable[[], Tensor], Tensor]:
    """One step or one forward pass, and the device tensor that it reads."""
    module, held = work.twin(algebra).to(DEVICE).train(work.loss is not None), torch.tensor(work.inputs, device=DEVICE)
    if work.loss is None:  # inference needs no float32 copy of the weights
        module, dtype = module.to(getattr(torch, case.precision)), getattr(torch, case.precision)
        forward = torch.compile(module, dynamic=False) if compiled else module
        return torch.no_grad()(lambda: forward(held.to(dtype)).float()), held
    loss, optimizer = (
        torch.compile(work.loss, dynamic=False) if compiled else work.loss,
        _optimizer(module, work.optimizer),
    )

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=case.precision == "bfloat16", cache_enabled=False):
            value = loss(module, held)
        value.backward()
        if work.optimizer.clip:
            nn.utils.clip_grad_norm_(module.parameters(), work.optimizer.clip)
        optimizer.step()
        return value.detach()

    return step, held


def variants(case: Case, work: Workload, algebra: bool, compiled: bool) -> dict[str, Callable[[], object]]:
    """Each does `work.repeats` units and waits for them. Inference starts and ends on the host, as ours does."""
    plain, held = _unit(case, work, algebra, compiled)
    name, host = ("compiled" if compiled else "eager") + " + algebra" * algebra, torch.tensor(work.inputs)
    units = {name: plain} | ({f"{name} + graph": _graphed(plain)} if DEVICE == "cuda" else {})

    def call(unit: Callable[[], Tensor]) -> object:
        if work.loss is None and DEVICE == "cuda":
            held.copy_(host)
        for _ in range(work.repeats):
            result = unit()
        return result.cpu()

    for unit in units.values():
        call(unit)
    return {name: functools.partial(call, unit) for name, unit in units.items()}


def operations(case: Case, work: Workload) -> int:
    """The floating-point operations in the matrix products of one unit, by the cheapest algorithm."""
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        _unit(case, work, algebra=True, compiled=False)[0]()
    return counter.get_total_flops()
