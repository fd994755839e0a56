"""Each class's typical event: its labelled windows without their background, aligned and averaged."""

import numpy as np
from jaxtyping import Float

from mwrjax.data.windows import Windows
from mwrjax.signal.background import EVENT_SHARE

_WINDOWS_PER_CLASS = 128


def _mean_event(
    events: Float[np.ndarray, "windows length channels"], half: int
) -> Float[np.ndarray, "samples channels"]:
    """Starts from the strongest event of a typical window, and aligns all windows to the running mean."""
    import scipy.ndimage

    length, offsets = events.shape[1], np.arange(-half, half + 1)
    smooth = scipy.ndimage.uniform_filter1d(events, max(half // 8, 1), axis=1)
    energy = scipy.ndimage.uniform_filter1d((smooth**2).sum(2), max(half // 4, 1), axis=1)
    typical = np.argsort(energy.max(1))[len(events) // 2]
    shape = smooth[typical, (energy[typical].argmax() + offsets) % length]
    spectra = np.fft.rfft(events, axis=1)
    for _ in range(3):
        match = np.fft.irfft((spectra * np.fft.rfft(shape, length, axis=0).conj()).sum(2), length)
        aligned = np.take_along_axis(events, (match.argmax(1)[:, None] + half + offsets)[..., None] % length, axis=1)
        shape = np.median(aligned, axis=0)
        power = (shape**2).sum(1) ** 2
        off_centre = round(offsets @ power / max(power.sum(), 1e-30))
        shape = np.roll(shape, -off_centre, axis=0)  # its middle is the flaw's place
    return shape


def calibrate(train: Windows, classes: int) -> dict[str, np.ndarray]:
    """In the recording's own unit."""
    half = max(round(train.x.shape[1] * EVENT_SHARE / 2), 1)
    shapes = np.zeros((classes, 2 * half + 1, train.x.shape[2]), np.float32)
    for label in range(classes):
        if len(rows := np.flatnonzero(train.y == label)[:_WINDOWS_PER_CLASS]):
            shapes[label] = _mean_event(train.x[rows], half)
    return {"shapes": shapes}
