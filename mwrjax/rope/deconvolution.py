"""Many overlapping pulses at once, by non-negative least squares: on one rope, all breaks have one polarity."""

import numpy as np
from jaxtyping import Float, Int

Gram = Float[np.ndarray, "places places"]

_PLACES_IN_A_WIDTH = 5
_MOST_PLACES = 400


def _pruned(
    gram: Gram, scores: Float[np.ndarray, "places"], kept: np.ndarray, cost: float
) -> tuple[np.ndarray, np.ndarray]:
    """Drops the least useful pulse until each explains `cost`. Returns those that are left, and their sizes."""
    while len(kept):
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
        sizes = inverse @ scores[kept]
        if (worth := np.sign(sizes) * sizes**2 / np.diag(inverse)).min() >= cost:
            return kept, sizes
        kept = np.delete(kept, worth.argmin())
    return kept, np.zeros(0)


def deconvolved(
    white: Float[np.ndarray, "steps"], pulse: Float[np.ndarray, "window"], width: float, cost: float
) -> tuple[Int[np.ndarray, "pulses"], Float[np.ndarray, "pulses"]]:
    """Where copies of a pulse of unit energy start in a signal with unit noise, and their sizes."""
    from scipy import linalg, optimize  # slow to import, and a sound rope seldom needs it

    room = len(white) - len(pulse)
    places = np.arange(0, room, max(int(width / _PLACES_IN_A_WIDTH), -(-room // _MOST_PLACES)))
    scores = np.lib.stride_tricks.sliding_window_view(white, len(pulse))[places] @ pulse
    overlaps = np.pad(np.correlate(pulse, pulse, "full")[len(pulse) - 1 :], (0, room))
    gram = overlaps[np.abs(places[:, None] - places)] + 1e-3 * np.eye(len(places))
    root, fits = linalg.cholesky(gram), []
    for sign in (1, -1):
        # A small charge on each pulse keeps the noise from being fitted.
        target = linalg.solve_triangular(root, sign * scores - 0.2, trans="T")
        sizes = optimize.nnls(root, target, maxiter=30 * len(places))[0]
        kept, sizes = _pruned(gram, sign * scores, np.flatnonzero(sizes), cost)
        fits.append((sign * sizes @ scores[kept] - cost * len(kept), places[kept], sign * sizes))
    return max(fits, key=lambda fit: fit[0])[1:]
