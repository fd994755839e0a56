"""A trace of any length in bounded memory, without losing a peak."""

import numpy as np
from jaxtyping import Float


def _extremes(rows: Float[np.ndarray, "bins samples"]) -> Float[np.ndarray, "bins 2"]:
    if rows.shape[1] <= 8:  # numpy reduces a short last axis slowly
        return np.stack([np.fmin.reduce(rows.T.copy()), np.fmax.reduce(rows.T.copy())], axis=1)
    return np.stack([np.fmin.reduce(rows, axis=1), np.fmax.reduce(rows, axis=1)], axis=1)


class Envelope:
    """The lowest and highest value in bins that widen as the trace grows."""

    def __init__(self, most_bins: int = 1 << 15) -> None:
        self.most_bins, self.width = most_bins, 1
        self._parts, self._count, self._open = [np.zeros((0, 2))], 0, np.zeros(0)

    def add(self, x: Float[np.ndarray, "steps"]) -> None:
        x = np.concatenate([self._open, x]) if len(self._open) else x
        whole, self._open = np.split(x, [len(x) // self.width * self.width])
        self._parts.append(_extremes(whole.reshape(-1, self.width)))
        self._count += len(self._parts[-1])
        while self._count > self.most_bins:
            bins = np.concatenate(self._parts)
            if len(bins) % 2:  # its extremes stand in for the odd bin's samples
                self._open = np.concatenate([np.resize(bins[-1], self.width), self._open])
            self._parts, self._count = [_extremes(bins[: len(bins) // 2 * 2].reshape(-1, 4))], len(bins) // 2
            self.width *= 2

    @property
    def bins(self) -> Float[np.ndarray, "bins 2"]:
        """The last may be only partly filled."""
        return np.concatenate([*self._parts, _extremes(self._open[None])] if len(self._open) else self._parts)
