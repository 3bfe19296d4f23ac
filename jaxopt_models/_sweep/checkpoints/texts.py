"""Plain data as short text for a manifest. Stored checkpoints hold these, so none may change."""

import hashlib
import pickle
from typing import Any

import jax
import numpy as np

from jaxopt_models._sweep.host import checksum, to_host

LONG_TEXT = "a text with checksum"
_SCALARS = bool, int, float, complex, str, range, type(None)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def spelled(value: Any) -> str:
    """`repr`, which Python refuses for integers of thousands of digits."""
    try:
        return repr(value)
    except ValueError:
        return f"a huge number with checksum {digest(pickle.dumps(value, 4).hex())}"


def as_text(value: Any) -> str | None:
    """Plain data as text, and None for anything else."""
    if isinstance(value, str) and len(value) > 16:  # it may be a path or a password
        return f"{LONG_TEXT} {digest(value)}"
    if type(value) in _SCALARS:
        return spelled(value)
    if type(value) in (list, tuple) and all(type(item) in _SCALARS for item in value):
        return f"[{', '.join(str(as_text(item)) for item in value)}]"
    is_frame = hasattr(type(value), "to_numpy")
    if not (is_frame or isinstance(value, np.ndarray | np.generic | jax.Array)):
        return None
    if isinstance(value, jax.Array) and value.is_deleted():
        return None
    array = to_host(value)
    if array.dtype.kind in "OSUTMm" or array.dtype.names:
        return f"an array with checksum {digest(spelled(array.tolist()))}"
    if array.size <= 4:
        return repr(array.tolist())
    return f"an array of shape {array.shape} with checksum {checksum(array)[:12]}"
