"""Telling whether two runs had the same input."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np


def fingerprint(parts: Iterable[Any]) -> str:
    """A SHA-256 of `parts`: arrays by their bytes, and anything else by its `repr`."""
    digest = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(repr((part.shape, part.dtype.str) if is_array else part).encode())
        if is_array:
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
