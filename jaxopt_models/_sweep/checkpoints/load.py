"""Reading a checkpoint folder without the function that filled it."""

import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_models._sweep.checkpoints.folder import as_folder, read_manifest
from jaxopt_models._sweep.checkpoints.parts import Parts
from jaxopt_models._sweep.host import allocate_results


class SavedSweep(NamedTuple):
    """The runs that a sweep has saved so far."""

    results: dict[str, np.ndarray]  # by names such as "result.coef", with a row for each saved run
    rows: np.ndarray  # the row of args that each of those came from
    runs: int  # in the whole sweep

    @property
    def finished(self) -> bool:
        return len(self.rows) == self.runs

    def __repr__(self) -> str:
        lines = (f"{name}: {leaf.dtype}{list(leaf.shape)}" for name, leaf in self.results.items())
        return "\n  ".join([f"{len(self.rows):,} of {self.runs:,} runs are saved", *lines])


def load_sweep(checkpoint_dir: str | os.PathLike[str]) -> SavedSweep:
    """Read a finished, interrupted or running sweep. It changes nothing in the folder."""
    folder = as_folder(checkpoint_dir)
    manifest = read_manifest(folder)
    if manifest is None:
        raise ValueError(f"{folder} holds no sweep.")
    if "grid" in manifest:
        raise ValueError(
            f"{folder} holds a grid. Load one of its numbered folders, or repeat the call of "
            "sweep_grid for the data frame."
        )
    parts, leaves = Parts(folder, manifest["seal"]), manifest["results"]
    spans = parts.spans(manifest["runs"])
    rows = np.concatenate([np.arange(span.start, span.stop) for span in [range(0), *spans]])
    types = [jax.ShapeDtypeStruct(leaf["shape"], jnp.dtype(leaf["dtype"])) for leaf in leaves]
    results, start = allocate_results(len(rows), types), 0
    for span in spans:
        parts.read(span, [result[start : start + len(span)] for result in results])
        start += len(span)
    names = [leaf["name"] for leaf in leaves]
    return SavedSweep(dict(zip(names, results, strict=True)), rows, manifest["runs"])
