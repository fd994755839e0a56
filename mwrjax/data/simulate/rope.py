"""Magnetic flux leakage of a wire rope, from magnetostatics. Lengths are in millimetres and signals in millivolts."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mwrjax.data.sources import Source, window_source
from mwrjax.messages import choose

Trace = Float[np.ndarray, "samples"]

_STRANDS = 6
_LAY_DIAMETERS = 6.5  # a usual lay length for a six-strand rope
_MV_PER_FIELD = 2500.0  # magnetisation and amplifier together
_COIL_SECONDS = 0.02  # a coil's output for each unit of the field's rate of change
_REACH_MM = 400  # beyond this a break's field is far below one step of the converter


class Break(NamedTuple):
    """Wires that are broken at one spot."""

    wires: int
    gap_mm: float
    depth_mm: float = 0.0  # below the crown of the strand; negative for a wire that sticks out
    offset_mm: float = 0.0  # along the rope, from the flaw's middle


@dataclasses.dataclass(frozen=True)
class Rig:
    sensor: str = "hall"  # "hall" reads the axial field, "coil" the rate of change of the radial one
    diameter_mm: float = 26.0
    speed_m_s: float = 0.5
    rate_hz: float = 2000.0
    lift_off_mm: float = 10.0
    sway: float = 0.015  # of the lift-off
    speed_spread: float = 0.02
    gain_spread: float = 0.01
    strand_mv: float = 25.0
    hum_mv: float = 15.0
    mains_hz: float = 50.0
    drift_mv: float = 30.0
    noise_mv: float = 18.0
    spikes_per_s: float = 0.4
    offset_mv: float = 2500.0
    step_mv: float = 5000 / 4096  # a 12-bit converter over 5 V, which also clips
    range_mv: float = 5000.0


def _named(*sizes: tuple[int, int]) -> dict[str, tuple[Break, ...]]:
    return {f"{wires}w_{gap}mm": (Break(wires, gap),) for wires, gap in sizes}


FLAW_SETS: dict[str, dict[str, tuple[Break, ...]]] = {
    # The MS-Informer paper's Table 2.
    "a": _named(*((wires, 10) for wires in range(3, 16, 2))),
    "b": _named(*((19, gap) for gap in range(3, 16, 2))),
    "c": {"normal": ()} | _named((3, 10), (7, 10), (11, 10), (19, 5), (19, 9), (19, 13)),
    # The 1D-CNN paper's Figure 1c. It gives no dimensions, so these are ours.
    "six": {
        "1w_groove": (Break(1, 4, depth_mm=2.5),),
        "1w_crown": (Break(1, 4),),
        "1w_curled": (Break(1, 6, depth_mm=-1.5),),
        "2w_groove_close": (Break(1, 4, 2.5, -5), Break(1, 4, 2.5, 5)),
        "2w_groove_apart": (Break(1, 4, 2.5, -12), Break(1, 4, 2.5, 12)),
        "1w_crown_long": (Break(1, 14),),
    },
}

_COIL = Rig("coil", diameter_mm=29, speed_m_s=0.2, lift_off_mm=4, strand_mv=12, hum_mv=10, noise_mv=8, offset_mv=2000)
CONDITIONS = {  # the 1D-CNN paper's four kinds of interference
    "quiet": _COIL,
    "swing": dataclasses.replace(_COIL, sway=0.06, drift_mv=90),
    "vibration": dataclasses.replace(_COIL, speed_spread=0.06, noise_mv=20, strand_mv=25),
    "electromagnetic": dataclasses.replace(_COIL, hum_mv=45, spikes_per_s=4),
}


def leakage(z: Trace, gap: float, distance: np.ndarray | float) -> tuple[Trace, Trace]:
    """The axial and radial field of one broken wire: two opposite poles, `gap` apart."""
    a, b = z + gap / 2, z - gap / 2
    near, far = (a**2 + distance**2) ** -1.5, (b**2 + distance**2) ** -1.5
    return a * near - b * far, distance * (near - far)


def _wander(rng: np.random.Generator, t: Trace, lowest_hz: float, highest_hz: float) -> Trace:
    """A smooth random curve of about unit variance."""
    tones = zip(rng.uniform(lowest_hz, highest_hz, 4), rng.uniform(0, 2 * np.pi, 4), strict=True)
    return np.sum([np.sin(2 * np.pi * hz * t + phase) for hz, phase in tones], axis=0) / np.sqrt(2)


def record(
    rng: np.random.Generator,
    rig: Rig,
    samples: int,
    flaws: Sequence[tuple[float, Sequence[Break]]],
    steady: bool = False,
) -> Trace:
    """A trace over flaws at given positions in millimetres. A `steady` rope keeps the nominal speed on average."""
    t = np.arange(samples) / rig.rate_hz
    speed = rig.speed_m_s * (1 + rig.speed_spread * _wander(rng, t, *((1, 3) if steady else (0.05, 0.5))))
    z = 1000 * np.cumsum(speed) / rig.rate_hz
    lift_off = rig.lift_off_mm * (1 + rig.sway * _wander(rng, t, 0.5, 3))
    is_coil = choose("sensor", rig.sensor, {"hall": False, "coil": True})
    field = np.zeros(samples)
    for position, breaks in flaws:
        near = slice(*np.searchsorted(z, [position - _REACH_MM, position + _REACH_MM]))
        for wires, gap, depth, offset in breaks:
            field[near] += wires * leakage(z[near] - position - offset, gap, lift_off[near] + depth)[is_coil]
    signal = _MV_PER_FIELD * (np.gradient(field, t) * _COIL_SECONDS if is_coil else field)

    strand_phase = 2 * np.pi * (z * _STRANDS / (_LAY_DIAMETERS * rig.diameter_mm) + rng.uniform())
    strand = rig.strand_mv * (np.sin(strand_phase) + 0.2 * np.sin(2 * strand_phase)) * (rig.lift_off_mm / lift_off) ** 3
    signal += strand * (speed / _COIL.speed_m_s if is_coil else 1)
    signal *= 1 + rig.gain_spread * rng.normal()
    signal += rig.hum_mv * rng.uniform(0.5, 1.5) * np.sin(2 * np.pi * (rig.mains_hz * t + rng.uniform()))
    drift = rig.drift_mv * _wander(rng, t, 0.02, 0.3)
    signal += drift + rig.noise_mv * rng.uniform(0.7, 1.3) * rng.normal(size=samples)
    spikes = np.flatnonzero(rng.random(samples) < rig.spikes_per_s / rig.rate_hz)
    signal[spikes] += 10 * rig.noise_mv * rng.normal(size=len(spikes))
    return np.clip(np.round((signal + rig.offset_mv) / rig.step_mv) * rig.step_mv, 0, rig.range_mv)


def simulate_windows(
    rng: np.random.Generator, flaw_set: str, count: int, length: int, rig: Rig, **facts: Any
) -> Source:
    """Independent windows with the classes in turn, each with its flaw at a random place."""
    classes = choose("simulated set", flaw_set, FLAW_SETS)
    labels = [list(classes)[index % len(classes)] for index in range(count)]
    span_mm = 1000 * length * rig.speed_m_s / rig.rate_hz
    x = np.stack([record(rng, rig, length, [(span_mm * rng.uniform(0.15, 0.85), classes[label])]) for label in labels])
    facts |= {"rate_hz": rig.rate_hz, "speed_m_s": rig.speed_m_s, "unit": "mV", "class_order": tuple(classes)}
    return window_source(
        f"simulated rope {flaw_set} {facts.get('group', '')}".strip(), x.astype(np.float32), labels, **facts
    )


def rig_for(flaw_set: str, sensor: str = "") -> Rig:
    """The rig of the paper that the set comes from, with its own sensor unless another is named."""
    rig = _COIL if flaw_set == "six" else Rig()
    return dataclasses.replace(rig, sensor=sensor or rig.sensor)


def simulate_set(
    flaw_set: str,
    count: int,
    length: int,
    seed: int,
    lift_off: float = 1.0,
    speed: float = 1.0,
    sensor: str = "",
    rate_hz: float = Rig.rate_hz,
) -> list[Source]:
    """A paper's set. The six broken-wire types come as one group for each interference condition.

    `lift_off` and `speed` are factors on the rig's values, and the data does not tell of them.
    """
    rng = np.random.default_rng(seed)
    rigs = CONDITIONS if flaw_set == "six" else {"": Rig()}
    sources = []
    for group, rig in rigs.items():
        moved = dataclasses.replace(
            rig,
            sensor=sensor or rig.sensor,
            rate_hz=rate_hz,
            lift_off_mm=rig.lift_off_mm * lift_off,
            speed_m_s=rig.speed_m_s * speed,
        )
        source = simulate_windows(rng, flaw_set, count // len(rigs), length, moved, group=group)
        sources.append(dataclasses.replace(source, speed_m_s=rig.speed_m_s))
    return sources


def simulate_recordings(
    flaw_set: str, per_class: int, windows: int, length: int, seed: int, rate_hz: float = Rig.rate_hz
) -> list[Source]:
    """Continuous recordings of one class each, with a flaw in every window's length and a mounting of their own."""
    rng, classes = np.random.default_rng(seed), choose("simulated set", flaw_set, FLAW_SETS)
    rig = dataclasses.replace(rig_for(flaw_set), rate_hz=rate_hz)
    count, span_mm = max(windows // (per_class * len(classes)), 1), 1000 * length * rig.speed_m_s / rig.rate_hz
    sources = []
    for index, (label, breaks) in itertools.product(range(per_class), classes.items()):
        mounted = dataclasses.replace(rig, lift_off_mm=rig.lift_off_mm * (1 + rig.sway * rng.normal()))
        trace = record(rng, mounted, count * length, [((k + 0.5) * span_mm, breaks) for k in range(count)], steady=True)
        sources.append(
            Source(
                f"simulated {label} {index}", trace[None, :, None], [label], True, rig.rate_hz, rig.speed_m_s, unit="mV"
            )
        )
    return sources


class Pass(NamedTuple):
    signal_mv: Trace
    position_m: Float[np.ndarray, "flaws"]
    labels: list[str]
    broken_wires: list[int]


def simulate_pass(flaw_set: str, length_m: float, flaws: int, seed: int, rig: Rig) -> Pass:
    """A whole pass, with a flaw somewhere in each of `flaws` equal stretches."""
    rng = np.random.default_rng(seed)
    classes = {name: breaks for name, breaks in choose("simulated set", flaw_set, FLAW_SETS).items() if breaks}
    positions = (np.arange(flaws) + rng.uniform(0.1, 0.9, flaws)) * length_m / max(flaws, 1)
    labels = rng.choice(list(classes), flaws).tolist()
    placed = [(1000 * position, classes[label]) for position, label in zip(positions, labels, strict=True)]
    signal = record(rng, rig, round(length_m / rig.speed_m_s * rig.rate_hz), placed, steady=True)
    return Pass(signal, positions, labels, [sum(part.wires for part in classes[label]) for label in labels])
