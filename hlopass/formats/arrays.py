"""A module's arguments and results as NumPy's arrays and files."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..errors import Error, describe
from . import files

_NUMBERED = re.compile(r"(?:arr|arg|result)_?(\d+)")


def spelt(specs: Sequence[Any]) -> str:
    return ", ".join(f"{spec.dtype}{list(spec.shape)}" for spec in specs) or "nothing"


def mismatch(x: Any, spec: Any, what: str) -> Error:
    return Error(f"{what} is {spelt([x])}, and the module takes {spelt([spec])}")


def fitted(given: Any, spec: Any, what: str) -> np.ndarray:
    """NumPy's usual types are wider than JAX's. So floats are rounded if they stay finite, and
    other numbers are converted if they keep their values."""
    x = np.asarray(given)
    if x.dtype.names is None and x.dtype == np.dtype(f"V{spec.dtype.itemsize}"):
        x = x.view(spec.dtype)  # as NumPy saves a bfloat16
    is_number = jnp.issubdtype(x.dtype, jnp.number) or x.dtype == bool
    if x.shape != spec.shape or not is_number or (x.dtype.kind == "c" != spec.dtype.kind):
        raise mismatch(x, spec, what)
    with np.errstate(all="ignore"):
        made = x.astype(spec.dtype)
        is_rounded = jnp.issubdtype(spec.dtype, jnp.inexact)
        is_kept = np.isfinite(made) == np.isfinite(x) if is_rounded else made == x
    if not is_kept.all():
        raise Error(f"{what} has values that a {spec.dtype} cannot hold")
    return made


def read(path: str, specs: Sequence[Any], known: Sequence[str] = ()) -> list[np.ndarray]:
    """By the arguments' `known` names, by numbers as in `arr_0`, or else in the order of the
    file."""
    try:
        stored = np.load(io.BytesIO(files.read(path)), allow_pickle=False)
        names = [""] if isinstance(stored, np.ndarray) else stored.files
        if len(names) != len(specs):
            raise Error(f"{path} has {len(names)} array(s), and the module takes {spelt(specs)}")
        numbered = [name for name in names if _NUMBERED.fullmatch(name)]
        if sorted(names) == sorted(known):
            names = list(known)
        elif 0 < len(numbered) < len(names):
            raise Error(f"{path} has arrays with names and without, so their order is not known")
        elif numbered:
            names = sorted(names, key=lambda name: int(_NUMBERED.sub(r"\1", name)))
        elif any(name in known and known.index(name) != k for k, name in enumerate(names)):
            raise Error(f"{path} has {', '.join(names)}, and the module takes {', '.join(known)}")
        pairs = zip(names, specs, strict=True)
        return [
            fitted(stored[n] if n else stored, spec, f"{path}: {n or 'the array'}")
            for n, spec in pairs
        ]
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = describe(error).partition(". ")[0]
        raise Error(f"{path} is no .npz or .npy file of numbers ({cause})") from None


def packed(results: Sequence[np.ndarray]) -> bytes:
    """An .npz file. Types that NumPy does not have are widened, which keeps their values."""

    def plain(x: np.ndarray) -> np.ndarray:
        wide = np.float32 if jnp.issubdtype(x.dtype, jnp.floating) else np.int8
        return x if x.dtype.type.__module__ == "numpy" else x.astype(wide)

    np.savez(buffer := io.BytesIO(), *map(plain, results))
    return buffer.getvalue()
